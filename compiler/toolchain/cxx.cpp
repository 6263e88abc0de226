#include "compiler/toolchain/cxx.h"

#include <unistd.h>

#include <iomanip>
#include <optional>
#include <sstream>

#include "compiler/support/digest.h"
#include "compiler/support/error.h"
#include "compiler/support/files.h"
#include "compiler/support/shortage.h"
#include "compiler/support/text.h"
#include "compiler/toolchain/process.h"

namespace symtrace {
namespace {

namespace fs = std::filesystem;

std::optional<fs::path> find_program(const std::string& name) {
  std::error_code ignored;
  const bool is_path = name.find('/') != std::string::npos;
  for (const std::string& folder : split(is_path ? "" : environment("PATH"), ':')) {
    const fs::path candidate = fs::path(folder) / name;
    if ((is_path || !folder.empty()) && fs::is_regular_file(candidate, ignored) &&
        access(candidate.c_str(), X_OK) == 0) {
      return fs::absolute(candidate);
    }
  }
  return std::nullopt;
}

std::vector<std::string> find_compiler(std::string command) {
  const char* const source = command.empty() ? "CXX" : "--cxx";
  command = trim(command.empty() ? environment("CXX") : command);
  if (command.empty()) {
    for (const char* name : {"g++", "clang++", "c++"}) {
      if (const auto found = find_program(name)) {
        return {*found};
      }
    }
    throw SystemError(
        "no C++ compiler was found: none of g++, clang++ and c++ is on PATH. Install one, or name "
        "it with --cxx or CXX");
  }
  if (const auto found = find_program(command)) {  // a path may have spaces
    return {*found};
  }
  std::vector<std::string> words;
  std::istringstream stream(command);
  for (std::string word; stream >> std::quoted(word);) {
    words.push_back(word);
  }
  if (words.empty()) {
    throw BadInput("{} has a quotation mark that is not closed", source);
  }
  const auto found = find_program(words[0]);
  if (!found) {
    throw SystemError(
        "the C++ compiler '{}', named by {}, was not found. Install it, or name g++ or clang++ "
        "with --cxx",
        words[0], source);
  }
  words[0] = *found;
  return words;
}

}  // namespace

Cxx::Cxx(std::string command, rt::Target target, fs::path folder) : folder_(std::move(folder)) {
  const std::string family = rt::family_of(target);
  if (command.empty() && !rt::is_of_own_family(target)) {
    command = family + "-linux-gnu-g++";
    if (!find_program(command)) {
      throw SystemError(
          "--target {} needs a cross compiler, and {} is not on PATH. Install it, or name one with "
          "--cxx",
          rt::name_of(target), command);
    }
  }
  command_ = find_compiler(std::move(command));
  const std::string machine(trim(run({"-dumpmachine"})));
  if (!machine.starts_with(family)) {
    throw SystemError(
        "the C++ compiler '{}' makes code for '{}', not for {}; name another with --cxx",
        command_[0], one_line(machine), rt::name_of(target));
  }
  const std::string version = run({"--version"});
  const std::string linker = run({"-nostdlib", "-Wl,--version"});
  if (linker.find("GNU gold") != std::string::npos) {
    linker_ = Linker::Gold;
  } else if (linker.find("LLD ") != std::string::npos) {
    linker_ = Linker::Lld;
  }
  identity_ =
      fmt::format("{}\n{}\n{}\n{}\n{}", join(command_, "\n"), digest(MappedFile(program()).bytes()),
                  machine, version, static_cast<int>(linker_));
}

std::string Cxx::run(const Words& arguments) const {
  return run_tool("the C++ compiler", command_, arguments);
}

void Cxx::objcopy(const Words& arguments) const {
  const std::string name(trim(run({"-print-prog-name=objcopy"})));
  const std::optional<fs::path> found = find_program(name);
  if (!found) {
    throw SystemError("'{}' was not found; install GNU binutils", one_line(name));
  }
  run_tool("the program", {*found}, arguments);
}

std::string Cxx::run_tool(std::string_view kind, Words command, const Words& arguments) const {
  constexpr size_t kMostShown = 4000;
  command.insert(command.end(), arguments.begin(), arguments.end());
  const ProcessResult result = run_process(command, folder_);
  if (!result.failure.empty()) {
    if (const std::string shortage = shortage_in(folder_, result.failure + result.output);
        !shortage.empty()) {
      throw SystemError("{} ({} '{}' {})", shortage, kind, command[0], result.failure);
    }
    throw SystemError(
        "{} '{}' {}. symtracec needs g++ 12 or clang++ 14, or newer, with GNU binutils.{}{}", kind,
        command[0], result.failure, result.output.empty() ? "" : " It said:\n",
        trim(result.output.substr(0, kMostShown)));
  }
  return result.output;
}

}  // namespace symtrace
