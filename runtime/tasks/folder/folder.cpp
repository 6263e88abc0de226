#include "runtime/tasks/folder/folder.h"

#include <fstream>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks {

Folder::Folder(std::filesystem::path path, FolderOptions options)
    : path_(std::move(path)),
      options_(std::move(options)),
      description_(options_.description.empty()
                       ? Json::parse(std::ifstream(path_ / "symtrace.json"))
                       : Json::parse(options_.description)),
      library_(options_.library.empty() ? path_ / "model.so" : options_.library,
               {options_.check, options_.threads}) {}

std::vector<Output> Folder::run(Context& context, const std::string& program,
                                const std::vector<Input>& inputs) const {
  std::exception_ptr first;
  for (const Json& entry : description_.at("programs").at(program)) {
    context.select(entry.get_ref<const std::string&>());
    try {
      return context.run(inputs);
    } catch (const InputError&) {
      first = first ? first : std::current_exception();
    }
  }
  if (!first) {
    fail(SYMTRACE_INVALID_MODEL, "the program '{}' has no entry point", program);
  }
  std::rethrow_exception(first);
}

}  // namespace symtrace::tasks
