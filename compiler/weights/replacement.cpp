#include "compiler/weights/replacement.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <fstream>

#include "compiler/support/error.h"
#include "runtime/common/weights_file.h"

namespace symtrace {
namespace {

namespace fs = std::filesystem;

fs::path folder_of(const fs::path& file) {
  return fs::absolute(file).parent_path();
}

/// Compiles into one folder take turns at renaming. The lock ends with the process.
class FolderLock {
 public:
  explicit FolderLock(const fs::path& folder)
      : descriptor_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
    if (descriptor_ < 0 || flock(descriptor_, LOCK_EX) != 0) {
      throw SystemError("cannot lock the folder '{}': {}", folder.string(), std::strerror(errno));
    }
  }
  ~FolderLock() { close(descriptor_); }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

 private:
  int descriptor_;
};

/// Nothing if it is not a weights file.
std::optional<uint64_t> owner_of(const fs::path& weights) {
  rt::WeightsHeader header{};
  if (fs::is_regular_file(weights)) {
    std::ifstream(weights, std::ios::binary).read(reinterpret_cast<char*>(&header), sizeof header);
  }
  return std::string_view(header.magic, sizeof header.magic) == rt::WeightsHeader::kMagic
             ? std::optional(header.owner)
             : std::nullopt;
}

fs::path set_aside_name(const fs::path& weights, uint64_t owner) {
  return weights.string() + rt::SetAsideSuffix(owner).text;
}

/// Those of this compile, and of any that was killed.
std::vector<fs::path> all_set_aside(const fs::path& weights) {
  const std::string start = weights.filename().string() + rt::SetAsideSuffix::kStart.data();
  std::vector<fs::path> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_of(weights))) {
    const fs::path& file = entry.path();
    if (!file.filename().string().starts_with(start)) {
      continue;
    }
    if (const std::optional<uint64_t> owner = owner_of(file);
        owner && file.filename() == set_aside_name(weights.filename(), *owner)) {
      found.push_back(file);
    }
  }
  return found;
}

}  // namespace

void replace_with_weights(const std::vector<const PendingFile*>& files, const fs::path& weights) {
  const FolderLock lock(folder_of(weights));
  const std::optional<uint64_t> owner = owner_of(weights);
  std::error_code ignored;
  bool is_set_aside = false;
  const auto set_aside = [&] {
    if (owner) {
      fs::rename(weights, set_aside_name(weights, *owner));
      is_set_aside = true;
    }
  };
  const auto clear_up = [&] {
    is_set_aside = false;
    for (const fs::path& old : all_set_aside(weights)) {
      fs::remove(old, ignored);
    }
  };
  try {
    PendingFile::commit_all(files, set_aside, clear_up);
  } catch (const SystemError&) {
    if (is_set_aside) {
      fs::rename(set_aside_name(weights, *owner), weights, ignored);
    }
    throw;
  }
}

void replace_weights_alone(const PendingFile& file, const fs::path& weights, const fs::path& source,
                           uint64_t owner) {
  if (is_stream(weights)) {
    return file.commit();
  }
  const FolderLock lock(folder_of(weights));
  if (owner_of(source) != owner) {
    throw BadInput("another compile has replaced '{}' in the meantime; run this again",
                   source.string());
  }
  // The library may be the one that looks for that file, and would pass over the new one.
  for (const fs::path& old : all_set_aside(weights)) {
    if (owner_of(old) != owner) {
      throw BadInput(
          "a compile was killed while it replaced '{}', and left '{}'; run it again first",
          weights.string(), old.filename().string());
    }
  }
  file.commit();
}

}  // namespace symtrace
