// A text on its way to tokens, and where each of its bytes came from.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/tasks/tokenizer/text/utf8.h"
#include "runtime/tasks/tokenizer/tokenizer.h"

namespace symtrace::tasks::tokenizing {

struct Piece {
  std::string_view text;
  /// For each byte, the character of the given text that it came from. Null if nobody asks.
  const Offsets* origins = nullptr;

  Piece slice(size_t start, size_t end) const {
    return {{text.data() + start, end - start}, origins != nullptr ? origins + start : nullptr};
  }
};

struct Buffer {
  std::string text;
  std::vector<Offsets> origins;
};

/// Writes a changed piece from left to right, while a cursor moves through the source.
class Rewriter {
 public:
  /// The source is not empty.
  Rewriter(Piece source, Buffer& buffer) : source_(source), buffer_(buffer) {
    buffer.text.clear();
    buffer.origins.clear();
  }

  bool has_origins() const { return source_.origins != nullptr; }
  /// To append to. `replaces` or `leads` must follow.
  std::string& text() { return buffer_.text; }

  /// What was appended stands for the next `count` characters, and has the origin of the first.
  /// If it stands for none, it has that of the one before them.
  void replaces(size_t count) {
    if (has_origins()) {
      trace(count);
    }
  }

  /// What was appended comes before the whole source.
  void leads() {
    if (has_origins()) {
      buffer_.origins.resize(buffer_.text.size(), source_.origins[0]);
    }
  }

  void put(std::string_view text, size_t replaced) {
    buffer_.text += text;
    replaces(replaced);
  }

  /// Each of its characters stands for one.
  void keep(std::string_view text) {
    if (!has_origins()) {
      buffer_.text += text;
      return;
    }
    for (size_t at = 0; at < text.size(); at += character_length(text[at])) {
      put(text.substr(at, character_length(text[at])), 1);
    }
  }

  Piece result() const { return {buffer_.text, has_origins() ? buffer_.origins.data() : nullptr}; }

 private:
  void trace(size_t count) {
    const size_t size = source_.text.size();
    Offsets origin{source_.origins[0].start, source_.origins[0].start};
    if (count > 0 || cursor_ > 0) {
      origin = source_.origins[count > 0 && cursor_ < size ? cursor_ : cursor_ - 1];
    }
    while (buffer_.origins.size() < buffer_.text.size()) {
      buffer_.origins.push_back(origin);
    }
    for (; count > 0 && cursor_ < size; --count) {
      cursor_ += character_length(source_.text[cursor_]);
    }
  }

  Piece source_;
  Buffer& buffer_;
  size_t cursor_ = 0;
};

inline Piece prefixed(std::string_view prefix, Piece piece, Buffer& buffer) {
  Rewriter writer(piece, buffer);
  writer.text() += prefix;
  writer.leads();
  writer.keep(piece.text);
  return writer.result();
}

/// As a byte-level vocabulary spells it.
inline Piece spelled(Piece piece, Buffer& buffer) {
  Rewriter writer(piece, buffer);
  for (size_t at = 0; at < piece.text.size();) {
    const size_t length =
        writer.has_origins() ? character_length(piece.text[at]) : piece.text.size();
    append_spelled_bytes(writer.text(), piece.text.substr(at, length));
    writer.replaces(1);
    at += length;
  }
  return writer.result();
}

}  // namespace symtrace::tasks::tokenizing
