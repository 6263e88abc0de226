// A file that a model was loaded from. It stays open, so that a change to it can be seen.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

namespace symtrace::rt {

/// What the system says of a file. It is all zeros for one that it does not know.
struct FileStamp {
  bool is_same_file(const FileStamp& other) const {
    return device == other.device && inode == other.inode;
  }

  uint64_t device;
  uint64_t inode;
  int64_t size;
  int64_t modified;  // in nanoseconds
};

FileStamp stamp_of(const char* path);

class OpenFile {
 public:
  OpenFile() = default;
  OpenFile(const OpenFile&) = delete;
  ~OpenFile() { close(); }

  /// Opens and maps `path`, in place of any earlier file. Gives why it could not, or null.
  const char* open();
  /// Gives back the address space, and keeps the file.
  void unmap();
  /// The same as `opened` if the file is no longer open.
  FileStamp now() const;

  std::string path;
  int number = -1;
  std::string_view bytes;
  FileStamp opened{};
  /// The latest time of a change that left the contents as they were, such as `touch`.
  mutable std::atomic<int64_t> accepted = 0;

 private:
  void close();
};

/// Empty if that fails.
std::string_view map_file(int number, int64_t size);
void unmap_file(std::string_view bytes);

}  // namespace symtrace::rt
