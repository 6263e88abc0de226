#include "compiler/support/zip_archive.h"

#include <zip.h>
#include <zlib.h>

#include <algorithm>
#include <tuple>

#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

constexpr uint64_t kMostGrowth = 16;
/// The record that ends an archive, unless a comment follows it.
constexpr std::string_view kEndSignature = "PK\5\6";
constexpr size_t kEndBytes = 22;

struct Release {
  void operator()(zip_source_t* source) const { zip_source_free(source); }
  void operator()(zip_t* archive) const { zip_discard(archive); }
  void operator()(zip_file_t* file) const { zip_fclose(file); }
};

template <class T>
using Owned = std::unique_ptr<T, Release>;

/// Refers to `bytes` without copying them.
Owned<zip_source_t> source_of(std::string_view bytes) {
  Owned<zip_source_t> source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr));
  if (source == nullptr) {
    throw std::bad_alloc();
  }
  return source;
}

/// Null on failure. The caller still owns `source`.
Owned<zip_t> open_archive(zip_source_t* source, int flags) {
  Owned<zip_t> archive(zip_open_from_source(source, flags, nullptr));
  if (archive != nullptr) {
    zip_source_keep(source);
  }
  return archive;
}

/// Reads up to `most` bytes. The buffer grows with what really inflates, not with what is claimed.
std::string inflated(zip_file_t* file, uint64_t most) {
  constexpr uint64_t kChunk = 1U << 20U;
  std::string buffer;
  for (int64_t count = 1; count > 0 && buffer.size() < most;) {
    const size_t done = buffer.size();
    buffer.resize(done + std::min(kChunk, most - done));
    count = zip_fread(file, buffer.data() + done, buffer.size() - done);
    buffer.resize(done + std::max<int64_t>(count, 0));
  }
  return buffer;
}

bool add_stored(zip_t* archive, const ZipEntry& entry) {
  constexpr uint16_t kFirstDay = (1U << 5U) | 1U;  // 1 January 1980
  Owned<zip_source_t> source = source_of(entry.bytes);
  const int64_t index = zip_file_add(archive, entry.name.c_str(), source.get(), ZIP_FL_OVERWRITE);
  if (index < 0) {
    return false;
  }
  zip_source_keep(source.get());
  return zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(archive, index, 0, kFirstDay, 0) == 0;
}

}  // namespace

class ZipArchive::Reader {
 public:
  Reader(std::string_view bytes, const std::string& name) : source_(source_of(bytes)) {
    archive_ = bytes.empty() ? nullptr : open_archive(source_.get(), ZIP_RDONLY);
    // libzip's own reason may be about an archive inside this one, whose end it found instead.
    const std::string_view end = bytes.substr(bytes.size() - std::min(bytes.size(), kEndBytes));
    if (archive_ == nullptr && !end.starts_with(kEndSignature)) {
      throw BadInput(
          "'{}' is a truncated or damaged zip archive: it ends after {} bytes, short of its "
          "directory; copy or save it again",
          name, bytes.size());
    }
    if (archive_ == nullptr) {
      throw BadInput("'{}' is damaged: its zip directory cannot be read; copy or save it again",
                     name);
    }
  }

  uint64_t count() const { return zip_get_num_entries(archive_.get(), 0); }

  zip_stat_t describe(uint64_t index) const {
    zip_stat_t entry;
    if (zip_stat_index(archive_.get(), index, ZIP_FL_ENC_RAW, &entry) != 0) {
      throw std::bad_alloc();  // nothing else fails for an entry of the directory
    }
    return entry;
  }

  /// Null if the entry's header is damaged.
  Owned<zip_file_t> open(uint64_t index) const {
    return Owned<zip_file_t>(zip_fopen_index(archive_.get(), index, 0));
  }

  /// Where a stored entry's bytes start, or a negative number. libzip has no call for this, but it
  /// does not read ahead, so its place in the archive after one byte tells.
  int64_t offset_of(zip_file_t* unread) const {
    char first = 0;
    return zip_fread(unread, &first, 1) == 1 ? zip_source_tell(source_.get()) - 1 : -1;
  }

 private:
  Owned<zip_source_t> source_;
  Owned<zip_t> archive_;
};

ZipArchive::ZipArchive(const std::shared_ptr<const MappedFile>& file)
    : owner_(file),
      bytes_(file->bytes()),
      name_(file->path()),
      room_(std::make_shared<uint64_t>((1U << 30U) + kMostGrowth * bytes_.size())) {
  read_directory();
}

ZipArchive::ZipArchive(const std::shared_ptr<ZipArchive>& outer, const std::string& entry,
                       std::string name)
    : owner_(outer), bytes_(outer->read(entry)), name_(std::move(name)), room_(outer->room_) {
  read_directory();
}

void ZipArchive::read_directory() {
  reader_ = std::make_shared<Reader>(bytes_, name_);
  for (uint64_t index = 0; index < reader_->count(); ++index) {
    const zip_stat_t entry = reader_->describe(index);
    if (entry.comp_method != ZIP_CM_STORE &&
        __builtin_sub_overflow(*room_, entry.size, room_.get())) {
      throw BadInput(
          "'{}' would inflate to more than 1 GiB plus {} times its size; zip it without "
          "compression",
          name_, kMostGrowth);
    }
    std::string name = entry.name;
    std::replace(name.begin(), name.end(), '\\', '/');  // as some tools on Windows write
    entries_[name].index = index;
  }
}

std::vector<std::string> ZipArchive::names() const {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) {
    names.push_back(name);
  }
  return names;
}

std::string_view ZipArchive::read(const std::string& name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    throw BadInput("'{}' is incomplete: it lacks the entry '{}'", name_, one_line(name));
  }
  Entry& entry = found->second;
  if (!entry.bytes) {
    entry.bytes = load(name, entry.index);
  }
  return *entry.bytes;
}

void ZipArchive::skim(const std::string& name,
                      const std::function<void(std::string_view)>& look) const {
  const auto found = entries_.find(name);
  const Owned<zip_file_t> file =
      found != entries_.end() ? reader_->open(found->second.index) : nullptr;
  std::string piece(size_t{1} << 16U, '\0');
  // The size that the directory claims has been held against the limit.
  for (int64_t left =
           file != nullptr ? static_cast<int64_t>(reader_->describe(found->second.index).size) : 0;
       left > 0;) {
    const int64_t count = zip_fread(file.get(), piece.data(), piece.size());
    if (count <= 0) {
      return;
    }
    look({piece.data(), static_cast<size_t>(count)});
    left -= count;
  }
}

std::string_view ZipArchive::load(const std::string& name, uint64_t index) {
  const auto damaged = [&](std::string_view how) {
    return BadInput("'{}' is damaged: the entry '{}' {}; copy or save it again", name_,
                    one_line(name), how);
  };
  const zip_stat_t entry = reader_->describe(index);
  const bool is_encrypted = entry.encryption_method != ZIP_EM_NONE;
  if (is_encrypted || (entry.comp_method != ZIP_CM_STORE && entry.comp_method != ZIP_CM_DEFLATE)) {
    throw BadInput("'{}' is {}; zip it again plainly, stored or deflated", name_,
                   is_encrypted ? "encrypted" : "compressed by a method other than deflate");
  }
  const Owned<zip_file_t> file = reader_->open(index);
  const bool is_in_place = entry.comp_method == ZIP_CM_STORE && entry.size > 0;
  const int64_t offset = file != nullptr && is_in_place ? reader_->offset_of(file.get()) : 0;
  if (file == nullptr || offset < 0) {
    throw damaged("is not where the directory says");
  }
  const std::string_view bytes = is_in_place
                                     ? bytes_.substr(offset, entry.size)
                                     : inflated_.emplace_back(inflated(file.get(), entry.size));
  if (bytes.size() != entry.size ||
      crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()) != entry.crc) {
    throw damaged("does not match its checksum");
  }
  return bytes;
}

std::string zipped(std::vector<ZipEntry> entries) {
  if (entries.empty()) {
    // libzip writes nothing for an empty archive.
    return std::string(kEndSignature).append(kEndBytes - kEndSignature.size(), '\0');
  }
  const Owned<zip_source_t> result = source_of({});
  Owned<zip_t> archive = open_archive(result.get(), ZIP_TRUNCATE);
  const auto add = [&](const ZipEntry& entry) { return add_stored(archive.get(), entry); };
  if (archive == nullptr || !std::all_of(entries.begin(), entries.end(), add) ||
      zip_close(archive.get()) != 0) {
    throw SystemError("cannot make a zip archive: {}",
                      archive == nullptr ? "out of memory" : zip_strerror(archive.get()));
  }
  std::ignore = archive.release();  // closing has freed it
  entries.clear();

  zip_stat_t whole;
  if (zip_source_stat(result.get(), &whole) != 0 || zip_source_open(result.get()) != 0) {
    throw std::bad_alloc();
  }
  std::string bytes(whole.size, '\0');
  if (zip_source_read(result.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) {
    throw std::bad_alloc();
  }
  return bytes;
}

}  // namespace symtrace
