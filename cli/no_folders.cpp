// Stands in for cli/folder in a build without the task engine.
#include <filesystem>

#include "cli/exit_code.h"
#include "cli/folder/run.h"

namespace symtrace {

bool names_a_folder(std::span<char* const> words) {
  std::error_code ignored;
  return words.size() > 1 && std::filesystem::is_directory(words[1], ignored);
}

int run_folder(std::span<char* const> /*words*/) {
  return exit_code_of("symtrace-run", []() -> int {
    throw SystemError(
        "an exported folder needs the task engine, which this build left out, as `make demo` "
        "does; run `make` in symtrace's sources to add it");
  });
}

}  // namespace symtrace
