// Splits a text into the words that the model encodes one by one.
#pragma once

#include <memory>

#include "runtime/tasks/tokenizer/pattern.h"
#include "runtime/tasks/tokenizer/text/piece.h"

namespace symtrace::tasks::tokenizing {

/// Where a pre-tokenizer's words go.
class Words {
 public:
  /// The word is not empty, and lasts only for the call.
  virtual void take(Piece word) = 0;
  virtual bool is_start_of_text(Piece piece) const = 0;

 protected:
  ~Words() = default;
};

class PreTokenizer {
 public:
  virtual ~PreTokenizer() = default;
  /// The piece is not empty.
  virtual void split(Piece piece, Buffer& buffer, Words& words) const = 0;
  virtual Reach reach() const { return Reach::Near; }
};

struct PreTokenizers {
  explicit PreTokenizers(const Part& part);

  std::vector<std::unique_ptr<PreTokenizer>> steps;
  /// Whether the words are still to be `spelled`, which those in the cache never need.
  bool spells_bytes = false;
  /// The last step that asks for the start of the text.
  std::optional<size_t> minds_start;
};

enum class Prepending : uint8_t { Always, First, Never };

/// Of a Metaspace.
Prepending prepending_of(const Part& part);

}  // namespace symtrace::tasks::tokenizing
