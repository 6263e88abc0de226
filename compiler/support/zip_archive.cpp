#include "compiler/support/zip_archive.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>

#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

constexpr uint64_t kStored = 0;
constexpr uint64_t kDeflated = 8;
constexpr uint64_t kMostGrowth = 16;

/// Reads fields in order. Throws std::out_of_range past the end.
class Fields {
 public:
  explicit Fields(std::string_view bytes, uint64_t offset = 0) : rest_(bytes.substr(offset)) {}

  bool at_end() const { return rest_.empty(); }

  std::string_view bytes(uint64_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_ = rest_.substr(count);
    return taken;
  }

  uint64_t number(size_t width) {
    uint64_t value = 0;
    std::memcpy(&value, bytes(width).data(), width);
    return value;
  }

  Fields& skip(uint64_t count) {
    bytes(count);
    return *this;
  }

  Fields& signature(std::string_view expected) {
    if (bytes(expected.size()) != expected) {
      throw std::out_of_range("signature");
    }
    return *this;
  }

 private:
  std::string_view rest_;
};

/// The records of the central directory.
std::string_view find_directory(std::string_view archive) {
  constexpr size_t kLocatorBytes = 20;
  constexpr size_t kClosingBytes = 22;
  const size_t end =
      archive.rfind("PK\5\6", archive.size() - std::min(archive.size(), kClosingBytes));
  Fields closing(archive, end);
  uint64_t size = closing.skip(12).number(4);
  uint64_t offset = closing.number(4);
  closing.skip(2);
  if (end >= kLocatorBytes && archive.substr(end - kLocatorBytes).starts_with("PK\6\7")) {
    Fields wide(archive, Fields(archive, end - kLocatorBytes).skip(8).number(8));
    size = wide.signature("PK\6\6").skip(36).number(8);
    offset = wide.number(8);
  }
  return Fields(archive, offset).bytes(size);
}

/// zip64 keeps each of `narrow` that has all its bits set in an extra field, in this order.
void widen(std::string_view extras, std::initializer_list<uint64_t*> narrow) {
  constexpr uint64_t kZip64 = 1;
  for (Fields extra(extras);
       std::any_of(narrow.begin(), narrow.end(),
                   [](const uint64_t* each) { return *each == UINT32_MAX; }) &&
       !extra.at_end();) {
    const uint64_t kind = extra.number(2);
    Fields wide(extra.bytes(extra.number(2)));
    for (uint64_t* each : narrow) {
      *each = kind == kZip64 && *each == UINT32_MAX ? wide.number(8) : *each;
    }
  }
}

/// The buffer grows with what really inflates, not with the size that the directory claims.
std::string inflated(std::string_view packed, uint64_t most) {
  constexpr uint64_t kChunk = 1U << 20U;
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) {
    throw std::bad_alloc();
  }
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ender(&stream, inflateEnd);
  std::string buffer;
  for (int status = Z_OK; status == Z_OK && buffer.size() < most;) {
    const std::string_view input = packed.substr(stream.total_in, kChunk);
    buffer.resize(stream.total_out + std::min(kChunk, most - stream.total_out));
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(input.data()));
    stream.avail_in = static_cast<uInt>(input.size());
    stream.next_out = reinterpret_cast<Bytef*>(buffer.data() + stream.total_out);
    stream.avail_out = static_cast<uInt>(buffer.size() - stream.total_out);
    status = inflate(&stream, Z_NO_FLUSH);
    buffer.resize(stream.total_out);
  }
  return buffer;
}

}  // namespace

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
  std::string_view directory;
  try {
    directory = find_directory(bytes_);
  } catch (const std::out_of_range&) {
    throw BadInput(
        "'{}' is a truncated or damaged zip archive: it ends after {} bytes, short of its "
        "directory; copy or save it again",
        name_, bytes_.size());
  }
  try {
    for (Fields record(directory); !record.at_end();) {
      Entry entry;
      entry.is_encrypted = (record.signature("PK\1\2").skip(4).number(2) & 1U) != 0;
      entry.method = record.number(2);
      entry.checksum = static_cast<uint32_t>(record.skip(4).number(4));
      entry.packed_size = record.number(4);
      entry.size = record.number(4);
      const uint64_t name_bytes = record.number(2);
      const uint64_t extra_bytes = record.number(2);
      const uint64_t comment_bytes = record.number(2);
      entry.header_offset = record.skip(8).number(4);
      std::string name(record.bytes(name_bytes));
      widen(record.bytes(extra_bytes), {&entry.size, &entry.packed_size, &entry.header_offset});
      record.skip(comment_bytes);
      if (entry.method != kStored && __builtin_sub_overflow(*room_, entry.size, room_.get())) {
        throw BadInput(
            "'{}' would inflate to more than 1 GiB plus {} times its size; zip it without "
            "compression",
            name_, kMostGrowth);
      }
      std::replace(name.begin(), name.end(), '\\', '/');  // as some tools on Windows write
      entries_[name] = entry;
    }
  } catch (const std::out_of_range&) {
    throw BadInput("'{}' is damaged: its zip directory cannot be read; copy or save it again",
                   name_);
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
  if (!entry.loaded) {
    entry.bytes = load(name, entry);
    entry.loaded = true;
  }
  return entry.bytes;
}

std::string_view ZipArchive::load(const std::string& name, const Entry& entry) {
  const auto damaged = [&](std::string_view how) {
    return BadInput("'{}' is damaged: the entry '{}' {}; copy or save it again", name_,
                    one_line(name), how);
  };
  if (entry.is_encrypted || (entry.method != kStored && entry.method != kDeflated)) {
    throw BadInput("'{}' is {}; zip it again plainly, stored or deflated", name_,
                   entry.is_encrypted ? "encrypted" : "compressed by a method other than deflate");
  }
  std::string_view bytes;
  try {
    Fields header(bytes_, entry.header_offset);
    const uint64_t name_bytes = header.signature("PK\3\4").skip(22).number(2);
    const uint64_t extra_bytes = header.number(2);
    bytes = header.skip(name_bytes + extra_bytes).bytes(entry.packed_size);
  } catch (const std::out_of_range&) {
    throw damaged("is not where the directory says");
  }
  if (entry.method == kDeflated) {
    bytes = inflated_.emplace_back(inflated(bytes, entry.size));
  }
  if (bytes.size() != entry.size ||
      crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()) != entry.checksum) {
    throw damaged("does not match its checksum");
  }
  return bytes;
}

}  // namespace symtrace
