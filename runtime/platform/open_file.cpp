#include "runtime/platform/open_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

namespace symtrace::rt {
namespace {

FileStamp stamp_from(const struct stat& status) {
  return {status.st_dev, status.st_ino, status.st_size,
          status.st_mtim.tv_sec * int64_t{1'000'000'000} + status.st_mtim.tv_nsec};
}

}  // namespace

FileStamp stamp_of(const char* path) {
  struct stat status {};
  return stat(path, &status) == 0 ? stamp_from(status) : FileStamp{};
}

std::string_view map_file(int number, int64_t size) {
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, number, 0);
  return data == MAP_FAILED ? std::string_view() : std::string_view(static_cast<char*>(data), size);
}

void unmap_file(std::string_view bytes) {
  if (!bytes.empty()) {
    munmap(const_cast<char*>(bytes.data()), bytes.size());
  }
}

const char* OpenFile::open() {
  close();
  number = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat status {};
  if (number < 0 || fstat(number, &status) != 0) {
    return std::strerror(errno);
  }
  if (!S_ISREG(status.st_mode)) {
    return "it is not a file";
  }
  opened = stamp_from(status);
  accepted = opened.modified;
  bytes = map_file(number, opened.size);
  return bytes.empty() && opened.size > 0 ? std::strerror(errno) : nullptr;
}

void OpenFile::unmap() {
  unmap_file(std::exchange(bytes, {}));
}

void OpenFile::close() {
  unmap();
  if (number >= 0) {
    ::close(std::exchange(number, -1));
  }
}

FileStamp OpenFile::now() const {
  struct stat status {};
  const FileStamp found = number >= 0 && fstat(number, &status) == 0 ? stamp_from(status) : opened;
  return found.is_same_file(opened) ? found : opened;
}

}  // namespace symtrace::rt
