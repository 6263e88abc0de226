// Joins labelled tokens into words and entities, as transformers' pipeline does.
#pragma once

#include <symtrace/tasks/encoders.h>

#include "runtime/tasks/encoders/labels.h"
#include "runtime/tasks/folder/text.h"

namespace symtrace::tasks {

class Entities {
 public:
  /// From `words` in a description, which an older folder lacks.
  Entities(const Setting& words, const Classes& classes, const Tokenizer& tokenizer);

  bool are_known() const { return marks_pieces_.has_value(); }
  /// Those of one window, with their places in bytes. `rows` has the probabilities of each token.
  std::vector<symtrace_label> find(std::string_view text, const Encoding& window,
                                   std::span<const float> rows, symtrace_grouping grouping) const;

 private:
  struct Word;

  bool continues_word(std::string_view text, Token id, Offsets place) const;
  std::vector<Word> words_of(std::string_view text, const Encoding& window,
                             std::span<const float> rows, symtrace_grouping grouping) const;

  const Classes& classes_;
  const Tokenizer& tokenizer_;
  /// Whether the tokenizer marks a piece that goes on from another, as WordPiece does with "##".
  std::optional<bool> marks_pieces_;
  std::optional<Token> unknown_;
};

/// Of the entities of several windows that overlap, it keeps the longest, and then the most
/// probable. `place` is the number of each one's window.
std::vector<symtrace_label> without_overlaps(std::vector<symtrace_label> entities);

}  // namespace symtrace::tasks
