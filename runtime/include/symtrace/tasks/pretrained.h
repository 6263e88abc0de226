/* Opens an exported folder. Include <symtrace/tasks.h>. */
#ifndef SYMTRACE_TASKS_PRETRAINED_H_
#define SYMTRACE_TASKS_PRETRAINED_H_

#include <symtrace/symtrace.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using) */

typedef struct symtrace_pretrained symtrace_pretrained;

/* UTF-8, which may hold zero bytes. One that the library gives also ends in a zero byte. */
typedef struct symtrace_text {
  const char* data;
  size_t size;
} symtrace_text;

/* Zero the struct, set `struct_size` to its size, then set the fields that you need. */
typedef struct symtrace_pretrained_options {
  size_t struct_size;
  /* As in symtrace_context_options and symtrace_load_options. */
  int32_t threads;
  int32_t skips_check;
  /* The most memory for a decoder's keys and values. 0 is the default. */
  int64_t cache_bytes;
  /* If set, the path that stands for the folder's model.so, and the text for its symtrace.json. */
  const char* library;
  const char* description;
} symtrace_pretrained_options;

/* NOLINTEND(modernize-use-using) */

/* `options` may be NULL. */
SYMTRACE_API symtrace_status symtrace_pretrained_open(const char* folder,
                                                      const symtrace_pretrained_options* options,
                                                      symtrace_pretrained** model);
SYMTRACE_API void symtrace_pretrained_free(symtrace_pretrained* model);

#ifdef __cplusplus
}
#endif

#endif /* SYMTRACE_TASKS_PRETRAINED_H_ */
