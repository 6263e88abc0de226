/* Uses the tasks that read an input once, as a C program does. Its arguments are folders, and it
 * prints a line for each, of what the folder's task gives. It exits with 1 if a bad call passes. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <symtrace/tasks.h>

#define EXPECT(call, status, words) expect(call, status, words, __LINE__)
#define SUCCEED(call) EXPECT(call, SYMTRACE_OK, "")
#define TEXT(literal) \
  { literal, sizeof literal - 1 }

enum { kWidth = 70, kHeight = 45, kRowBytes = 3 * kWidth + 5, kSamples = 3000, kMany = 50000 };

static const symtrace_text kTexts[] = {TEXT("é 東京 [MASK] 🙂"), TEXT("the [MASK] radio")};

static void expect(symtrace_status found, symtrace_status wanted, const char* words, int line) {
  if (found != wanted || strstr(symtrace_last_error(), words) == NULL) {
    fprintf(stderr, "line %d: status %d: %s\n", line, found, symtrace_last_error());
    exit(1);
  }
}

static symtrace_status give_up(void* user, size_t done) {
  *(size_t*)user = done;
  return SYMTRACE_SYSTEM_ERROR;
}

static void* cancel(void* canceller) {
  symtrace_canceller_cancel(canceller);
  return NULL;
}

static symtrace_status cancel_from_another_thread(void* canceller, size_t done) {
  pthread_t thread;
  (void)done;
  return pthread_create(&thread, NULL, cancel, canceller) || pthread_join(thread, NULL)
             ? SYMTRACE_SYSTEM_ERROR
             : SYMTRACE_OK;
}

static void stop_calls(const symtrace_pretrained* model) {
  static symtrace_text many[kMany];
  size_t done = 0;
  symtrace_results* made = NULL;
  symtrace_task_options options = {sizeof options, .batch_size = 3, .on_progress = give_up};
  options.user = &done;
  EXPECT(symtrace_encode_texts(model, many, 9, &options, &made), SYMTRACE_SYSTEM_ERROR, "after 3");
  SUCCEED(symtrace_canceller_create(&options.canceller));
  options.on_progress = cancel_from_another_thread;
  options.user = options.canceller;
  EXPECT(symtrace_encode_texts(model, many, 9, &options, &made), SYMTRACE_CANCELLED, "cancelled");
  symtrace_canceller_free(options.canceller);
  options = (symtrace_task_options){sizeof options, .timeout = 1e-4};
  EXPECT(symtrace_encode_texts(model, many, kMany, &options, &made), SYMTRACE_TIMED_OUT, "timeout");
}

static void refuse_bad_calls(const symtrace_pretrained* model) {
  const symtrace_status argument = SYMTRACE_INVALID_ARGUMENT;
  const symtrace_status input = SYMTRACE_INVALID_INPUT;
  const symtrace_text broken[] = {TEXT("fine"), TEXT("caf\xe9"), {NULL, 1}};
  symtrace_results* made = NULL;
  symtrace_task_options options[2] = {{0}};
  EXPECT(symtrace_encode_texts(NULL, kTexts, 1, NULL, &made), argument, "the model is null");
  EXPECT(symtrace_encode_texts(model, NULL, 1, NULL, &made), argument, "texts is null");
  EXPECT(symtrace_encode_texts(model, kTexts, 1, NULL, NULL), argument, "results is null");
  EXPECT(symtrace_encode_texts(model, broken, 2, NULL, &made), input, "input 1: ");
  EXPECT(symtrace_encode_texts(model, broken, 3, NULL, &made), argument, "text is null");
  EXPECT(symtrace_rank(model, kTexts[0], kTexts, 1, NULL, &made), argument,
         "a model for embedding has no symtrace_rank; it has symtrace_encode_texts");
  EXPECT(symtrace_encode_texts(model, kTexts, 1, options, &made), argument, "set struct_size");
  options[0].struct_size = sizeof options;
  options[1].batch_size = 1;
  EXPECT(symtrace_encode_texts(model, kTexts, 1, options, &made), argument, "upgrade symtrace");
  options[0] = (symtrace_task_options){sizeof *options, .top_k = 1};
  EXPECT(symtrace_encode_texts(model, kTexts, 1, options, &made), input, "top_k does not apply");
  options[0].struct_size = offsetof(symtrace_task_options, top_k); /* as an older caller's */
  SUCCEED(symtrace_encode_texts(model, NULL, 0, options, &made));
  symtrace_results_free(made);
  symtrace_pretrained* other = NULL;
  EXPECT(symtrace_pretrained_open(NULL, NULL, &other), argument, "the folder is null");
  EXPECT(symtrace_pretrained_open("/", NULL, &other), SYMTRACE_INVALID_MODEL, "symtrace export");
}

static symtrace_results* run_on_image(const symtrace_pretrained* model) {
  static uint8_t pixels[kHeight * kRowBytes];
  for (size_t at = 0; at < sizeof pixels; ++at) {
    pixels[at] = (uint8_t)(at * at / 7);
  }
  symtrace_image image = {pixels, kWidth, kHeight, kWidth};
  const symtrace_task_options options = {sizeof options, .threshold = SYMTRACE_ZERO};
  symtrace_results* made = NULL;
  EXPECT(symtrace_classify_images(model, &image, 1, NULL, &made), SYMTRACE_INVALID_INPUT,
         "row_bytes: got 70, expected at least 210");
  image.row_bytes = kRowBytes;
  SUCCEED(symtrace_classify_images(model, &image, 1, &options, &made));
  return made;
}

static symtrace_results* run_on_sound(const symtrace_pretrained* model) {
  static float samples[kSamples];
  for (size_t at = 0; at < kSamples; ++at) {
    samples[at] = (float)(at * at % 64) / 64;
  }
  symtrace_recording recording = {samples, kSamples, 44100};
  symtrace_results* made = NULL;
  EXPECT(symtrace_spell_recordings(model, &recording, 1, NULL, &made), SYMTRACE_INVALID_INPUT,
         "got a rate of 44100 Hz, expected 16000");
  recording.rate = 16000;
  SUCCEED(symtrace_spell_recordings(model, &recording, 1, NULL, &made));
  return made;
}

static symtrace_results* run(const symtrace_pretrained* model) {
  const char* task = symtrace_pretrained_task(model);
  symtrace_results* made = NULL;
  if (strcmp(task, "detection") == 0) {
    return run_on_image(model);
  }
  if (strcmp(task, "ctc") == 0) {
    return run_on_sound(model);
  }
  if (strcmp(task, "embedding") == 0) {
    refuse_bad_calls(model);
    stop_calls(model);
    SUCCEED(symtrace_encode_texts(model, kTexts, 2, NULL, &made));
  } else if (strcmp(task, "reranking") == 0) {
    SUCCEED(symtrace_rank(model, kTexts[1], kTexts, 2, NULL, &made));
  } else {
    SUCCEED(symtrace_classify_texts(model, kTexts, NULL, 2, NULL, &made));
  }
  return made;
}

/* As JSON: the values, the text and the labels of the first input. */
static void print(const symtrace_results* made) {
  const symtrace_result* first = &made->items[0];
  printf("[[");
  for (size_t at = 0; at < made->count * made->width; ++at) {
    printf("%s%.17g", at > 0 ? "," : "", made->values[at]);
  }
  printf("], \"%s\", [", first->text.data != NULL ? first->text.data : "");
  for (size_t at = 0; at < first->label_count; ++at) {
    const symtrace_label* label = &first->labels[at];
    printf("%s[\"%s\", %.17g, \"%.*s\", %.17g]", at > 0 ? "," : "", label->name.data,
           label->probability, (int)(label->end - label->start), kTexts[0].data + label->start,
           label->box[3]);
  }
  printf("]]\n");
}

int main(int count, char** folders) {
  for (int at = 1; at < count; ++at) {
    symtrace_pretrained* model = NULL;
    SUCCEED(symtrace_pretrained_open(folders[at], NULL, &model));
    symtrace_results* made = run(model);
    symtrace_pretrained_free(model);
    print(made);
    symtrace_results_free(made);
  }
  return 0;
}
