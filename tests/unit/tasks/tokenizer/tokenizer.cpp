// What Python cannot reach. test_tokenizer.py holds the rest to the tokenizers package.
#include "runtime/tasks/tokenizer/tokenizer.h"

#include <sys/mman.h>

#include <symtrace/symtrace.hpp>

#include "tests/unit/catch.h"

namespace symtrace::tasks {
namespace {

using Ids = std::vector<Token>;
using Pieces = std::vector<std::string>;

constexpr std::string_view kLikeLlama = R"({
  "added_tokens": [{"content": "<s>", "special": true, "normalized": false, "single_word": false,
                    "lstrip": false, "rstrip": false}],
  "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "split": false},
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
    {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
  "model": {"type": "BPE", "byte_fallback": true, "merges": [["▁", "a"]],
            "vocab": {"<s>": 0, "▁": 1, "a": 2, "▁a": 3, "<0xC3>": 4, "<0xA9>": 5, "b": 7}}})";

constexpr std::string_view kLikeGpt = R"({
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
  "decoder": {"type": "ByteLevel"},
  "model": {"type": "BPE", "merges": [["Ġ", "a"]],
            "vocab": {"Ġ": 0, "a": 1, "Ġa": 2, "aÃ": 3, "©": 4, "b": 5}}})";

constexpr std::string_view kLikeBert = R"({
  "pre_tokenizer": {"type": "BertPreTokenizer"},
  "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
  "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 4], "sep": ["[SEP]", 5]},
  "model": {"type": "WordPiece", "unk_token": "?", "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100, "vocab": {"?": 0, "a": 1, "##é": 2, "b": 3}}})";

Pieces pieces_of(const Tokenizer& tokenizer, const Ids& context, const Ids& ids) {
  TextStream stream(tokenizer, context);
  Pieces pieces;
  for (const Token id : ids) {
    pieces.push_back(stream.add(id));
  }
  pieces.push_back(stream.finish());
  return pieces;
}

TEST_CASE("A tokenizer names its tokens") {
  const Tokenizer tokenizer(kLikeLlama);
  CHECK(tokenizer.size() == 8);
  CHECK(tokenizer.id_of("▁a") == 3);
  CHECK(!tokenizer.id_of("c"));
  CHECK(tokenizer.token_of(3) == "▁a");
  CHECK((tokenizer.is_special(0) && !tokenizer.is_special(1)));
  for (const Token none : {-1, 6, 8}) {
    CHECK(tokenizer.token_of(none).empty());
    CHECK(tokenizer.bytes_of(none).empty());
    CHECK(!tokenizer.is_special(none));
  }
}

TEST_CASE("A token's bytes are those that it adds to the middle of a text") {
  const Tokenizer llama(kLikeLlama);
  CHECK(llama.bytes_of(0) == "<s>");
  CHECK(llama.bytes_of(3) == " a");
  CHECK(llama.bytes_of(4) == "\xC3");
  const Tokenizer gpt(kLikeGpt);
  CHECK(gpt.bytes_of(2) == " a");
  CHECK(gpt.bytes_of(3) == "a\xC3");
  CHECK(gpt.bytes_of(4) == "\xA9");
  const Tokenizer bert(kLikeBert);
  CHECK(bert.bytes_of(1) == " a");
  CHECK(bert.bytes_of(2) == "é");
}

TEST_CASE("A stream reads on from its context") {
  const Tokenizer llama(kLikeLlama);
  CHECK(pieces_of(llama, {}, {3, 3}) == Pieces{"a", " a", ""});
  CHECK(pieces_of(llama, {0}, {3}) == Pieces{"a", ""});
  CHECK(pieces_of(llama, {2, 0}, {3}) == Pieces{" a", ""});
  CHECK(pieces_of(llama, {4, 5}, {4, 5, 3}) == Pieces{"", "", "é a", ""});
  const Tokenizer bert(kLikeBert);
  CHECK(pieces_of(bert, {1}, {2, 3}) == Pieces{"é", " b", ""});
}

TEST_CASE("A stream holds back only the start of a character") {
  const Tokenizer gpt(kLikeGpt);
  CHECK(pieces_of(gpt, {}, {3, 4, 4, 3}) == Pieces{"a", "é", "\uFFFD", "a", "\uFFFD"});
}

TEST_CASE("Offsets count bytes, in the text that a token is from") {
  const Encoding pair = Tokenizer(kLikeBert).encode("aé a", " b", {.has_offsets = true});
  CHECK(pair.ids == Ids{4, 1, 2, 1, 5, 3, 5});
  using enum Segment;
  CHECK(pair.segments == std::vector{None, First, First, First, None, Second, None});
  std::vector<uint32_t> edges;
  for (const auto [start, end] : pair.offsets) {
    edges.insert(edges.end(), {start, end});
  }
  CHECK(edges == std::vector<uint32_t>{0, 0, 0, 1, 1, 3, 4, 5, 0, 0, 1, 2, 0, 0});
}

TEST_CASE("Text that is not UTF-8 is refused") {
  const Tokenizer bert(kLikeBert);
  for (const std::string bad : {"\x80", "\xC3", "\xC0\xAF", "\xE0\x9F\xBF", "\xED\xA0\x80",
                                "\xF4\x90\x80\x80", "\xF0\x9F\x91 ", "\xFF"}) {
    CHECK(!is_utf8(bad));
    CHECK_THROWS_WITH(bert.encode("aé a b a b " + bad), "a text is not UTF-8 at byte 12");
    CHECK_THROWS_AS(bert.encode(bad, {.limit = 9, .cut_side = Side::Left}), InputError);
  }
  CHECK(is_utf8("\xED\x9F\xBF\xF4\x8F\xBF\xBF"));
}

TEST_CASE("Only the end that is kept of a huge text is read") {
  constexpr size_t kSize = size_t{3} << 30;
  constexpr size_t kReadable = 1 << 16;
  const Side side = GENERATE(Side::Left, Side::Right);
  const Tokenizer tokenizer(GENERATE(kLikeLlama, kLikeGpt, kLikeBert));
  void* const memory = mmap(nullptr, kSize, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(memory != MAP_FAILED);
  char* const end = static_cast<char*>(memory) + (side == Side::Left ? kSize - kReadable : 0);
  REQUIRE(mprotect(end, kReadable, PROT_READ | PROT_WRITE) == 0);
  for (size_t at = 0; at < kReadable; ++at) {
    end[at] = "a b a"[at % 5];
  }
  const EncodeOptions options{.adds_special_tokens = false, .limit = 100, .cut_side = side};
  const Encoding found = tokenizer.encode({static_cast<char*>(memory), kSize}, options);
  const Ids whole = tokenizer.encode({end, kReadable}, {.adds_special_tokens = false}).ids;
  const auto first = side == Side::Left ? whole.end() - 100 : whole.begin();
  CHECK(found.ids == Ids(first, first + 100));
  CHECK(found.is_cut);
  munmap(memory, kSize);
}

}  // namespace
}  // namespace symtrace::tasks
