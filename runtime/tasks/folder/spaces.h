// Trims a text as a chat template does.
#pragma once

#include <span>
#include <string_view>

namespace symtrace::tasks {

using Characters = std::span<const std::string_view>;

/// What Python's str.strip takes, and so Jinja's trim. The new line comes first.
inline constexpr std::string_view kSpaces[] = {
    "\n",     " ",      "\t",     "\r",     "\v",     "\f",     "\x1c",   "\x1d",
    "\x1e",   "\x1f",   "\u0085", "\u00a0", "\u1680", "\u2000", "\u2001", "\u2002",
    "\u2003", "\u2004", "\u2005", "\u2006", "\u2007", "\u2008", "\u2009", "\u200a",
    "\u2028", "\u2029", "\u202f", "\u205f", "\u3000"};

inline std::string_view trimmed(std::string_view text, Characters at_start, Characters at_end) {
  for (size_t size = text.size() + 1; text.size() < size;) {
    size = text.size();
    for (const std::string_view character : at_start) {
      text.remove_prefix(text.starts_with(character) ? character.size() : 0);
    }
    for (const std::string_view character : at_end) {
      text.remove_suffix(text.ends_with(character) ? character.size() : 0);
    }
  }
  return text;
}

}  // namespace symtrace::tasks
