#include "compiler/support/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "compiler/support/error.h"
#include "compiler/support/shortage.h"

namespace symtrace {
namespace {

namespace fs = std::filesystem;

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return !a.empty() && !b.empty() &&
         (fs::equivalent(a, b, ignored) ||
          fs::weakly_canonical(fs::absolute(a)) == fs::weakly_canonical(fs::absolute(b)));
}

void write_in_mode(const fs::path& path, std::string_view contents, std::ios::openmode mode) {
  std::ofstream file(path, mode);
  file.write(contents.data(), static_cast<std::streamsize>(contents.size()));
  file.close();
  if (!file) {
    throw SystemError("cannot write '{}': {}", path.string(), std::strerror(errno));
  }
}

fs::path staging_parent(const fs::path& destination) {
  std::error_code ignored;
  if (destination.empty() || fs::is_directory(destination, ignored)) {
    throw BadInput("cannot write '{}': it is a folder; name a file", destination.string());
  }
  if (is_stream(destination)) {
    return fs::temp_directory_path();
  }
  fs::path parent = fs::absolute(destination).parent_path();
  if (!fs::is_directory(parent, ignored)) {
    throw BadInput("cannot write '{}': the folder '{}' does not exist", destination.string(),
                   parent.string());
  }
  return parent;
}

}  // namespace

MappedFile::MappedFile(const fs::path& path) : path_(path) {
  struct stat status {};
  if (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    throw BadInput("cannot read '{}': it is {}", path.string(),
                   S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) {
    throw BadInput("cannot read '{}': {}", path.string(), std::strerror(errno));
  }
  const auto size = static_cast<size_t>(fstat(descriptor, &status) == 0 ? status.st_size : 0);
  void* data = size == 0 ? nullptr : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int failure = errno;
  close(descriptor);
  if (data == MAP_FAILED) {
    throw SystemError("cannot map '{}': {}", path.string(),
                      failure == ENOMEM ? out_of_memory() : std::strerror(failure));
  }
  bytes_ = {static_cast<const char*>(data), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) {
    munmap(const_cast<char*>(bytes_.data()), bytes_.size());
  }
}

PendingFile::PendingFile(const fs::path& destination)
    : destination_(destination), folder_(staging_parent(destination)) {}

void PendingFile::commit_all(const std::vector<const PendingFile*>& files,
                             const std::function<void()>& before,
                             const std::function<void()>& after) {
  std::vector<const PendingFile*> renamed;
  for (const PendingFile* file : files) {
    if (is_stream(file->destination_)) {
      write_in_mode(file->destination_, MappedFile(file->path()).bytes(),
                    std::ios::binary | std::ios::app);
    } else {
      renamed.push_back(file);
    }
  }
  const auto held = hold_interrupts();
  before();
  for (const PendingFile* file : renamed) {
    std::error_code failure;
    fs::rename(file->path(), file->destination_, failure);
    if (failure) {
      throw SystemError("cannot write '{}': {}", file->destination_.string(), failure.message());
    }
  }
  after();
}

bool is_stream(const fs::path& path) {
  constexpr int kMostLinks = 40;
  std::error_code ignored;
  fs::path link = path;
  for (int followed = 0; followed < kMostLinks && fs::is_symlink(link, ignored); ++followed) {
    const fs::path folder = fs::weakly_canonical(fs::absolute(link).parent_path(), ignored);
    if (folder.string().starts_with("/proc/") && folder.filename() == "fd") {
      return true;
    }
    link = folder / fs::read_symlink(link, ignored);
  }
  return fs::is_other(path, ignored);
}

void insist_apart(const std::vector<fs::path>& outputs, const std::vector<fs::path>& inputs) {
  for (auto output = outputs.begin(); output != outputs.end(); ++output) {
    const auto is_output = [&](const fs::path& other) { return is_same_file(*output, other); };
    if (is_stream(*output)) {
      continue;
    }
    if (std::any_of(inputs.begin(), inputs.end(), is_output)) {
      throw BadInput("the output '{}' is also an input; name another file", output->string());
    }
    if (std::any_of(outputs.begin(), output, is_output)) {
      throw BadInput("two outputs would be written to '{}'; name another file", output->string());
    }
  }
}

std::filesystem::path support_folder() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib" /
         "symtrace";
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string read_file(const fs::path& path) {
  return std::string(MappedFile(path).bytes());
}

void write_file(const fs::path& path, std::string_view contents) {
  write_in_mode(path, contents, std::ios::binary);
}

void replace_file(const fs::path& path, std::string_view contents) {
  const PendingFile pending(path);
  write_file(pending.path(), contents);
  pending.commit();
}

}  // namespace symtrace
