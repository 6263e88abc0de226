/* A tokenizer.json by itself, with no model. Include <symtrace/tasks.h>. */
#ifndef SYMTRACE_TASKS_TOKENIZER_H_
#define SYMTRACE_TASKS_TOKENIZER_H_

#include <symtrace/tasks/pretrained.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using) */

typedef struct symtrace_tokenizer symtrace_tokenizer;
typedef struct symtrace_text_stream symtrace_text_stream;

/* Zero the struct, set `struct_size` to its size, then set the fields that you need. */
typedef struct symtrace_encoding_options {
  size_t struct_size;
  /* The most tokens, special ones included, or 0 for any number. A pair loses them from its longer
   * text first. What lies far beyond the limit is not read. */
  size_t max_tokens;
  /* Nonzero drops the start of a long text, not its end. */
  int32_t cuts_start;
  /* Nonzero adds none, such as [CLS]. */
  int32_t omits_special_tokens;
  /* Nonzero reads the name of a special token as plain text. */
  int32_t splits_special_tokens;
  int32_t has_offsets;
} symtrace_encoding_options;

typedef struct symtrace_encoding {
  size_t count;
  const int32_t* ids;
  const int32_t* types;
  /* 1 or 2 for a token of the first or the second text, and 0 for one that was added. */
  const uint8_t* segments;
  /* If they were asked for: the start and the end of each token, in bytes of its text. */
  const uint32_t* offsets;
  /* Whether tokens were left out to keep to the limit. */
  int32_t is_cut;
} symtrace_encoding;

/* NOLINTEND(modernize-use-using) */

/* From a file, or from its text. Its own truncation and padding do not apply. */
SYMTRACE_API symtrace_status symtrace_tokenizer_open(const char* path,
                                                     symtrace_tokenizer** tokenizer);
SYMTRACE_API symtrace_status symtrace_tokenizer_parse(symtrace_text json,
                                                      symtrace_tokenizer** tokenizer);
SYMTRACE_API void symtrace_tokenizer_free(symtrace_tokenizer* tokenizer);

/* `second` makes a pair. It may be NULL, and so may `options`. */
SYMTRACE_API symtrace_status symtrace_tokenizer_encode(const symtrace_tokenizer* tokenizer,
                                                       symtrace_text first,
                                                       const symtrace_text* second,
                                                       const symtrace_encoding_options* options,
                                                       symtrace_encoding** encoding);
SYMTRACE_API void symtrace_encoding_free(symtrace_encoding* encoding);

/* Bytes that form no character become U+FFFD, and an id without a token is passed over. The text
 * lasts until this thread's next call. */
SYMTRACE_API symtrace_status symtrace_tokenizer_decode(const symtrace_tokenizer* tokenizer,
                                                       const int32_t* ids, size_t count,
                                                       int32_t keeps_special_tokens,
                                                       symtrace_text* text);

/* Decodes tokens as they come, for one thread at a time. The pieces are UTF-8, and add up to the
 * text of all the tokens. Each lasts until the stream's next call. */
SYMTRACE_API symtrace_status symtrace_text_stream_create(const symtrace_tokenizer* tokenizer,
                                                         int32_t keeps_special_tokens,
                                                         symtrace_text_stream** stream);
SYMTRACE_API symtrace_status symtrace_text_stream_add(symtrace_text_stream* stream, int32_t id,
                                                      symtrace_text* piece);
/* Gives what was held back, and starts a new text. */
SYMTRACE_API symtrace_status symtrace_text_stream_finish(symtrace_text_stream* stream,
                                                         symtrace_text* piece);
SYMTRACE_API void symtrace_text_stream_free(symtrace_text_stream* stream);

#ifdef __cplusplus
}
#endif

#endif /* SYMTRACE_TASKS_TOKENIZER_H_ */
