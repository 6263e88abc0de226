// A folder that `symtrace export` wrote: its description, and its library.
#pragma once

#include <filesystem>
#include <map>
#include <symtrace/symtrace.hpp>

#include "runtime/tasks/base/token.h"
#include "runtime/tasks/folder/description.h"

namespace symtrace::tasks {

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
  const Model& library() const { return library_; }

  int version() const { return description_.version; }
  const TaskName& task() const { return description_.task; }
  const std::string& description_text() const { return description_.text; }
  /// Nothing in it has been checked but the version, the task and the programs.
  const Json& description() const { return description_.json; }
  /// The checked way to read it: `folder.setting("text")["pad_id"].integer()`.
  Setting setting(std::string_view key) const {
    return Setting(description_.file, description_.json)[key];
  }

  Context new_context() const { return Context(library_, options_.threads); }
  /// Runs the first of the program's entry points that takes these sizes.
  std::vector<Output> run(Context& context, const std::string& program,
                          const std::vector<Input>& inputs) const;

  /// For a library whose results do not fit the description.
  [[noreturn]] void reject_library(std::string_view why) const;

 private:
  std::filesystem::path path_;
  FolderOptions options_;
  Description description_;
  Model library_;
  /// The entry points of each.
  std::map<std::string, std::vector<std::string>> programs_;
};

class Text;

/// What runs a folder. Any number of threads may call one. The folder must outlive it.
class Task {
 public:
  virtual ~Task() = default;

  /// Null for a model without a tokenizer.
  virtual const Text* text() const { return nullptr; }
  /// Of a model that reads both images and texts, the part for the texts.
  virtual Task* other_half() { return nullptr; }
};

}  // namespace symtrace::tasks
