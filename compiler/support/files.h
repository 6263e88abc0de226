// Files that are mapped to be read, and files that appear whole or not at all when written.
#pragma once

#include <filesystem>
#include <functional>
#include <string_view>
#include <vector>

#include "compiler/support/temporary_folder.h"

namespace symtrace {

class MappedFile {
 public:
  /// Throws BadInput if `path` is not a readable file.
  explicit MappedFile(const std::filesystem::path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::string_view bytes() const { return bytes_; }

 private:
  std::filesystem::path path_;
  std::string_view bytes_;
};

/// A file that is made in a folder beside its destination, and replaces it only on `commit`.
class PendingFile {
 public:
  /// Throws BadInput if `destination` cannot be written.
  explicit PendingFile(const std::filesystem::path& destination);

  const std::filesystem::path& folder() const { return folder_.path(); }
  std::filesystem::path path() const { return folder() / "pending"; }
  void commit() const { commit_all({this}); }
  /// An interrupt, or a device that refuses its file, leaves all the other destinations old or all
  /// new. They are replaced in order. An interrupt also waits for `before` and `after`.
  static void commit_all(
      const std::vector<const PendingFile*>& files, const std::function<void()>& before = [] {},
      const std::function<void()>& after = [] {});

 private:
  std::filesystem::path destination_;
  TemporaryFolder folder_;
};

/// Whether it is a device, a pipe or an open descriptor, which is written to and not replaced.
bool is_stream(const std::filesystem::path& path);

/// Throws BadInput if an output is an input, or another output. Empty paths are passed over.
void insist_apart(const std::vector<std::filesystem::path>& outputs,
                  const std::vector<std::filesystem::path>& inputs);

/// lib/symtrace, beside the folder of the running program: headers, kernels and optional modules.
std::filesystem::path support_folder();

/// Empty if it is not set.
std::string environment(const char* name);

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, std::string_view contents);

/// Like write_file, but a failure leaves an existing file as it was.
void replace_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace symtrace
