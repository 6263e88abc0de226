/* Writes text with a language model or an encoder-decoder. Include <symtrace/tasks.h>.
 *
 *   symtrace_prompt prompt = symtrace_text_prompt("The tallest mountain is");
 *   symtrace_generate_options options = {sizeof options, .max_new_tokens = 30};
 *   symtrace_completions* made;
 *   if (symtrace_generate(model, &prompt, 1, &options, &made) == SYMTRACE_OK) {
 *     puts(made->items[0].text.data);
 *     symtrace_completions_free(made);
 *   }
 *
 * The requests of all threads share the model's steps. The library starts no thread for that: a
 * caller that waits does the work, so nothing is written while nobody waits. */
#ifndef SYMTRACE_TASKS_GENERATION_H_
#define SYMTRACE_TASKS_GENERATION_H_

#include <string.h>
#include <symtrace/tasks/pretrained.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using, modernize-use-nullptr) */

/* As the seconds of a wait. */
#define SYMTRACE_FOREVER (-1.0)

typedef struct symtrace_message {
  const char* role; /* "system", "user" or "assistant" */
  symtrace_text content;
} symtrace_message;

typedef enum symtrace_prompt_kind {
  SYMTRACE_PROMPT_TEXT = 1,
  SYMTRACE_PROMPT_TOKENS = 2,
  /* Refused if the model's chat template does more than put a text around each message. */
  SYMTRACE_PROMPT_MESSAGES = 3,
  /* A conversation that the caller has laid out with the template. It gets no special tokens. */
  SYMTRACE_PROMPT_RENDERED = 4,
  SYMTRACE_PROMPT_RECORDING = 5,
  SYMTRACE_PROMPT_IMAGE = 6,
  SYMTRACE_PROMPT_PICTURED = 7
} symtrace_prompt_kind;

/* For "image-chat". The words are a text, messages or a rendered conversation. They have
 * `pictures.mark` of the description once for each image; in a message, at its start. */
typedef struct symtrace_pictured {
  const struct symtrace_prompt* words;
  const symtrace_image* images;
  size_t image_count;
} symtrace_pictured;

/* Prompts travel in arrays, so this layout never changes. The functions below make one. */
typedef struct symtrace_prompt {
  int32_t kind; /* a symtrace_prompt_kind */
  /* A symtrace_switch: whether the new text goes on within the last message, and opens no turn. By
   * default it does if that is the assistant's, and for a rendered conversation it does not. */
  int32_t continues_final_message;
  union {
    const char* text;
    const int32_t* tokens;
    const symtrace_message* messages;
    const symtrace_recording* recording;
    const symtrace_image* image;
    const symtrace_pictured* pictured;
  } as;
  size_t count; /* of bytes, tokens or messages */
} symtrace_prompt;

typedef struct symtrace_logprob {
  int32_t token;
  float logprob;
} symtrace_logprob;

typedef struct symtrace_token_bias {
  int32_t token;
  float bias;
} symtrace_token_bias;

/* What a hook sees of a text whose next token is due. Later versions may add fields at the end. */
typedef struct symtrace_next_token {
  size_t prompt;
  size_t sequence;
  /* The prompt's tokens, and then the new ones. Beams call a hook once for each beam. */
  const int32_t* tokens;
  size_t token_count;
  size_t prompt_tokens;
  /* One for each token of the vocabulary. `choose` may not change them. */
  float* scores;
  size_t score_count;
  /* For `mask`: token t may come only if bit t % 32 of allowed[t / 32] is still set afterwards. */
  uint32_t* allowed;
  /* For `choose`: the next token, or -1 to have it drawn. */
  int32_t token;
} symtrace_next_token;

/* It runs on any thread, for several texts at once, and may cancel or free a request but not wait
 * for one. A status other than SYMTRACE_OK fails its request. Once that is freed, it is not called.
 */
typedef symtrace_status (*symtrace_token_hook)(void* user, symtrace_next_token* next);

/* Zero the struct, set `struct_size` to its size, then set the fields that you need. They have the
 * meanings that transformers gives them. What they point to is copied. */
typedef struct symtrace_generate_options {
  size_t struct_size;
  int64_t max_new_tokens;
  /* Above zero it samples. SYMTRACE_ZERO is greedy. */
  double temperature;
  int32_t do_sample; /* a symtrace_switch */
  int32_t top_k;
  double top_p;
  double min_p;
  /* One seed gives the same tokens whatever else the model does. 0 takes one from the system. */
  int64_t seed;
  double repetition_penalty;
  /* These three are as in OpenAI's interface. */
  double presence_penalty;
  double frequency_penalty;
  const symtrace_token_bias* logit_bias;
  size_t logit_bias_count;
  /* The text ends before the first of these. If it is not NULL, the model's own do not apply. */
  const symtrace_text* stop;
  size_t stop_count;

  int32_t num_beams;
  int32_t num_return_sequences;
  double length_penalty;
  int32_t early_stopping; /* a symtrace_switch */

  /* Gives each token's log-probability, and so many of the most probable tokens beside it. */
  int32_t logprobs;
  /* If set, a text comes in pieces that add up to it, and not as one piece at its end. */
  int32_t stream;
  /* A symtrace_switch: whether guesses at the next tokens are tried. They change no text. */
  int32_t drafts;
  /* A request that is not over after so many seconds fails with SYMTRACE_TIMED_OUT. */
  double timeout;
  /* The most texts of this request that are in flight at once. The default is 64. */
  int64_t batch_size;
  /* The number of the first prompt, for a list that is submitted in parts. Each number has its own
   * random draws from the seed. */
  size_t first_prompt;
  /* A symtrace_switch: whether a model that sets no length gets 2048 new tokens, and not 20. */
  int32_t writes_long;

  /* For Whisper. `language` is a code or a name, and `speech_prompt` the text that came before. */
  const char* language;
  symtrace_text speech_prompt;
  int32_t translate;  /* a symtrace_switch */
  int32_t timestamps; /* a symtrace_switch */

  void* user;
  /* Clears the bits of the tokens that may not come next, as a grammar does. It comes after the
   * model's rules. Its forced tokens, least length, n-gram limits, stop strings and cleaning of
   * spaces then do not apply. A model that sets no length gets 2048 tokens, and not 20. */
  symtrace_token_hook mask;
  /* Sees the model's own scores, before any rule, and may change them. */
  symtrace_token_hook inspect;
  /* Sees the scores after the rules and the temperature, with minus infinity for each token that
   * cannot be drawn. It may name the next token, except with beams. */
  symtrace_token_hook choose;

  /* The folder of a PEFT LoRA, for a model that was exported with --adapters. */
  const char* adapter;
  /* For a model that translates between many languages: its own codes, such as "fra_Latn". */
  const char* source_language;
  const char* target_language;
} symtrace_generate_options;

typedef enum symtrace_finish {
  SYMTRACE_UNFINISHED = 0,
  SYMTRACE_FINISH_END = 1,   /* the model wrote an end token */
  SYMTRACE_FINISH_STOP = 2,  /* at a stop string */
  SYMTRACE_FINISH_LENGTH = 3 /* at the most tokens, or at the end of the model's positions */
} symtrace_finish;

/* A stretch of a recording, in seconds. */
typedef struct symtrace_timed_text {
  double start;
  double end;
  symtrace_text text;
  /* Its place among the tokens of the whole text. */
  size_t first_token;
  size_t token_count;
} symtrace_timed_text;

/* A new text, or a piece of one. Completions travel in arrays, so this layout never changes. */
typedef struct symtrace_completion {
  size_t prompt;   /* the number of its prompt */
  size_t sequence; /* which of that prompt's num_return_sequences it is */
  symtrace_text text;
  const int32_t* tokens; /* with the end token */
  size_t token_count;
  /* If `logprobs` was set: one for each token, and `top_count` for each, the best first. */
  const float* logprobs;
  const symtrace_logprob* top;
  size_t top_count;
  const symtrace_timed_text* segments; /* with timestamps */
  size_t segment_count;
  const char* language; /* the code of the speech's language, or NULL */
  size_t prompt_tokens;
  size_t cached_tokens; /* those of the prompt that were not computed again */
  const char* const* warnings;
  size_t warning_count;
  int32_t finish; /* a symtrace_finish; only a text's last piece has one */
} symtrace_completion;

typedef struct symtrace_completions {
  const symtrace_completion* items; /* by prompt, and then by sequence */
  size_t count;
} symtrace_completions;

typedef struct symtrace_request symtrace_request;

static inline symtrace_prompt symtrace_prompt_of(int32_t kind, const void* data, size_t count) {
  symtrace_prompt prompt = {kind, SYMTRACE_DEFAULT, {(const char*)data}, count};
  return prompt;
}
static inline symtrace_prompt symtrace_text_prompt(const char* text) {
  return symtrace_prompt_of(SYMTRACE_PROMPT_TEXT, text, text != NULL ? strlen(text) : 0);
}
static inline symtrace_prompt symtrace_token_prompt(const int32_t* tokens, size_t count) {
  return symtrace_prompt_of(SYMTRACE_PROMPT_TOKENS, tokens, count);
}
static inline symtrace_prompt symtrace_chat_prompt(const symtrace_message* messages, size_t count) {
  return symtrace_prompt_of(SYMTRACE_PROMPT_MESSAGES, messages, count);
}
static inline symtrace_prompt symtrace_speech_prompt(const symtrace_recording* recording) {
  return symtrace_prompt_of(SYMTRACE_PROMPT_RECORDING, recording, 1);
}
static inline symtrace_prompt symtrace_image_prompt(const symtrace_image* image) {
  return symtrace_prompt_of(SYMTRACE_PROMPT_IMAGE, image, 1);
}
static inline symtrace_prompt symtrace_pictured_prompt(const symtrace_pictured* pictured) {
  return symtrace_prompt_of(SYMTRACE_PROMPT_PICTURED, pictured, 1);
}

/* NOLINTEND(modernize-use-using, modernize-use-nullptr) */

/* Writes the whole text of each prompt. `options` may be NULL. */
SYMTRACE_API symtrace_status symtrace_generate(symtrace_pretrained* model,
                                               const symtrace_prompt* prompts, size_t count,
                                               const symtrace_generate_options* options,
                                               symtrace_completions** completions);
SYMTRACE_API void symtrace_completions_free(symtrace_completions* completions);

/* Checks and copies the prompts, and returns at once. A request may outlive its model's handle. */
SYMTRACE_API symtrace_status symtrace_request_submit(symtrace_pretrained* model,
                                                     const symtrace_prompt* prompts, size_t count,
                                                     const symtrace_generate_options* options,
                                                     symtrace_request** request);
/* Gives the next piece of any of its texts, which lasts until the next call. It is NULL if the
 * request is over, or if none came in `seconds`; a step that has begun is finished first. If one
 * text fails, the others are cancelled. One thread at a time may call this. */
SYMTRACE_API symtrace_status symtrace_request_next(symtrace_request* request, double seconds,
                                                   const symtrace_completion** piece);
/* How many texts each prompt gets. */
SYMTRACE_API size_t symtrace_request_sequences(const symtrace_request* request);
/* Whether symtrace_request_next has given its last piece, or a failure. */
SYMTRACE_API int symtrace_request_is_over(const symtrace_request* request);
/* Waits on several requests of one model. `ready` gets the index of one for which
 * symtrace_request_next would not wait, or `count` if there was none in `seconds`. */
SYMTRACE_API symtrace_status symtrace_request_wait(symtrace_request* const* requests, size_t count,
                                                   double seconds, size_t* ready);
/* For any thread. Unless the request is over, symtrace_request_next gives SYMTRACE_CANCELLED. */
SYMTRACE_API void symtrace_request_cancel(symtrace_request* request);
/* Cancels it too. */
SYMTRACE_API void symtrace_request_free(symtrace_request* request);

/* How many scores a token of this model has, or 0 if it writes no text. */
SYMTRACE_API size_t symtrace_score_count(const symtrace_pretrained* model);
/* The bytes that a token adds in the middle of a text, which may be part of a character. A special
 * token adds none. They last until this thread's next call. */
SYMTRACE_API symtrace_status symtrace_token_bytes(const symtrace_pretrained* model, int32_t token,
                                                  symtrace_text* bytes);
/* Writes a language model's scores after each of the tokens. `scores` must have room for
 * `count * symtrace_score_count(model)`. `canceller` may be NULL. */
SYMTRACE_API symtrace_status symtrace_logits(symtrace_pretrained* model, const int32_t* tokens,
                                             size_t count, float* scores, size_t score_count,
                                             symtrace_canceller* canceller);

#ifdef __cplusplus
}
#endif

#endif /* SYMTRACE_TASKS_GENERATION_H_ */
