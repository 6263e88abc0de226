// Where the tokens of a text lie in it.
#pragma once

#include <symtrace/tasks/encoders.h>

#include "runtime/tasks/tokenizer/tokenizer.h"

namespace symtrace::tasks {

class Places {
 public:
  explicit Places(std::string_view text) : text_(text) {}

  /// A label that has only its place. Each is one further than the last.
  symtrace_label next(Offsets offsets) {
    return {.place = count_++,
            .start = offsets.start,
            .end = offsets.end,
            .start_character = characters_before(offsets.start),
            .end_character = characters_before(offsets.end)};
  }

  /// Tokens mostly come in order, so this counts on from the last one.
  size_t characters_before(size_t byte) {
    const auto starts_character = [&](size_t at) { return (text_.at(at) & 0xC0) != 0x80 ? 1 : 0; };
    while (byte_ < byte) {
      characters_ += starts_character(byte_++);
    }
    while (byte_ > byte) {
      characters_ -= starts_character(--byte_);
    }
    return characters_;
  }

 private:
  std::string_view text_;
  size_t count_ = 0;
  size_t byte_ = 0;
  size_t characters_ = 0;
};

}  // namespace symtrace::tasks
