// Texts from standard input, one on each line.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace symtrace {

bool is_utf8(std::string_view text);
/// Whether it has only what Python's str.strip takes.
bool is_blank(std::string_view text);

/// Gives each as soon as it is there, without a byte order mark or its line ending.
class TypedLines {
 public:
  /// Throws BadInput for one that is not UTF-8.
  std::optional<std::string> next();

 private:
  size_t count_ = 0;
};

bool is_typed_at_a_terminal();

/// All of them. Throws BadInput at a terminal, where the command would seem to hang.
std::vector<std::string> piped_lines();

}  // namespace symtrace
