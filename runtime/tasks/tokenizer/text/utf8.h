// Steps through UTF-8. All but `first_sequence` and `valid_length` take it to be well formed.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace symtrace::tasks::tokenizing {

constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

inline bool is_ascii(char byte) {
  return static_cast<uint8_t>(byte) < 0x80;
}

inline bool is_continuation(char byte) {
  return (static_cast<uint8_t>(byte) & 0xC0) == 0x80;
}

inline size_t character_length(char first) {
  const auto byte = static_cast<uint8_t>(first);
  return byte < 0x80 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

/// Gives the character at `at`, and moves past it.
inline char32_t take(std::string_view text, size_t& at) {
  const char first = text[at++];
  if (is_ascii(first)) [[likely]] {
    return first;
  }
  const size_t length = character_length(first);
  char32_t code = first & (0x7F >> length);
  for (size_t count = 1; count < length; ++count) {
    code = code << 6 | (text[at++] & 0x3F);
  }
  return code;
}

inline char32_t character_at(std::string_view text, size_t at) {
  return take(text, at);
}

/// Where the character that ends at `at` starts.
inline size_t previous(std::string_view text, size_t at) {
  do {
    --at;
  } while (at > 0 && is_continuation(text[at]));
  return at;
}

/// Where the ASCII from `at` on ends.
inline size_t ascii_end(std::string_view text, size_t at = 0) {
  for (uint64_t eight = 0; at + sizeof eight <= text.size(); at += sizeof eight) {
    std::memcpy(&eight, text.data() + at, sizeof eight);
    if ((eight & 0x8080808080808080) != 0) {
      break;
    }
  }
  while (at < text.size() && is_ascii(text[at])) {
    ++at;
  }
  return at;
}

size_t count_characters(std::string_view text);
void append(std::string& text, char32_t code);

struct Sequence {
  enum Kind : uint8_t { Whole, Unfinished, Broken };
  Kind kind;
  /// Of a broken one: the bytes that one U+FFFD stands for.
  size_t length;
};

/// `bytes` is not empty.
Sequence first_sequence(std::string_view bytes);
/// How many bytes from the start are UTF-8.
size_t valid_length(std::string_view bytes);

/// A byte-level vocabulary spells each byte as a printable character.
void append_spelled_bytes(std::string& text, std::string_view bytes);
/// The reverse. It appends nothing, and gives false, if a character stands for no byte.
bool append_unspelled_bytes(std::string& bytes, std::string_view text);

}  // namespace symtrace::tasks::tokenizing
