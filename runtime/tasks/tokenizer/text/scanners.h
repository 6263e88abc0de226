// The regular expressions that most tokenizers have, written out: Oniguruma takes longer to find a
// word than all else takes to encode it.
#pragma once

#include <string_view>

namespace symtrace::tasks::tokenizing {

struct Match {
  size_t start = 0;
  size_t end = 0;
};

/// The first match from `at` on, which is before the text's end. An empty one means none.
using Scanner = Match (*)(std::string_view text, size_t at);

/// That of the pre-tokenizer ByteLevel.
constexpr std::string_view kGpt2Expression =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// Null if it has none.
Scanner scanner_of(std::string_view expression);

}  // namespace symtrace::tasks::tokenizing
