// A folder that `symtrace export` wrote: its description, and its library.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <symtrace/symtrace.hpp>

namespace symtrace::tasks {

using Json = nlohmann::json;

struct FolderOptions {
  int threads = 0;
  bool check = true;
  /// The most memory for a decoder's keys and values. 0 is the default.
  int64_t cache_bytes = 0;
  /// If they are not empty, these stand for the folder's model.so and the text of symtrace.json.
  std::filesystem::path library;
  std::string description;
};

class Folder {
 public:
  Folder(std::filesystem::path path, FolderOptions options);

  const std::filesystem::path& path() const { return path_; }
  const FolderOptions& options() const { return options_; }
  const Json& description() const { return description_; }
  const Model& library() const { return library_; }

  Context new_context() const { return Context(library_, options_.threads); }
  /// Runs the first of the program's entry points that takes these sizes.
  std::vector<Output> run(Context& context, const std::string& program,
                          const std::vector<Input>& inputs) const;

 private:
  std::filesystem::path path_;
  FolderOptions options_;
  Json description_;
  Model library_;
};

/// What runs a folder. Any number of threads may call one. The folder must outlive it.
class Task {
 public:
  virtual ~Task() = default;
};

}  // namespace symtrace::tasks
