#include "runtime/tasks/tokenizer/text/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace symtrace::tasks::tokenizing {
namespace {

/// Bytes that are printable in Latin-1 spell themselves. The others, in order, start at U+0100.
constexpr auto kSpellings = [] {
  std::array<char16_t, 256> spellings{};
  char16_t next = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool is_printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    spellings[byte] = is_printable ? byte : next++;
  }
  return spellings;
}();

constexpr auto kSpelledBytes = [] {
  std::array<int16_t, std::ranges::max(kSpellings) + 1> bytes{};
  bytes.fill(-1);
  for (int16_t byte = 0; byte < 256; ++byte) {
    bytes[kSpellings[byte]] = byte;
  }
  return bytes;
}();

}  // namespace

size_t count_characters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, is_continuation);
}

void append(std::string& text, char32_t code) {
  utf8proc_uint8_t bytes[4];
  const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes);
  for (utf8proc_ssize_t at = 0; at < length; ++at) {
    text += static_cast<char>(bytes[at]);
  }
}

// utf8proc_iterate tells neither an unfinished sequence from a broken one, nor the latter's length.
Sequence first_sequence(std::string_view bytes) {
  const auto first = static_cast<uint8_t>(bytes[0]);
  if (first < 0xC2 || first > 0xF4) {
    return {first < 0x80 ? Sequence::Whole : Sequence::Broken, 1};
  }
  // The second byte rules out long forms, surrogates, and all beyond U+10FFFF.
  uint8_t least = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
  uint8_t most = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
  const size_t length = character_length(bytes[0]);
  for (size_t at = 1; at < length; ++at, least = 0x80, most = 0xBF) {
    if (at == bytes.size()) {
      return {Sequence::Unfinished, at};
    }
    if (const auto byte = static_cast<uint8_t>(bytes[at]); byte < least || byte > most) {
      return {Sequence::Broken, at};
    }
  }
  return {Sequence::Whole, length};
}

size_t valid_length(std::string_view bytes) {
  size_t at = 0;
  while (at < bytes.size()) {
    if (is_ascii(bytes[at])) {
      at = ascii_end(bytes, at);
    } else if (const Sequence next = first_sequence(bytes.substr(at));
               next.kind == Sequence::Whole) {
      at += next.length;
    } else {
      break;
    }
  }
  return at;
}

void append_spelled_bytes(std::string& text, std::string_view bytes) {
  for (const char byte : bytes) {
    const char16_t code = kSpellings[static_cast<uint8_t>(byte)];
    if (code < 0x80) {
      text += byte;
    } else {
      text += static_cast<char>(0xC0 | code >> 6);
      text += static_cast<char>(0x80 | (code & 0x3F));
    }
  }
}

bool append_unspelled_bytes(std::string& bytes, std::string_view text) {
  const size_t before = bytes.size();
  for (size_t at = 0; at < text.size();) {
    const char32_t code = take(text, at);
    if (code >= kSpelledBytes.size() || kSpelledBytes[code] < 0) {
      bytes.resize(before);
      return false;
    }
    bytes += static_cast<char>(kSpelledBytes[code]);
  }
  return true;
}

}  // namespace symtrace::tasks::tokenizing
