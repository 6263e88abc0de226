// A libFuzzer target for the tokenizer. Its input is a tokenizer.json, a zero byte, and a text.
//
// A refusal is a pass. A crash, a hang, a sanitizer's report or a broken promise is a finding.
#include "runtime/tasks/tokenizer/tokenizer.h"

#include <algorithm>
#include <cstdlib>
#include <symtrace/symtrace.hpp>

namespace symtrace::tasks {
namespace {

void require(bool holds) {
  if (!holds) {
    std::abort();
  }
}

void decode(const Tokenizer& tokenizer, Tokens ids) {
  TextStream stream(tokenizer);
  TextStream later(tokenizer, ids.first(ids.size() / 2));
  std::string text;
  for (const Token id : ids) {
    const std::string piece = stream.add(id);
    require(is_utf8(piece) && is_utf8(later.add(id)));
    text += piece;
    tokenizer.bytes_of(id);
  }
  require(text + stream.finish() == tokenizer.decode(ids) && is_utf8(later.finish()));
}

void encode(const Tokenizer& tokenizer, std::string_view text) {
  const std::vector<Token> ids = tokenizer.encode(text, {.adds_special_tokens = false}).ids;
  const Encoding placed =
      tokenizer.encode(text, {.adds_special_tokens = false, .has_offsets = true});
  require(placed.ids == ids && placed.offsets.size() == ids.size());
  require(std::ranges::all_of(placed.offsets, [&](Offsets each) {
    return each.start <= each.end && each.end <= text.size();
  }));
  decode(tokenizer, ids);
}

void run(std::string_view input) {
  const size_t end = std::min(input.find('\0'), input.size());
  const std::string_view text = input.substr(std::min(end + 1, input.size()));
  const Tokenizer tokenizer(input.substr(0, end));
  const std::vector<Token> any(text.begin(), text.end());
  decode(tokenizer, any);
  for (const Side side : {Side::Left, Side::Right}) {
    tokenizer.encode(text, text.substr(text.size() / 2 * (text.size() % 2)),
                     {.has_offsets = true, .limit = text.size() % 9, .cut_side = side});
  }
  encode(tokenizer, text);
}

}  // namespace
}  // namespace symtrace::tasks

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    symtrace::tasks::run({reinterpret_cast<const char*>(data), size});
  } catch (const symtrace::RuntimeError&) {
    return 0;
  }
  return 0;
}
