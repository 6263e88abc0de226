// What a Split or a Replace looks for: a text, or a regular expression.
#pragma once

#include <optional>

#include "runtime/tasks/tokenizer/file.h"
#include "runtime/tasks/tokenizer/text/regex.h"

namespace symtrace::tasks::tokenizing {

/// How far away a text may change a part's result. A text that is cut is read further for more.
enum class Reach : uint8_t {
  /// To the next word.
  Near,
  /// To the end of a run of white space.
  Spaces,
  /// To the end of any run of like characters, such as digits that are grouped from the right.
  Runs,
  Anywhere,
};

class Pattern {
 public:
  /// Of the field "pattern".
  explicit Pattern(const Part& owner);
  explicit Pattern(Scanner scanner) : scanner_(scanner) {}

  /// Empty for an expression.
  const std::string& literal() const { return literal_; }
  Reach reach() const { return reach_; }

  template <class Found>
  void for_each_match(std::string_view text, const Found& found) const {
    if (regex_ && !text.empty()) {
      return regex_->for_each_match(text, std::cref(found));
    }
    for (size_t at = 0; at < text.size();) {
      const Match match = scanner_ != nullptr ? scanner_(text, at) : find_literal(text, at);
      if (match.start == match.end) {
        return;
      }
      found(match);
      at = match.end;
    }
  }

 private:
  Match find_literal(std::string_view text, size_t at) const {
    const size_t start = text.find(literal_, at);
    return start == std::string_view::npos ? Match{} : Match{start, start + literal_.size()};
  }

  std::string literal_;
  Scanner scanner_ = nullptr;
  std::optional<Regex> regex_;
  Reach reach_ = Reach::Near;
};

}  // namespace symtrace::tasks::tokenizing
