#include "compiler/toolchain/depfile.h"

#include <algorithm>
#include <set>

#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

namespace fs = std::filesystem;

/// At the start of a line, these would make it an assignment or a pattern.
bool can_be_target(const std::string& name) {
  return name.find_first_of("=%") == std::string::npos;
}

[[noreturn]] void refuse(const std::string& name) {
  throw BadInput("--depfile: Make cannot name the file '{}'; rename it", one_line(name));
}

std::string make_word(const std::string& name) {
  const auto is_control = [](unsigned char letter) { return letter < ' '; };
  if (name.find_first_of("\\;|*?[") != std::string::npos || name.ends_with(')') ||
      name.starts_with('~') || std::any_of(name.begin(), name.end(), is_control)) {
    refuse(name);
  }
  std::string word;
  for (const char letter : name) {
    word += letter == '$' ? "$" : (letter == ' ' || letter == '#' || letter == ':' ? "\\" : "");
    word += letter;
  }
  return word;
}

}  // namespace

std::string depfile_text(const fs::path& target, const std::vector<fs::path>& inputs) {
  if (!can_be_target(target)) {
    refuse(target);
  }
  const std::set<std::string> unique(inputs.begin(), inputs.end());
  // An = in the first word or two would make the rule an assignment.
  std::vector<std::string> names(unique.begin(), unique.end());
  const auto awkward = std::stable_partition(names.begin(), names.end(), can_be_target);
  if (awkward == names.begin()) {
    refuse(names.at(0));
  }
  // An input is also a target with no rule, so that Make goes on when it is gone.
  return fmt::format("{}: {}\n{}", make_word(target), join(names, " \\\n  ", make_word),
                     join(std::vector(names.begin(), awkward), "",
                          [](const std::string& name) { return make_word(name) + ":\n"; }));
}

}  // namespace symtrace
