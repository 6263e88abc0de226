// What transformers does to a text with Python's own methods of strings. Texts are valid UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace symtrace::tasks {

/// As str.strip.
std::string_view stripped(std::string_view text);
/// As str.lower.
std::string in_lower_case(std::string_view text);

}  // namespace symtrace::tasks
