/* Opens an exported folder. Include <symtrace/tasks.h>. */
#ifndef SYMTRACE_TASKS_PRETRAINED_H_
#define SYMTRACE_TASKS_PRETRAINED_H_

#include <symtrace/symtrace.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using) */

typedef struct symtrace_pretrained symtrace_pretrained;
typedef struct symtrace_canceller symtrace_canceller;

/* An option that is 0 has the model's own setting. This value sets it to zero. */
#define SYMTRACE_ZERO INT32_MIN

typedef enum symtrace_switch {
  SYMTRACE_DEFAULT = 0,
  SYMTRACE_YES = 1,
  SYMTRACE_NO = 2,
  SYMTRACE_NEVER = 3 /* only for early_stopping */
} symtrace_switch;

/* UTF-8, which may hold zero bytes. One that the library gives also ends in a zero byte. */
typedef struct symtrace_text {
  const char* data;
  size_t size;
} symtrace_text;

/* An upright image of any size, as a decoder of JPEG or PNG gives it: the rows from the top, and
 * for each pixel a byte of red, green and blue. The engine resizes, crops and normalises it. */
typedef struct symtrace_image {
  const uint8_t* pixels;
  int32_t width;
  int32_t height;
  /* From the start of one row to that of the next. 0 means 3 * width. */
  size_t row_bytes;
} symtrace_image;

/* One channel, from -1 to 1. */
typedef struct symtrace_recording {
  const float* samples;
  size_t count;
  /* In hertz. The engine does not resample, and refuses any rate but the model's. */
  int32_t rate;
} symtrace_recording;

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

/* What these give lives as long as the model. */
/* Such as "embedding" or "text-classification". */
SYMTRACE_API const char* symtrace_pretrained_task(const symtrace_pretrained* model);
/* What the task does: "encode", "rank", "classify", "generate", "answer", "depth" or "segment". A
 * model for "image-text" says "encode", and classifies too. */
SYMTRACE_API const char* symtrace_pretrained_method(const symtrace_pretrained* model);
/* The text of symtrace.json, which schemas/folder.schema.json describes. */
SYMTRACE_API const char* symtrace_pretrained_description(const symtrace_pretrained* model);
/* For the functions of symtrace.h, such as symtrace_model_manifest. Do not free it. */
SYMTRACE_API const symtrace_model* symtrace_pretrained_library(const symtrace_pretrained* model);

/* The description of a folder that this runtime can open, without loading its library. It lasts
 * until this thread's next call. */
SYMTRACE_API symtrace_status symtrace_describe_folder(const char* folder, const char** description);

/* Stops the calls that have it in their options. It must outlive them. */
SYMTRACE_API symtrace_status symtrace_canceller_create(symtrace_canceller** canceller);
/* Makes those in progress end soon with SYMTRACE_CANCELLED, and all later ones at once. Any thread
 * may do this, or a signal handler. */
SYMTRACE_API void symtrace_canceller_cancel(symtrace_canceller* canceller);
SYMTRACE_API void symtrace_canceller_free(symtrace_canceller* canceller);

#ifdef __cplusplus
}
#endif

#endif /* SYMTRACE_TASKS_PRETRAINED_H_ */
