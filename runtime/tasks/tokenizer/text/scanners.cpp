#include "runtime/tasks/tokenizer/text/scanners.h"

#include <map>

#include "runtime/tasks/tokenizer/text/characters.h"

namespace symtrace::tasks::tokenizing {
namespace {

// Each of these functions matches a part of an expression at `at`. It gives the match's end, which
// is `at` if there is none.

bool is_line_end(char32_t code) {
  return code == '\r' || code == '\n';
}

template <Categories kSet>
size_t run_in(std::string_view text, size_t at) {
  return end_of_run(text, at, [](Properties each) { return is_in(each, kSet); });
}

/// [^\s\p{L}\p{N}]*, where `kWordParts` are the letters.
template <Categories kWordParts = kLetters>
size_t symbols(std::string_view text, size_t at) {
  return end_of_run(text, at, [](Properties each) {
    return (each & kSpace) == 0 && !is_in(each, kWordParts | kNumbers);
  });
}

/// 's|'t|'re|'ve|'m|'ll|'d
size_t contraction(std::string_view text, size_t at, bool ignores_case) {
  if (at == text.size() || text[at] != '\'') {
    return at;
  }
  const auto letter = [&](size_t place) {
    const char byte = at + place < text.size() ? text[at + place] : '\0';
    return ignores_case && byte >= 'A' && byte <= 'Z' ? byte - 'A' + 'a' : byte;
  };
  switch (letter(1)) {
    case 's':
    case 't':
    case 'm':
    case 'd':
      return at + 2;
    case 'r':
    case 'v':
      return letter(2) == 'e' ? at + 3 : at;
    case 'l':
      return letter(2) == 'l' ? at + 3 : at;
    default:  // the long s is a case of s
      return ignores_case && text.substr(at + 1).starts_with("ſ") ? at + 3 : at;
  }
}

/// \p{N}{1,most}
size_t digits(std::string_view text, size_t at, int most) {
  for (size_t next = at;
       most-- > 0 && next < text.size() && is_in(properties_of(take(text, next)), kNumbers);) {
    at = next;
  }
  return at;
}

/// \s+(?!\S)|\s+, of the white space from `at` to `end`.
size_t spaces_but_last(std::string_view text, size_t at, size_t end) {
  return end == text.size() || previous(text, end) == at ? end : previous(text, end);
}

/// What follows the words and numbers of GPT-4's expression and its heirs:
/// ` ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`, where `tail` is the second class.
template <Categories kWordParts>
size_t symbols_or_spaces(std::string_view text, size_t at, std::string_view tail) {
  const size_t start = at + (text[at] == ' ');
  if (const size_t end = symbols<kWordParts>(text, start); end > start) {
    return std::min(text.find_first_not_of(tail, end), text.size());
  }
  const size_t end = end_of_spaces(text, at);
  const size_t last_line_end = text.substr(at, end - at).find_last_of("\r\n");
  return last_line_end != std::string_view::npos ? at + last_line_end + 1
                                                 : spaces_but_last(text, at, end);
}

Match gpt2(std::string_view text, size_t at) {
  if (const size_t end = contraction(text, at, false); end > at) {
    return {at, end};
  }
  size_t next = at + (text[at] == ' ' && at + 1 < text.size());
  const Properties first = properties_of(take(text, next));
  if (is_in(first, kLetters)) {
    return {at, run_in<kLetters>(text, next)};
  }
  if (is_in(first, kNumbers)) {
    return {at, run_in<kNumbers>(text, next)};
  }
  if ((first & kSpace) == 0) {
    return {at, symbols(text, next)};
  }
  return {at, spaces_but_last(text, at, end_of_spaces(text, next))};
}

template <int kMostDigits, Categories kWordParts = kLetters>
Match gpt4(std::string_view text, size_t at) {
  if (const size_t end = contraction(text, at, true); end > at) {
    return {at, end};
  }
  size_t next = at;
  const char32_t code = take(text, next);
  const Properties first = properties_of(code);
  if (is_in(first, kNumbers)) {
    return {at, digits(text, at, kMostDigits)};
  }
  if (!is_line_end(code)) {
    const size_t end = run_in<kWordParts>(text, next);
    if (end > next || is_in(first, kWordParts)) {
      return {at, end};
    }
  }
  return {at, symbols_or_spaces<kWordParts>(text, at, "\r\n")};
}

constexpr Categories kCaseless = categories(UTF8PROC_CATEGORY_LM, UTF8PROC_CATEGORY_ME);
constexpr Categories kUpper = kCaseless | 1U << UTF8PROC_CATEGORY_LU | 1U << UTF8PROC_CATEGORY_LT;
constexpr Categories kLower = kCaseless | 1U << UTF8PROC_CATEGORY_LL;

/// upper* lower+
size_t small_word(std::string_view text, size_t at) {
  size_t end = run_in<kUpper>(text, at);
  if (const size_t further = run_in<kLower>(text, end); further > end) {
    return further;
  }
  while (end > at && !is_in(properties_of(character_at(text, previous(text, end))), kLower)) {
    end = previous(text, end);
  }
  return end;
}

template <int kMostDigits, bool kHasContractions>
Match gpt4o(std::string_view text, size_t at) {
  size_t next = at;
  const char32_t code = take(text, next);
  const Properties first = properties_of(code);
  if (is_in(first, kNumbers)) {
    return {at, digits(text, at, kMostDigits)};
  }
  const size_t after_lead = is_line_end(code) || is_in(first, kLetters) ? at : next;
  // Where no small word matches, no lower letter follows the upper ones.
  for (const auto word : {small_word, run_in<kUpper>}) {
    for (const size_t start : {after_lead, at}) {
      if (const size_t end = word(text, start); end > start) {
        return {at, kHasContractions ? contraction(text, end, true) : end};
      }
    }
  }
  return {at, symbols_or_spaces<kLetters>(text, at, "\r\n/")};
}

Match several_blanks(std::string_view text, size_t at) {
  for (; at + 1 < text.size(); ++at) {
    if (std::memcmp(&text[at], "  ", 2) == 0) {  // one branch, which is easy to predict
      return {at, std::min(text.find_first_not_of(' ', at), text.size())};
    }
  }
  return {};
}

Match spaces(std::string_view text, size_t at) {
  at = end_of_run(text, at, [](Properties each) { return (each & kSpace) == 0; });
  return {at, end_of_spaces(text, at)};
}

}  // namespace

Scanner scanner_of(std::string_view expression) {
  const std::string contractions = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  const std::string blanks = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const auto plain = [&](const char* number) {
    return contractions + "|" + lead + R"(\p{L}+|)" + number + R"(| ?[^\s\p{L}\p{N}]+[\r\n]*)" +
           blanks;
  };
  const auto cased = [&](const std::string& ending, const char* number) {
    return lead + upper + "*" + lower + "+" + ending + "|" + lead + upper + "+" + lower + "*" +
           ending + "|" + number + R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*)" + blanks;
  };
  const std::map<std::string, Scanner, std::less<>> scanners = {
      {std::string(kGpt2Expression), gpt2},
      {plain(R"(\p{N}{1,3})"), gpt4<3>},  // Llama 3
      {plain(R"(\p{N})"), gpt4<1>},       // Qwen 2 and 3
      {contractions + "|" + lead + R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)" + blanks,
       gpt4<1, kLetters | kMarks>},  // Qwen 3.5
      {cased(contractions + "?", R"(\p{N}{1,3})"), gpt4o<3, true>},
      {cased("", R"(\p{N})"), gpt4o<1, false>},  // Mistral's Tekken
      {" {2,}", several_blanks},
      {R"(\s+)", spaces},
  };
  const auto found = scanners.find(expression);
  return found != scanners.end() ? found->second : nullptr;
}

}  // namespace symtrace::tasks::tokenizing
