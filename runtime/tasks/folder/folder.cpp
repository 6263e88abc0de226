#include "runtime/tasks/folder/folder.h"

#include <algorithm>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks {

Folder::Folder(std::filesystem::path path, FolderOptions options)
    : path_(std::move(path)),
      options_(std::move(options)),
      description_(path_, options_.description),
      library_(options_.library.empty() ? path_ / "model.so" : options_.library,
               {options_.check, options_.threads}) {
  const std::vector<std::string> entries = library_.entry_names();
  const Setting programs = setting("programs");
  for (const std::string& program : programs.keys()) {
    const std::vector<std::string>& names = programs_[program] = programs[program].texts();
    if (names.empty()) {
      programs[program].reject("the names of entry points");
    }
    for (const std::string& name : names) {
      if (std::ranges::count(entries, name) == 0) {
        reject_library(fmt::format("it has no entry point '{}'", name));
      }
    }
  }
}

void Folder::reject_library(std::string_view why) const {
  fail(SYMTRACE_INVALID_MODEL, "'{}' does not describe the library: {}; export the model again",
       description_.file, why);
}

std::vector<Output> Folder::run(Context& context, const std::string& program,
                                const std::vector<Input>& inputs) const {
  const auto found = programs_.find(program);
  if (found == programs_.end()) {
    setting("programs")[program].reject("the names of entry points");
  }
  std::exception_ptr first;
  for (const std::string& entry : found->second) {
    context.select(entry);
    try {
      return context.run(inputs);
    } catch (const InputError&) {
      first = first ? first : std::current_exception();
    }
  }
  std::rethrow_exception(first);
}

}  // namespace symtrace::tasks
