// Keeps what the C++ and CUDA compilers have made, under a digest of all that went into it.
//
// An entry appears whole, by a rename, and is checked when it is read, so any number of compiles
// may share the folder with no lock. A cache that cannot be read or written is only slow.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace symtrace {

class Cache {
 public:
  /// Reads SYMTRACE_CACHE and SYMTRACE_CACHE_MB. Throws BadInput.
  explicit Cache(bool is_enabled);

  /// What `make` gave for this `key`, then or now. Any thread may call it.
  std::string get(std::string_view key, const std::function<std::string()>& make) const;

 private:
  void trim() const;

  std::filesystem::path folder_;  // empty if there is no cache
  uint64_t most_bytes_ = uint64_t{512} << 20U;
};

}  // namespace symtrace
