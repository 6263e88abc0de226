#include "compiler/toolchain/cache.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <vector>

#include "compiler/support/digest.h"
#include "compiler/support/error.h"
#include "compiler/support/files.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

namespace fs = std::filesystem;

/// Only these and stale temporary folders are removed. A new form of entry gets a new extension.
constexpr const char* kExtension = ".symtrace1";

fs::path find_folder() {
  if (!environment("SYMTRACE_CACHE").empty()) {
    return environment("SYMTRACE_CACHE");
  }
  if (!environment("XDG_CACHE_HOME").empty()) {
    return environment("XDG_CACHE_HOME") + "/symtrace/objects";
  }
  return environment("HOME").empty() ? "" : environment("HOME") + "/.cache/symtrace/objects";
}

/// Runs `work`, and says whether the files let it.
bool attempt(const std::function<bool()>& work) {
  try {
    return work();
  } catch (const Error&) {
    return false;
  } catch (const fs::filesystem_error&) {
    return false;
  }
}

}  // namespace

Cache::Cache(bool is_enabled) : folder_(is_enabled ? find_folder() : "") {
  if (const std::string text = environment("SYMTRACE_CACHE_MB"); !text.empty()) {
    uint32_t megabytes = 0;
    const char* end = text.data() + text.size();
    if (const auto read = std::from_chars(text.data(), end, megabytes);
        read.ptr != end || read.ec != std::errc()) {
      throw BadInput("SYMTRACE_CACHE_MB: got '{}', expected a number of megabytes", one_line(text));
    }
    most_bytes_ = uint64_t{megabytes} << 20U;
  }
}

std::string Cache::get(std::string_view key, const std::function<std::string()>& make) const {
  if (folder_.empty()) {
    return make();
  }
  const fs::path path = folder_ / (digest(key) + kExtension);
  std::string contents;
  const bool is_kept = attempt([&] {
    const std::string entry = read_file(path);
    contents = entry.substr(std::min(entry.size(), kDigestLength));
    std::error_code ignored;
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
    return entry.starts_with(digest(contents));
  });
  if (!is_kept) {
    contents = make();
    attempt([&] {
      fs::create_directories(folder_);
      replace_file(path, digest(contents) + contents);
      trim();
      return true;
    });
  }
  return contents;
}

/// Removes the entries that have gone unused the longest, and what killed compiles have left.
void Cache::trim() const {
  constexpr auto kAbandoned = std::chrono::hours(1);
  std::vector<std::pair<fs::file_time_type, fs::path>> entries;
  std::error_code gone;  // another compile may be trimming too
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    const fs::file_time_type used = entry.last_write_time(gone);
    if (!gone && entry.path().extension() == kExtension) {
      entries.emplace_back(used, entry.path());
    } else if (!gone && entry.path().filename().string().starts_with(".symtrace-") &&
               used < fs::file_time_type::clock::now() - kAbandoned) {
      fs::remove_all(entry.path(), gone);
    }
  }
  std::sort(entries.rbegin(), entries.rend());
  uint64_t total = 0;
  for (const auto& [used, path] : entries) {
    const uint64_t bytes = fs::file_size(path, gone);
    total += gone ? 0 : bytes;
    if (total > most_bytes_) {
      fs::remove(path, gone);
    }
  }
}

}  // namespace symtrace
