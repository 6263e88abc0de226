#include "runtime/tasks/tokenizer/tokenizer.h"

#include <symtrace/tasks/tokenizer.h>

#include "runtime/tasks/api/handle.h"
#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/folder/description.h"

using namespace symtrace::tasks;

struct symtrace_tokenizer {
  /// Streams share it, and so may outlive the handle.
  std::shared_ptr<const Tokenizer> tokenizer;
};

struct symtrace_text_stream {
  std::shared_ptr<const Tokenizer> tokenizer;
  bool skips_special_tokens;
  TextStream stream{*tokenizer, {}, skips_special_tokens};
  std::string piece;
};

namespace {

struct OwnedEncoding : symtrace_encoding {
  explicit OwnedEncoding(Encoding found) : symtrace_encoding{}, owner(std::move(found)) {
    static_assert(sizeof(Offsets) == 2 * sizeof *offsets && sizeof(Segment) == sizeof *segments);
    count = owner.ids.size();
    ids = owner.ids.data();
    types = owner.types.data();
    segments = reinterpret_cast<const uint8_t*>(owner.segments.data());
    offsets = reinterpret_cast<const uint32_t*>(owner.offsets.data());
    is_cut = owner.is_cut;
  }

  Encoding owner;
};

const Tokenizer& tokenizer_of(const symtrace_tokenizer* handle) {
  return *required(handle, "the tokenizer").tokenizer;
}

void parse(std::string_view json, symtrace_tokenizer** tokenizer) {
  symtrace_tokenizer*& result = required(tokenizer, "the place for the tokenizer");
  result = new symtrace_tokenizer{std::make_shared<Tokenizer>(json)};
}

symtrace_text text_of(const std::string& text) {
  return {text.c_str(), text.size()};
}

}  // namespace

symtrace_status symtrace_tokenizer_open(const char* path, symtrace_tokenizer** tokenizer) {
  return guarded([&] { parse(read_file(&required(path, "the path")), tokenizer); });
}

symtrace_status symtrace_tokenizer_parse(symtrace_text json, symtrace_tokenizer** tokenizer) {
  return guarded([&] { parse(view_of(json), tokenizer); });
}

void symtrace_tokenizer_free(symtrace_tokenizer* tokenizer) {
  delete tokenizer;
}

symtrace_status symtrace_tokenizer_encode(const symtrace_tokenizer* tokenizer, symtrace_text first,
                                          const symtrace_text* second,
                                          const symtrace_encoding_options* options,
                                          symtrace_encoding** encoding) {
  return guarded([&] {
    const Tokenizer& own = tokenizer_of(tokenizer);
    symtrace_encoding*& result = required(encoding, "the place for the encoding");
    const auto given = options_from(options, "symtrace_encoding_options");
    EncodeOptions chosen{given.omits_special_tokens == 0, given.splits_special_tokens != 0,
                         given.has_offsets != 0};
    if (given.max_tokens > 0) {
      const size_t added = chosen.adds_special_tokens ? own.added_count(second != nullptr) : 0;
      if (given.max_tokens < added) {
        refuse("the limit is {}, but the special tokens alone are {}", given.max_tokens, added);
      }
      chosen.limit = given.max_tokens;
      chosen.cut_side = given.cuts_start != 0 ? Side::Left : Side::Right;
    }
    result =
        new OwnedEncoding(second != nullptr ? own.encode(view_of(first), view_of(*second), chosen)
                                            : own.encode(view_of(first), chosen));
  });
}

void symtrace_encoding_free(symtrace_encoding* encoding) {
  delete static_cast<OwnedEncoding*>(encoding);
}

symtrace_status symtrace_tokenizer_decode(const symtrace_tokenizer* tokenizer, const int32_t* ids,
                                          size_t count, int32_t keeps_special_tokens,
                                          symtrace_text* text) {
  return guarded([&] {
    thread_local std::string last;
    last =
        tokenizer_of(tokenizer).decode(span_of(ids, count, "the ids"), keeps_special_tokens == 0);
    required(text, "the place for the text") = text_of(last);
  });
}

symtrace_status symtrace_text_stream_create(const symtrace_tokenizer* tokenizer,
                                            int32_t keeps_special_tokens,
                                            symtrace_text_stream** stream) {
  return guarded([&] {
    symtrace_text_stream*& result = required(stream, "the place for the stream");
    const symtrace_tokenizer& handle = required(tokenizer, "the tokenizer");
    result = new symtrace_text_stream{handle.tokenizer, keeps_special_tokens == 0};
  });
}

symtrace_status symtrace_text_stream_add(symtrace_text_stream* stream, int32_t id,
                                         symtrace_text* piece) {
  return guarded([&] {
    symtrace_text& result = required(piece, "the place for the piece");
    symtrace_text_stream& own = required(stream, "the stream");
    result = text_of(own.piece = own.stream.add(id));
  });
}

symtrace_status symtrace_text_stream_finish(symtrace_text_stream* stream, symtrace_text* piece) {
  return guarded([&] {
    symtrace_text& result = required(piece, "the place for the piece");
    symtrace_text_stream& own = required(stream, "the stream");
    result = text_of(own.piece = own.stream.finish());
    own.stream = TextStream(*own.tokenizer, {}, own.skips_special_tokens);
  });
}

void symtrace_text_stream_free(symtrace_text_stream* stream) {
  delete stream;
}
