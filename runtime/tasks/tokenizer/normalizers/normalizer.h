// Changes a text before it is split into words.
#pragma once

#include <array>
#include <memory>

#include "runtime/tasks/tokenizer/pattern.h"
#include "runtime/tasks/tokenizer/text/piece.h"

namespace symtrace::tasks::tokenizing {

class Normalizer {
 public:
  virtual ~Normalizer() = default;
  /// The piece is not empty. The result is a slice of it, or else all of `buffer`. It may stop
  /// short once it has more than `most` bytes.
  virtual Piece apply(Piece piece, Buffer& buffer, size_t most) const = 0;
  virtual Reach reach() const { return Reach::Near; }
};

/// NFC, NFD, NFKC or NFKD.
std::unique_ptr<Normalizer> normal_form(bool composes, bool is_compatible);
/// SentencePiece's table of replacements.
std::unique_ptr<Normalizer> precompiled(const Part& part);

class Normalizers {
 public:
  explicit Normalizers(const Part& part);

  /// The result lasts until the buffers are used again.
  Piece apply(Piece piece, std::array<Buffer, 2>& buffers) const;
  bool empty() const { return steps_.empty(); }
  Reach reach() const;

 private:
  void add(const Part& part);
  void add_bert(const Part& part);

  std::vector<std::unique_ptr<Normalizer>> steps_;
};

}  // namespace symtrace::tasks::tokenizing
