// What the tokenizers package makes of each character. Its parts know different versions of
// Unicode, and a model needs the tokens that it was trained on, so each part has its own property.
#pragma once

#include <utf8proc.h>

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "runtime/tasks/tokenizer/text/utf8.h"

namespace symtrace::tasks::tokenizing {

/// The low bits are the general category, as regular expressions see it.
using Properties = uint16_t;
constexpr Properties kCategory = 0x1F;
constexpr Properties kSpace = 1 << 5;
/// What BertNormalizer cleans away, and the accents that it strips.
constexpr Properties kBertControl = 1 << 6;
constexpr Properties kBertAccent = 1 << 7;
/// For StripAccents.
constexpr Properties kMark = 1 << 8;
constexpr Properties kPunctuation = 1 << 9;
constexpr Properties kNumeric = 1 << 10;
/// For the pre-tokenizer Whitespace, and for added tokens.
constexpr Properties kWord = 1 << 11;
/// It has a decomposition or a combining class.
constexpr Properties kNormalizes = 1 << 12;
/// \w and \p{Han}.
constexpr Properties kRegexWord = 1 << 13;
constexpr Properties kHan = 1 << 14;

extern const std::array<Properties, 0x10000> kBasicPlane;
Properties searched_properties(char32_t code);

inline Properties properties_of(char32_t code) {
  return code < kBasicPlane.size() ? kBasicPlane[code] : searched_properties(code);
}

inline bool has(char32_t code, Properties any) {
  return (properties_of(code) & any) != 0;
}

/// A set of general categories.
using Categories = uint32_t;
constexpr Categories categories(utf8proc_category_t first, utf8proc_category_t last) {
  return (2U << last) - (1U << first);
}
constexpr Categories kLetters = categories(UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
constexpr Categories kMarks = categories(UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME);
constexpr Categories kNumbers = categories(UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);

inline bool is_in(Properties properties, Categories set) {
  return (set >> (properties & kCategory) & 1) != 0;
}

/// Where the characters from `at` on whose properties pass `test` end.
template <class Test>
size_t end_of_run(std::string_view text, size_t at, const Test& test) {
  for (size_t next = at; next < text.size() && test(properties_of(take(text, next)));) {
    at = next;
  }
  return at;
}

inline size_t end_of_spaces(std::string_view text, size_t at) {
  return end_of_run(text, at, [](Properties each) { return (each & kSpace) != 0; });
}

/// Where the white space at the end of `text` starts.
size_t start_of_last_spaces(std::string_view text);

/// The first and the last character of each run whose properties pass `test`.
std::vector<uint32_t> ranges_where(const std::function<bool(Properties)>& test);

/// The same number for the same script, and 0 for a character that goes with any.
int script_of(char32_t code);

void append_lowercase(std::string& text, char32_t code);

}  // namespace symtrace::tasks::tokenizing
