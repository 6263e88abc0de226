// A regular expression, run by Oniguruma as the tokenizers package runs it.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "runtime/tasks/tokenizer/text/scanners.h"

struct re_pattern_buffer;

namespace symtrace::tasks::tokenizing {

class Regex {
 public:
  /// Throws std::invalid_argument, with the fault.
  explicit Regex(std::string_view expression);

  /// Refuses a text on which it backtracks far more than the text is long.
  void for_each_match(std::string_view text, const std::function<void(Match)>& found) const;

 private:
  std::string expression_;
  std::shared_ptr<re_pattern_buffer> compiled_;
};

}  // namespace symtrace::tasks::tokenizing
