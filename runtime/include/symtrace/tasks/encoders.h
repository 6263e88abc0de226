/* The tasks that read each input once: embedding, reranking, classifying, answering, detecting,
 * mapping an image, and speech by CTC. Include <symtrace/tasks.h>.
 *
 *   symtrace_text texts[] = {{"one text", 8}, {"another", 7}};
 *   symtrace_results* made;
 *   if (symtrace_encode_texts(model, texts, 2, NULL, &made) == SYMTRACE_OK) {
 *     use(made->values, made->count, made->width);
 *     symtrace_results_free(made);
 *   }
 *
 * Options may be NULL. After a failure there is nothing to free. */
#ifndef SYMTRACE_TASKS_ENCODERS_H_
#define SYMTRACE_TASKS_ENCODERS_H_

#include <symtrace/tasks/pretrained.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using) */

/* How tokens are joined into entities: as by transformers' aggregation_strategy of that name. A
 * word has the label of its first piece, of its surest, or of their mean. SIMPLE knows no words. */
typedef enum symtrace_grouping {
  SYMTRACE_GROUP_NONE = 0,
  SYMTRACE_GROUP_FIRST = 1,
  SYMTRACE_GROUP_SIMPLE = 2,
  SYMTRACE_GROUP_MAX = 3,
  SYMTRACE_GROUP_AVERAGE = 4
} symtrace_grouping;

/* Zero the struct, set `struct_size` to its size, then set the fields that you need. One that does
 * not apply to the model's task is refused. */
typedef struct symtrace_task_options {
  size_t struct_size;
  /* The most inputs in one run of the library. By default the engine chooses. */
  int64_t batch_size;
  /* A symtrace_switch: whether a text that is too long is cut, or else refused. By default only
   * token classification and masked words refuse it. */
  int32_t truncate;
  /* Gives each embedding a length of 1. */
  int32_t normalize;
  /* What goes before each text to embed, or before the query: a text, or the name of one of the
   * model's. If both are NULL it is the model's default. */
  symtrace_text prompt;
  const char* prompt_name;
  /* The most labels for an input, a token, a mask or a question. By default they are all, 1, 5
   * and 1. */
  int64_t top_k;
  /* An object is detected if it is more probable than this. 0 is 0.5, and SYMTRACE_ZERO is 0. */
  double threshold;
  /* Keeps the `values` of the tasks that have several rows for an input. */
  int32_t keeps_values;

  /* The call fails with SYMTRACE_TIMED_OUT after so many seconds. 0 is no limit. */
  double timeout;
  symtrace_canceller* canceller;
  /* Called between batches, on the caller's thread, with how many inputs are done. Any status but
   * SYMTRACE_OK ends the call with that status. */
  symtrace_status (*on_progress)(void* user, size_t done);
  void* user;

  /* Your own classes, for "image-text" and for a "text-classification" by entailment. */
  const symtrace_text* labels;
  size_t label_count;
  /* The sentence that the model reads for a label, which takes the place of "{}". By default it is
   * "This is a photo of {}." or "This example is {}.". */
  symtrace_text hypothesis_template;
  /* For entailment: judges each label alone, so that their probabilities need not add up to 1. */
  int32_t multi_label;
  /* A symtrace_grouping. With one, "token-classification" gives entities, of a text of any length.
   */
  int32_t group;
  /* The tokens that two windows of a long text share. The default is 128, or half a window. */
  int64_t stride;
  /* The default is 15. */
  int64_t max_answer_tokens;
} symtrace_task_options;

/* A class, a word for a mask, an entity, an answer, or an object. */
typedef struct symtrace_label {
  /* If a more probable one has the same name, the number is added: "crane (517)". */
  symtrace_text name;
  /* Of the class, or of the word's token. */
  int32_t number;
  /* For a regression, the model's raw output. */
  float probability;
  /* Which token or mask of the text this labels, from 0, or which query of a detector found it. */
  size_t place;
  /* Where that token or mask lies in the text: in bytes, and in code points. */
  size_t start;
  size_t end;
  size_t start_character;
  size_t end_character;
  /* Of an object: left, top, right and bottom, in the image's own pixels. */
  float box[4];
} symtrace_label;

/* Of one input. What its task does not give is zero. */
typedef struct symtrace_result {
  /* One row: an embedding, a passage's score, or the probability of each class. With `keeps_values`
   * also the probabilities at each token or mask, a detector's box (from 0 to 1) and probabilities
   * for each query, and the logits of each frame of a recording. */
  const float* values;
  size_t rows;
  size_t columns;
  /* The most probable first. Those of tokens and masks go by their place, and then so. */
  const symtrace_label* labels;
  size_t label_count;
  symtrace_text text;
  /* How many tokens the model read. Only the functions that tokenise also give the `tokens`. */
  const int32_t* tokens;
  size_t token_count;
  /* Whether the text was too long, and the model read only a part. */
  int32_t is_cut;
} symtrace_result;

/* It owns all that it points to, and may outlive the model. */
typedef struct symtrace_results {
  /* In the order of the inputs. */
  const symtrace_result* items;
  size_t count;
  /* For a task with one row for each input, all of them as a dense array of `count` by `width`. */
  const float* values;
  size_t width;
} symtrace_results;

/* NOLINTEND(modernize-use-using) */

/* For "embedding", "image-features" and "image-text". */
SYMTRACE_API symtrace_status symtrace_encode_texts(const symtrace_pretrained* model,
                                                   const symtrace_text* texts, size_t count,
                                                   const symtrace_task_options* options,
                                                   symtrace_results** results);
SYMTRACE_API symtrace_status symtrace_encode_images(const symtrace_pretrained* model,
                                                    const symtrace_image* images, size_t count,
                                                    const symtrace_task_options* options,
                                                    symtrace_results** results);

/* For "reranking". `values` has a score for each passage, and higher is better. */
SYMTRACE_API symtrace_status symtrace_rank(const symtrace_pretrained* model, symtrace_text query,
                                           const symtrace_text* passages, size_t count,
                                           const symtrace_task_options* options,
                                           symtrace_results** results);

/* For "text-classification", "token-classification" and "masked-words". Only the first takes pairs:
 * `seconds` is NULL, or has a text for each of `texts`, of which an empty one makes no pair. */
SYMTRACE_API symtrace_status symtrace_classify_texts(const symtrace_pretrained* model,
                                                     const symtrace_text* texts,
                                                     const symtrace_text* seconds, size_t count,
                                                     const symtrace_task_options* options,
                                                     symtrace_results** results);
/* For "image-classification", "detection", and "image-text" with `labels`. */
SYMTRACE_API symtrace_status symtrace_classify_images(const symtrace_pretrained* model,
                                                      const symtrace_image* images, size_t count,
                                                      const symtrace_task_options* options,
                                                      symtrace_results** results);

/* For "question-answering". A context may have any length. The `text` of each result is the best
 * answer, and its `labels` are the answers with their places in the context. */
SYMTRACE_API symtrace_status symtrace_answer(const symtrace_pretrained* model,
                                             const symtrace_text* questions,
                                             const symtrace_text* contexts, size_t count,
                                             const symtrace_task_options* options,
                                             symtrace_results** results);

/* For "depth" and "segmentation". The `values` of each result have the image's own rows and
 * columns: a depth, or the number of a class. The `labels` of a segmentation are the classes that
 * occur, with their shares of the pixels. With `keeps_values` it gives only the scores of the
 * model's own grid. */
SYMTRACE_API symtrace_status symtrace_map_images(const symtrace_pretrained* model,
                                                 const symtrace_image* images, size_t count,
                                                 const symtrace_task_options* options,
                                                 symtrace_results** results);

/* For "ctc". Gives the `text` of each. */
SYMTRACE_API symtrace_status symtrace_spell_recordings(const symtrace_pretrained* model,
                                                       const symtrace_recording* recordings,
                                                       size_t count,
                                                       const symtrace_task_options* options,
                                                       symtrace_results** results);

/* The `tokens` that one of the tasks above would read, with its prompt and after any cut. It does
 * not run the library. For reranking, `texts` are the queries and `seconds` the passages. */
SYMTRACE_API symtrace_status symtrace_tokens_read(const symtrace_pretrained* model,
                                                  const symtrace_text* texts,
                                                  const symtrace_text* seconds, size_t count,
                                                  const symtrace_task_options* options,
                                                  symtrace_results** results);

/* For any model with a tokenizer, also one that generates: all the `tokens` of each text. */
SYMTRACE_API symtrace_status symtrace_pretrained_tokenize(const symtrace_pretrained* model,
                                                          const symtrace_text* texts, size_t count,
                                                          int adds_special_tokens,
                                                          symtrace_results** results);
/* Gives one result, with the `text`. For "ctc" the tokens are the classes of a run of frames. */
SYMTRACE_API symtrace_status symtrace_pretrained_detokenize(const symtrace_pretrained* model,
                                                            const int32_t* tokens, size_t count,
                                                            int keeps_special_tokens,
                                                            symtrace_results** results);

/* What a library takes for an image. `steps` is the JSON of `image` in a description. There is a
 * result for each channel of each tile, with the `values` of its rows and columns, and the channels
 * adjoin. */
SYMTRACE_API symtrace_status symtrace_prepare_image(const char* steps, const symtrace_image* image,
                                                    symtrace_results** results);

SYMTRACE_API void symtrace_results_free(symtrace_results* results);

#ifdef __cplusplus
}
#endif

#endif /* SYMTRACE_TASKS_ENCODERS_H_ */
