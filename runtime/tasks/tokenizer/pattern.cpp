#include "runtime/tasks/tokenizer/pattern.h"

#include <algorithm>

namespace symtrace::tasks::tokenizing {
namespace {

/// Whether it may span words, as `<[^>]*>` does. A class that leaves out white space cannot.
bool spans_words(std::string_view expression) {
  for (size_t at = 0; at + 1 < expression.size(); ++at) {
    const std::string_view rest = expression.substr(at);
    size_t length = 0;  // of a class that has both letters and white space
    if (rest[0] == '\\') {
      length = rest[1] == 'D' ? 2 : 0;
      at += length == 0;
    } else if (rest[0] == '.') {
      length = 1;
    } else if (rest[0] == '[') {
      const std::string_view set = rest.substr(0, rest.find(']', 2));
      const auto names = [&](auto... parts) {
        return ((set.find(parts) != std::string_view::npos) || ...);
      };
      const bool has_spaces = names("\\s", " ");
      const bool has_letters = names("\\p{L", "\\w", "\\S", "a-z");
      length = (rest[1] == '^' ? !has_spaces && !has_letters : has_spaces && has_letters)
                   ? set.size() + 1
                   : 0;
      at += set.size();
    }
    if (length > 0 && length < rest.size() && std::strchr("*+{", rest[length]) != nullptr) {
      return true;
    }
  }
  return false;
}

}  // namespace

Pattern::Pattern(const Part& owner) {
  const Part pattern = owner["pattern"];
  std::string expression;
  if (pattern.has("String")) {
    literal_ = pattern["String"].short_text();
  } else {
    expression = pattern["Regex"].text();
  }
  if (!literal_.empty()) {
    return;
  }
  scanner_ = scanner_of(expression);
  if (scanner_ != nullptr) {
    reach_ = expression == kGpt2Expression ? Reach::Near : Reach::Spaces;
    return;
  }
  try {
    regex_.emplace(expression);
  } catch (const std::invalid_argument& error) {
    pattern.fail(fmt::format("is no regular expression: {}", error.what()));
  }
  reach_ = spans_words(expression) ? Reach::Anywhere : Reach::Runs;
}

}  // namespace symtrace::tasks::tokenizing
