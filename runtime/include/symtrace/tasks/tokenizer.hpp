// A tokenizer with no model. Include <symtrace/tasks.hpp>.
#pragma once

#include <filesystem>
#include <symtrace/tasks/common.hpp>

namespace symtrace {
inline namespace v2 {

struct EncodingOptions {
  /// Special ones included. 0 is any number.
  size_t max_tokens = 0;
  bool cuts_start = false;
  bool omits_special_tokens = false;
  /// Reads the name of a special token as plain text.
  bool splits_special_tokens = false;
  bool has_offsets = false;
};

struct Encoding {
  std::vector<Token> ids;
  std::vector<int32_t> types;
  /// 1 or 2 for a token of the first or the second text, and 0 for one that was added.
  std::vector<uint8_t> segments;
  /// The start and the end of each token, in bytes of its text.
  std::vector<std::pair<uint32_t, uint32_t>> offsets;
  bool is_cut = false;
};

/// A tokenizer.json by itself. Copies share it, and any number of threads may call it.
class Tokenizer {
 public:
  explicit Tokenizer(const std::filesystem::path& file)
      : Tokenizer(symtrace_tokenizer_open, detail::c_string(file.native(), "file")) {}
  static Tokenizer parse(std::string_view json) {
    return Tokenizer(symtrace_tokenizer_parse, detail::text_of(json));
  }

  Encoding encode(std::string_view text, const EncodingOptions& options = {}) const {
    return encoding_of(text, nullptr, options);
  }
  Encoding encode_pair(std::string_view first, std::string_view second,
                       const EncodingOptions& options = {}) const {
    const symtrace_text other = detail::text_of(second);
    return encoding_of(first, &other, options);
  }

  std::string decode(const Inputs<Token>& tokens, bool special_tokens = false) const {
    const auto& ids = tokens.items();
    symtrace_text text{};
    detail::check(
        symtrace_tokenizer_decode(handle(), ids.data(), ids.size(), special_tokens, &text));
    return detail::string_of(text);
  }

  const symtrace_tokenizer* handle() const { return handle_.get(); }

 private:
  template <class Function, class Source>
  Tokenizer(Function function, Source source) {
    symtrace_tokenizer* opened = nullptr;
    detail::check(function(source, &opened));
    handle_.reset(opened, symtrace_tokenizer_free);
  }

  Encoding encoding_of(std::string_view first, const symtrace_text* second,
                       const EncodingOptions& given) const {
    const symtrace_encoding_options options{sizeof options,
                                            given.max_tokens,
                                            given.cuts_start,
                                            given.omits_special_tokens,
                                            given.splits_special_tokens,
                                            given.has_offsets};
    symtrace_encoding* made = nullptr;
    detail::check(
        symtrace_tokenizer_encode(handle(), detail::text_of(first), second, &options, &made));
    const detail::Owned<symtrace_encoding> owned(made, symtrace_encoding_free);
    Encoding encoding{{made->ids, made->ids + made->count},
                      {made->types, made->types + made->count},
                      {made->segments, made->segments + made->count},
                      {},
                      made->is_cut != 0};
    for (size_t index = 0; given.has_offsets && index < made->count; ++index) {
      encoding.offsets.emplace_back(made->offsets[2 * index], made->offsets[2 * index + 1]);
    }
    return encoding;
  }

  std::shared_ptr<symtrace_tokenizer> handle_;
};

/// Decodes tokens as they come. The pieces are whole characters, and add up to the text.
class TextStream {
 public:
  explicit TextStream(Tokenizer tokenizer, bool special_tokens = false)
      : tokenizer_(std::move(tokenizer)) {
    symtrace_text_stream* made = nullptr;
    detail::check(symtrace_text_stream_create(tokenizer_.handle(), special_tokens, &made));
    handle_.reset(made);
  }

  std::string add(Token token) {
    symtrace_text piece{};
    detail::check(symtrace_text_stream_add(handle_.get(), token, &piece));
    return detail::string_of(piece);
  }

  /// Gives what was held back, and starts a new text.
  std::string finish() {
    symtrace_text piece{};
    detail::check(symtrace_text_stream_finish(handle_.get(), &piece));
    return detail::string_of(piece);
  }

 private:
  Tokenizer tokenizer_;
  detail::Owned<symtrace_text_stream> handle_{nullptr, symtrace_text_stream_free};
};

}  // namespace v2
}  // namespace symtrace
