/* Calls symtrace/tasks/generation.h from C.
 *
 *   caller check LANGUAGE_MODEL ENCODER_DECODER   the first must have no end token
 *   caller chat LANGUAGE_MODEL ROLE CONTENT...    prints the prompt's tokens, or the refusal */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <symtrace/tasks.h>

#define CHECK(holds) check(holds, __LINE__)
#define SUCCEEDS(call) CHECK((call) == SYMTRACE_OK)
#define FAILS(call, status, words) CHECK((call) == SYMTRACE_##status && says(words))
#define OPTIONS(...) \
  (&(symtrace_generate_options){.struct_size = sizeof(symtrace_generate_options), __VA_ARGS__})

static void check(int holds, int line) {
  if (!holds) {
    fprintf(stderr, "line %d fails; the last error is: %s\n", line, symtrace_last_error());
    exit(1);
  }
}

static int says(const char* words) {
  return strstr(symtrace_last_error(), words) != NULL;
}

static symtrace_pretrained* opened(const char* folder) {
  symtrace_pretrained* model = NULL;
  SUCCEEDS(symtrace_pretrained_open(folder, NULL, &model));
  return model;
}

/* It fails, and leaves nothing to free. */
static symtrace_status refused(symtrace_pretrained* model, symtrace_prompt prompt,
                               const symtrace_generate_options* options) {
  symtrace_completions stale;
  symtrace_completions* made = &stale;
  const symtrace_status status = symtrace_generate(model, &prompt, 1, options, &made);
  CHECK(made == NULL);
  return status;
}

static void check_bad_prompts(symtrace_pretrained* model, symtrace_pretrained* other) {
  const symtrace_prompt the = symtrace_text_prompt("the");
  const symtrace_message message = {NULL, {"a", 1}};
  const int32_t token = -1;
  symtrace_completions* made = NULL;
  FAILS(refused(NULL, the, NULL), INVALID_ARGUMENT, "model");
  FAILS(symtrace_generate(model, NULL, 1, NULL, &made), INVALID_ARGUMENT, "prompts");
  FAILS(symtrace_generate(model, &the, 1, NULL, NULL), INVALID_ARGUMENT, "completions");
  FAILS(refused(model, symtrace_prompt_of(0, "a", 1), NULL), INVALID_ARGUMENT, "kind 0");
  FAILS(refused(model, symtrace_token_prompt(NULL, 3), NULL), INVALID_ARGUMENT, "NULL");
  FAILS(refused(model, symtrace_chat_prompt(&message, 1), NULL), INVALID_ARGUMENT, "role");
  FAILS(refused(model, symtrace_token_prompt(&token, 1), NULL), INVALID_INPUT, "token -1");
  FAILS(refused(model, symtrace_text_prompt("\xff"), NULL), INVALID_INPUT, "UTF-8");
  FAILS(refused(model, symtrace_speech_prompt(NULL), NULL), INVALID_INPUT, "got a recording");
  FAILS(refused(other, symtrace_image_prompt(NULL), NULL), INVALID_INPUT, "got an image");
  FAILS(refused(other, symtrace_text_prompt(""), NULL), INVALID_INPUT, "input 0 is empty");
}

static void check_bad_options(symtrace_pretrained* model) {
  const symtrace_prompt the = symtrace_text_prompt("the");
  const symtrace_generate_options unsized = {0};
  const symtrace_text broken = {"\xe6", 1};
  FAILS(refused(model, the, &unsized), INVALID_ARGUMENT, "struct_size");
  FAILS(refused(model, the, OPTIONS(.do_sample = 7)), INVALID_ARGUMENT, "do_sample");
  FAILS(refused(model, the, OPTIONS(.stop_count = 1)), INVALID_ARGUMENT, "stop is NULL");
  FAILS(refused(model, the, OPTIONS(.logit_bias_count = 1)), INVALID_ARGUMENT, "logit_bias");
  FAILS(refused(model, the, OPTIONS(.stop = &broken, .stop_count = 1)), INVALID_INPUT, "UTF-8");
  FAILS(refused(model, the, OPTIONS(.max_new_tokens = -1)), INVALID_INPUT, "max_new_tokens");
  FAILS(refused(model, the, OPTIONS(.num_beams = SYMTRACE_ZERO)), INVALID_INPUT, "num_beams");
  FAILS(refused(model, the, OPTIONS(.timeout = NAN)), INVALID_INPUT, "timeout");
  FAILS(refused(model, the, OPTIONS(.language = "de")), INVALID_INPUT, "language");
}

static symtrace_status allow_one(void* user, symtrace_next_token* next) {
  const int32_t token = *(const int32_t*)user + (int32_t)(next->token_count - next->prompt_tokens);
  memset(next->allowed, 0, (next->score_count + 31) / 32 * sizeof *next->allowed);
  next->allowed[token / 32] = 1U << token % 32;
  return token < 70 ? SYMTRACE_OK : SYMTRACE_SYSTEM_ERROR;
}

static void check_a_mask(symtrace_pretrained* model) {
  const symtrace_prompt the = symtrace_text_prompt("the");
  int32_t first = 62;
  symtrace_completions* made = NULL;
  symtrace_text bytes;
  SUCCEEDS(symtrace_generate(
      model, &the, 1, OPTIONS(.max_new_tokens = 4, .mask = allow_one, .user = &first), &made));
  CHECK(made->items[0].token_count == 4 && made->items[0].tokens[3] == 65);
  SUCCEEDS(symtrace_token_bytes(model, 65, &bytes));
  CHECK(bytes.size == 1 && bytes.data[0] == made->items[0].text.data[3]);
  symtrace_completions_free(made);
  FAILS(refused(model, the, OPTIONS(.mask = allow_one, .user = &first)), SYSTEM_ERROR, "hook mask");
}

static void check_logits(symtrace_pretrained* model) {
  const int32_t tokens[] = {9, 8};
  const size_t count = 2 * symtrace_score_count(model);
  float* scores = calloc(count, sizeof *scores);
  symtrace_canceller* canceller = NULL;
  FAILS(symtrace_logits(model, tokens, 2, scores, count - 1, NULL), INVALID_ARGUMENT, "room");
  FAILS(symtrace_logits(model, tokens, 2, NULL, count, NULL), INVALID_ARGUMENT, "scores");
  SUCCEEDS(symtrace_canceller_create(&canceller));
  SUCCEEDS(symtrace_logits(model, tokens, 2, scores, count, canceller));
  CHECK(scores[count - 1] != 0 && symtrace_score_count(NULL) == 0);
  symtrace_canceller_cancel(canceller);
  FAILS(symtrace_logits(model, tokens, 2, scores, count, canceller), CANCELLED, "cancelled");
  symtrace_canceller_free(canceller);
  free(scores);
}

/* It frees the model while its requests run. */
static void check_requests(symtrace_pretrained* model, symtrace_pretrained* other) {
  const symtrace_prompt the = symtrace_text_prompt("the");
  symtrace_request* requests[3];
  const symtrace_completion* piece = NULL;
  size_t ready = 0;
  SUCCEEDS(symtrace_request_submit(model, &the, 1, OPTIONS(.max_new_tokens = 600), &requests[0]));
  SUCCEEDS(symtrace_request_submit(model, &the, 1, OPTIONS(.first_prompt = 7), &requests[1]));
  SUCCEEDS(symtrace_request_submit(other, &the, 1, NULL, &requests[2]));
  symtrace_pretrained_free(model);
  FAILS(symtrace_request_wait(requests, 3, 0, &ready), INVALID_ARGUMENT, "one model");
  FAILS(symtrace_request_next(NULL, 0, &piece), INVALID_ARGUMENT, "request");
  FAILS(symtrace_request_next(requests[0], NAN, &piece), INVALID_ARGUMENT, "seconds");
  SUCCEEDS(symtrace_request_next(requests[0], 0, &piece));
  CHECK(piece == NULL && !symtrace_request_is_over(requests[0]));

  SUCCEEDS(symtrace_request_wait(requests, 2, SYMTRACE_FOREVER, &ready));
  CHECK(ready == 1);
  SUCCEEDS(symtrace_request_next(requests[1], 0, &piece));
  CHECK(piece->prompt == 7 && piece->token_count == 20 && piece->finish == SYMTRACE_FINISH_LENGTH);
  CHECK(piece->warning_count == 1 && strstr(piece->warnings[0], "text 7 stops after 20") != NULL);
  CHECK(symtrace_request_is_over(requests[1]));

  symtrace_request_cancel(requests[0]);
  FAILS(symtrace_request_next(requests[0], SYMTRACE_FOREVER, &piece), CANCELLED, "cancelled");
  CHECK(piece == NULL && symtrace_request_is_over(requests[0]));
  for (size_t index = 0; index < 3; ++index) {
    symtrace_request_free(requests[index]);
  }
  symtrace_request_cancel(NULL);
  symtrace_request_free(NULL);
  symtrace_completions_free(NULL);
}

static void print_a_text(symtrace_pretrained* model) {
  const symtrace_prompt prompts[] = {symtrace_text_prompt("a"), symtrace_text_prompt("the é東京")};
  symtrace_completions* made = NULL;
  SUCCEEDS(symtrace_generate(model, prompts, 2,
                             OPTIONS(.max_new_tokens = 12, .temperature = SYMTRACE_ZERO), &made));
  CHECK(made->count == 2 && made->items[1].prompt == 1 && made->items[1].logprobs == NULL);
  fwrite(made->items[1].text.data, 1, made->items[1].text.size, stdout);
  symtrace_completions_free(made);
}

static symtrace_status print_prompt(void* user, symtrace_next_token* next) {
  (void)user;
  for (size_t index = 0; index < next->prompt_tokens; ++index) {
    printf("%d ", next->tokens[index]);
  }
  return SYMTRACE_OK;
}

static int chat(symtrace_pretrained* model, char** words, size_t count) {
  symtrace_message messages[32];
  CHECK(count <= 32);
  for (size_t index = 0; index < count; ++index) {
    const char* content = words[2 * index + 1];
    messages[index] = (symtrace_message){words[2 * index], {content, strlen(content)}};
  }
  const symtrace_prompt prompt = symtrace_chat_prompt(messages, count);
  symtrace_completions* made = NULL;
  const symtrace_status status = symtrace_generate(
      model, &prompt, 1, OPTIONS(.max_new_tokens = 1, .inspect = print_prompt), &made);
  if (status != SYMTRACE_OK) {
    fputs(symtrace_last_error(), stdout);
  }
  symtrace_completions_free(made);
  symtrace_pretrained_free(model);
  return (int)status;
}

int main(int count, char** words) {
  CHECK(count >= 3);
  symtrace_pretrained* model = opened(words[2]);
  if (strcmp(words[1], "chat") == 0) {
    return chat(model, words + 3, (size_t)(count - 3) / 2);
  }
  symtrace_pretrained* other = opened(words[3]);
  check_bad_prompts(model, other);
  check_bad_options(model);
  check_a_mask(model);
  check_logits(model);
  print_a_text(model);
  check_requests(model, other);
  symtrace_pretrained_free(other);
  return 0;
}
