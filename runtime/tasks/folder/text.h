// A folder's tokenizer, with the settings of `text` in its description.
#pragma once

#include <optional>

#include "runtime/tasks/folder/folder.h"
#include "runtime/tasks/tokenizer/tokenizer.h"

namespace symtrace::tasks {

struct TextSettings {
  explicit TextSettings(const Setting& text);

  /// The most tokens that an encoder reads.
  std::optional<size_t> limit;
  Token pad_id;
  bool has_token_types;
  /// False for a model that hears padding in spite of the mask.
  bool pads;
  Side cut_side;
  bool splits_special_tokens;
  bool cleans_up_spaces;
  /// transformers' own list, which a folder of version 1 lacks.
  std::optional<std::vector<Token>> special_ids;
};

class Text {
 public:
  explicit Text(const Folder& folder);

  const TextSettings& settings() const { return settings_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }

  /// As the model's own tokenizer reads a text, with special tokens and no limit.
  EncodeOptions options() const;
  /// Of one text, or of a pair. A refusal names it as the input `number`.
  Encoding encode(size_t number, std::string_view first, std::optional<std::string_view> second,
                  const EncodeOptions& options) const;
  /// The same, but it refuses a text that is past the limit of `options`, and cuts none.
  Encoding encode_whole(size_t number, std::string_view first,
                        std::optional<std::string_view> second, EncodeOptions options) const;
  /// As transformers decodes, which may take out the spaces before punctuation.
  std::string decode(Tokens ids, bool skips_special_tokens) const;

  bool is_special(Token id) const;

 private:
  TextSettings settings_;
  Tokenizer tokenizer_;
};

/// What transformers does for clean_up_tokenization_spaces.
std::string without_stray_spaces(std::string text);

}  // namespace symtrace::tasks
