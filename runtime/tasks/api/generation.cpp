#include <symtrace/tasks.h>

#include <algorithm>
#include <cmath>
#include <deque>

#include "runtime/tasks/api/handle.h"
#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/generation/request.h"

using namespace symtrace::tasks;

namespace {

/// A completion as C sees it. It cannot move, since that points into it.
class Shown {
 public:
  explicit Shown(Completion completion) : own_(std::move(completion)) {
    for (const TimedText& segment : own_.segments) {
      segments_.push_back({segment.start,
                           segment.end,
                           {segment.text.c_str(), segment.text.size()},
                           segment.first_token,
                           segment.token_count});
    }
    for (const std::string& warning : own_.warnings) {
      warnings_.push_back(warning.c_str());
    }
    view = {.prompt = own_.prompt,
            .sequence = own_.sequence,
            .text = {own_.text.c_str(), own_.text.size()},
            .tokens = own_.tokens.data(),
            .token_count = own_.tokens.size(),
            .logprobs = own_.logprobs.empty() ? nullptr : own_.logprobs.data(),
            .top = own_.top.data(),
            .top_count = own_.tokens.empty() ? 0 : own_.top.size() / own_.tokens.size(),
            .segments = segments_.data(),
            .segment_count = segments_.size(),
            .language = own_.language.empty() ? nullptr : own_.language.c_str(),
            .prompt_tokens = own_.prompt_tokens,
            .cached_tokens = own_.cached_tokens,
            .warnings = warnings_.data(),
            .warning_count = warnings_.size(),
            .finish = own_.finish};
  }
  Shown(const Shown&) = delete;

  symtrace_completion view;

 private:
  Completion own_;
  std::vector<symtrace_timed_text> segments_;
  std::vector<const char*> warnings_;
};

struct Completions : symtrace_completions {
  std::deque<Shown> shown;
  std::vector<symtrace_completion> views;
};

symtrace_generate_options options_of(const symtrace_generate_options* options) {
  return options_from(options, "symtrace_generate_options");
}

Request::Time until_after(double seconds) {
  if (std::isnan(seconds)) {
    fail(SYMTRACE_INVALID_ARGUMENT, "the seconds to wait are not a number");
  }
  return time_after(seconds);
}

}  // namespace

struct symtrace_request {
  symtrace_pretrained model;
  Request request;
  std::optional<Shown> piece;
};

symtrace_status symtrace_generate(symtrace_pretrained* model, const symtrace_prompt* prompts,
                                  size_t count, const symtrace_generate_options* options,
                                  symtrace_completions** completions) {
  return guarded([&] {
    required(completions, "the place for the completions") = nullptr;
    symtrace_generate_options whole = options_of(options);
    whole.stream = 0;
    Request request(task_of<Generator>(model, "symtrace_generate"),
                    span_of(prompts, count, "the prompts"), whole);
    auto made = std::make_unique<Completions>();
    made->views.resize(count * request.sequences());
    while (std::optional piece = request.next(Request::Time::max())) {
      const size_t row = piece->prompt - whole.first_prompt;
      symtrace_completion& view = made->views.at(row * request.sequences() + piece->sequence);
      view = made->shown.emplace_back(std::move(*piece)).view;
    }
    made->items = made->views.data();
    made->count = made->views.size();
    *completions = made.release();
  });
}

void symtrace_completions_free(symtrace_completions* completions) {
  delete static_cast<Completions*>(completions);
}

symtrace_status symtrace_request_submit(symtrace_pretrained* model, const symtrace_prompt* prompts,
                                        size_t count, const symtrace_generate_options* options,
                                        symtrace_request** request) {
  return guarded([&] {
    required(request, "the place for the request") = nullptr;
    Generator& generator = task_of<Generator>(model, "symtrace_request_submit");
    *request = new symtrace_request{
        *model, Request(generator, span_of(prompts, count, "the prompts"), options_of(options))};
  });
}

symtrace_status symtrace_request_next(symtrace_request* request, double seconds,
                                      const symtrace_completion** piece) {
  return guarded([&] {
    required(piece, "the place for the piece") = nullptr;
    if (std::optional next = required(request, "the request").request.next(until_after(seconds))) {
      *piece = &request->piece.emplace(std::move(*next)).view;
    }
  });
}

size_t symtrace_request_sequences(const symtrace_request* request) {
  return request != nullptr ? request->request.sequences() : 0;
}

int symtrace_request_is_over(const symtrace_request* request) {
  return request == nullptr || request->request.is_over() ? 1 : 0;
}

symtrace_status symtrace_request_wait(symtrace_request* const* requests, size_t count,
                                      double seconds, size_t* ready) {
  return guarded([&] {
    required(ready, "the place for the index") = count;
    std::vector<Request*> inner;
    for (symtrace_request* request : span_of(requests, count, "the requests")) {
      inner.push_back(&required(request, "a request").request);
    }
    *ready = Request::wait(inner, until_after(seconds)).value_or(count);
  });
}

void symtrace_request_cancel(symtrace_request* request) {
  if (request != nullptr) {
    request->request.cancel();
  }
}

void symtrace_request_free(symtrace_request* request) {
  delete request;
}

size_t symtrace_score_count(const symtrace_pretrained* model) {
  const auto* generator = model != nullptr ? dynamic_cast<Generator*>(model->task.get()) : nullptr;
  return generator != nullptr ? generator->vocabulary() : 0;
}

symtrace_status symtrace_token_bytes(const symtrace_pretrained* model, int32_t token,
                                     symtrace_text* bytes) {
  return guarded([&] {
    thread_local std::string text;
    required(bytes, "the place for the bytes") = {};
    text = task_of<Generator>(model, "symtrace_token_bytes").bytes_of(token);
    *bytes = {text.c_str(), text.size()};
  });
}

symtrace_status symtrace_logits(symtrace_pretrained* model, const int32_t* tokens, size_t count,
                                float* scores, size_t score_count, symtrace_canceller* canceller) {
  return guarded([&] {
    task_of<Generator>(model, "symtrace_logits")
        .logits(span_of(tokens, count, "the tokens"), span_of(scores, score_count, "the scores"),
                Stop(canceller, 0));
  });
}
