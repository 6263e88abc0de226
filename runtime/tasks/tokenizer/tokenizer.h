// Between text and tokens, as a tokenizer.json says.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/tasks/base/token.h"

namespace symtrace::tasks {

bool is_utf8(std::string_view bytes);

/// In bytes of the text as it was given.
struct Offsets {
  uint32_t start = 0;
  uint32_t end = 0;
};

/// Which text a token is from, or None for one that the post-processor added.
enum class Segment : uint8_t { None, First, Second };

struct Encoding {
  std::vector<Token> ids;
  std::vector<int32_t> types;
  std::vector<Segment> segments;
  /// Empty unless they were asked for.
  std::vector<Offsets> offsets;
  /// Whether tokens were left out to keep to the limit.
  bool is_cut = false;
};

enum class Side : uint8_t { Left, Right };

struct EncodeOptions {
  bool adds_special_tokens = true;
  /// Whether the text of a special token counts as plain text.
  bool splits_special_tokens = false;
  bool has_offsets = false;
  /// The most tokens, special ones included. A pair loses them from its longer text first. What
  /// lies far beyond the limit is not read.
  std::optional<size_t> limit;
  /// Whether a pair loses tokens from its first text, for as long as that has any.
  bool spares_second = false;
  Side cut_side = Side::Right;
};

/// Any number of threads may use one. The file's own truncation and padding do not apply.
class Tokenizer {
 public:
  /// Fails with SYMTRACE_INVALID_MODEL, and names the part that is damaged or unsupported.
  explicit Tokenizer(std::string_view json);
  ~Tokenizer();

  /// Refuses text that is not UTF-8.
  Encoding encode(std::string_view text, const EncodeOptions& options = {}) const;
  Encoding encode(std::string_view first, std::string_view second,
                  const EncodeOptions& options) const;
  /// Bytes that form no character become U+FFFD. An id without a token is passed over.
  std::string decode(Tokens ids, bool skips_special_tokens = true) const;

  /// One more than the greatest id.
  size_t size() const;
  std::optional<Token> id_of(std::string_view token) const;
  /// As the vocabulary spells it, or empty.
  std::string_view token_of(Token id) const;
  bool is_special(Token id) const;
  /// What it adds to the middle of a text, even if it is special. It may be part of a character.
  std::string bytes_of(Token id) const;
  /// How many special tokens `encode` adds.
  size_t added_count(bool is_pair) const;

 private:
  friend class TextStream;
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

/// Decodes tokens as they come. The pieces are UTF-8, and add up to the text of all the tokens:
/// what a later token could still change is held back.
class TextStream {
 public:
  /// The text is as it reads after the tokens `context`. The tokenizer must outlive the stream.
  explicit TextStream(const Tokenizer& tokenizer, Tokens context = {},
                      bool skips_special_tokens = true);
  TextStream(TextStream&&) noexcept;
  TextStream& operator=(TextStream&&) noexcept;
  ~TextStream();

  std::string add(Token id);
  /// What was held back. No token may follow.
  std::string finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace symtrace::tasks
