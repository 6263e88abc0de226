#include "runtime/tasks/tokenizer/tokenizer.h"

#include "runtime/tasks/tokenizer/cutting.h"
#include "runtime/tasks/tokenizer/decoder.h"
#include "runtime/tasks/tokenizer/post_processor.h"

namespace symtrace::tasks {

using namespace tokenizing;

bool is_utf8(std::string_view bytes) {
  return valid_length(bytes) == bytes.size();
}

struct Tokenizer::Parts {
  explicit Parts(File file)
      : post_processor(file.root()["post_processor"]),
        decoder(read_decoder(file.root()["decoder"])),
        pipeline(file) {}

  Encoding encode(std::span<const std::string_view> texts, const EncodeOptions& options) const {
    Reading readings[2];
    bool is_cut = false;
    if (options.limit) {
      const size_t added =
          options.adds_special_tokens ? post_processor.added_count(texts.size() == 2) : 0;
      const size_t room = *options.limit - std::min(added, *options.limit);
      is_cut = read_within(pipeline, texts, room, options, readings);
    } else {
      for (size_t at = 0; at < texts.size(); ++at) {
        readings[at] = pipeline.read(texts[at], 0, texts[at].size(),
                                     {options.splits_special_tokens, options.has_offsets});
      }
    }
    Encoding encoding = post_processor.join(texts, readings, options);
    encoding.is_cut = is_cut;
    return encoding;
  }

  /// None for a token that the decoder is not to see.
  std::optional<std::string_view> shown(Token id, bool skips_special_tokens) const {
    return skips_special_tokens && pipeline.added().is_special(id) ? std::nullopt
                                                                   : pipeline.text_of(id);
  }

  PostProcessor post_processor;
  Decoder decoder;
  Pipeline pipeline;
};

Tokenizer::Tokenizer(std::string_view json) : parts_(std::make_unique<Parts>(File(json))) {}

Tokenizer::~Tokenizer() = default;

Encoding Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  return parts_->encode({&text, 1}, options);
}

Encoding Tokenizer::encode(std::string_view first, std::string_view second,
                           const EncodeOptions& options) const {
  return parts_->encode(std::array{first, second}, options);
}

std::string Tokenizer::decode(Tokens ids, bool skips_special_tokens) const {
  Decoding decoding(parts_->decoder);
  for (const Token id : ids) {
    if (const auto token = parts_->shown(id, skips_special_tokens)) {
      decoding.add(*token);
    }
  }
  decoding.finish();
  return std::move(decoding.text);
}

size_t Tokenizer::size() const {
  const Pipeline& pipeline = parts_->pipeline;
  return std::max(pipeline.model().vocabulary().end(), pipeline.added().vocabulary().end());
}

std::optional<Token> Tokenizer::id_of(std::string_view token) const {
  Token id = parts_->pipeline.added().vocabulary().find(token);
  id = id != kNoToken ? id : parts_->pipeline.model().vocabulary().find(token);
  return id != kNoToken ? std::optional(id) : std::nullopt;
}

std::string_view Tokenizer::token_of(Token id) const {
  return parts_->pipeline.text_of(id).value_or("");
}

bool Tokenizer::is_special(Token id) const {
  return parts_->pipeline.added().is_special(id);
}

std::string Tokenizer::bytes_of(Token id) const {
  Decoding decoding(parts_->decoder, /*keeps_bytes=*/true);
  if (const auto token = parts_->pipeline.text_of(id)) {
    decoding.follow("");
    decoding.add(*token);
    decoding.finish();
  }
  return std::move(decoding.text);
}

size_t Tokenizer::added_count(bool is_pair) const {
  return parts_->post_processor.added_count(is_pair);
}

struct TextStream::State {
  const Tokenizer::Parts& parts;
  bool skips_special_tokens;
  Decoding decoding{parts.decoder};
};

TextStream::TextStream(const Tokenizer& tokenizer, Tokens context, bool skips_special_tokens)
    : state_(new State{*tokenizer.parts_, skips_special_tokens}) {
  for (auto id = context.rbegin(); id != context.rend(); ++id) {
    if (const auto token = state_->parts.shown(*id, skips_special_tokens)) {
      state_->decoding.follow(*token);
      break;
    }
  }
}

TextStream::TextStream(TextStream&&) noexcept = default;
TextStream& TextStream::operator=(TextStream&&) noexcept = default;
TextStream::~TextStream() = default;

std::string TextStream::add(Token id) {
  if (const auto token = state_->parts.shown(id, state_->skips_special_tokens)) {
    state_->decoding.add(*token);
  }
  return std::exchange(state_->decoding.text, {});
}

std::string TextStream::finish() {
  state_->decoding.finish();
  return std::exchange(state_->decoding.text, {});
}

}  // namespace symtrace::tasks
