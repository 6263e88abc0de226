#include "runtime/tasks/encoders/letters.h"

#include "runtime/tasks/tokenizer/text/characters.h"

namespace symtrace::tasks {
namespace {

using namespace tokenizing;

/// Python counts the four separators of ASCII too.
bool is_blank(char32_t code) {
  return has(code, kSpace) || (code >= 0x1C && code <= 0x1F);
}

bool is_cased(char32_t code) {
  return is_in(properties_of(code), categories(UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT));
}

/// Accents and apostrophes, which lie within a word but have no case.
bool is_passed_over(char32_t code) {
  constexpr Categories kModifiers = 1U << UTF8PROC_CATEGORY_MN | 1U << UTF8PROC_CATEGORY_ME |
                                    1U << UTF8PROC_CATEGORY_CF | 1U << UTF8PROC_CATEGORY_LM |
                                    1U << UTF8PROC_CATEGORY_SK;
  return is_in(properties_of(code), kModifiers) ||
         std::u32string_view(U"'.:·‘’").find(code) != std::u32string_view::npos;
}

bool starts_cased(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    if (const char32_t code = take(text, at); !is_passed_over(code)) {
      return is_cased(code);
    }
  }
  return false;
}

}  // namespace

std::string_view stripped(std::string_view text) {
  while (!text.empty() && is_blank(character_at(text, 0))) {
    text.remove_prefix(character_length(text[0]));
  }
  while (!text.empty() && is_blank(character_at(text, previous(text, text.size())))) {
    text = text.substr(0, previous(text, text.size()));
  }
  return text;
}

std::string in_lower_case(std::string_view text) {
  std::string lower;
  bool follows_cased = false;
  for (size_t at = 0; at < text.size();) {
    const char32_t code = take(text, at);
    const bool is_final_sigma = code == U'Σ' && follows_cased && !starts_cased(text.substr(at));
    append_lowercase(lower, is_final_sigma ? U'ς' : code);
    follows_cased = is_passed_over(code) ? follows_cased : is_cased(code);
  }
  return lower;
}

}  // namespace symtrace::tasks
