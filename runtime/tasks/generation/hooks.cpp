#include "runtime/tasks/generation/hooks.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/base/per_process.h"

namespace symtrace::tasks {
namespace {

constexpr size_t kWordBits = 32;

/// Those that this thread is in. A hook may free its own request, as a garbage collector does.
thread_local const Hooks* entered = nullptr;

void ban_cleared(Scores scores, std::span<const uint32_t> allowed) {
  constexpr float kNever = -std::numeric_limits<float>::infinity();
  for (size_t word = 0; word < allowed.size(); ++word) {
    const size_t first = word * kWordBits;
    const Scores part = scores.subspan(first, std::min(kWordBits, scores.size() - first));
    if (allowed[word] == 0) {
      std::ranges::fill(part, kNever);
      continue;
    }
    for (uint32_t cleared = ~allowed[word]; cleared != 0; cleared &= cleared - 1) {
      if (const size_t bit = std::countr_zero(cleared); bit < part.size()) {
        part[bit] = kNever;
      }
    }
  }
}

}  // namespace

Hooks::Hooks(const symtrace_generate_options& options)
    : user_(options.user),
      mask_(options.mask),
      inspect_(options.inspect),
      choose_(options.choose),
      born_(forks()) {}

void Hooks::mask(const Place& place, Scores scores) {
  if (mask_ != nullptr) {
    std::vector<uint32_t> allowed((scores.size() + kWordBits - 1) / kWordBits, ~uint32_t{0});
    call(mask_, "mask", place, scores, allowed.data());
    ban_cleared(scores, allowed);
  }
}

void Hooks::inspect(const Place& place, Scores scores) {
  if (inspect_ != nullptr) {
    call(inspect_, "inspect", place, scores, nullptr);
  }
}

std::optional<Token> Hooks::choose(const Place& place, std::span<const float> scores) {
  if (choose_ == nullptr) {
    return std::nullopt;
  }
  const Scores unchanged(const_cast<float*>(scores.data()), scores.size());
  const Token token = call(choose_, "choose", place, unchanged, nullptr);
  if (token < -1 || token >= std::ssize(scores)) {
    fail(SYMTRACE_INVALID_ARGUMENT, "the hook choose named the token {}, expected -1 to {}", token,
         scores.size() - 1);
  }
  return token < 0 ? std::nullopt : std::optional(token);
}

Token Hooks::call(symtrace_token_hook hook, const char* name, const Place& place, Scores scores,
                  uint32_t* allowed) {
  struct Visit {
    explicit Visit(Hooks& visited) : hooks(visited), outer(std::exchange(entered, &visited)) {
      ++hooks.running_;
    }
    ~Visit() {
      entered = outer;
      --hooks.running_;
      hooks.running_.notify_all();
    }
    Hooks& hooks;
    const Hooks* outer;
  };
  const Visit visit(*this);
  symtrace_next_token next{.prompt = place.prompt,
                           .sequence = place.sequence,
                           .tokens = place.ids.data(),
                           .token_count = place.ids.size(),
                           .prompt_tokens = place.prompt_tokens,
                           .scores = scores.data(),
                           .score_count = scores.size(),
                           .allowed = allowed,
                           .token = -1};
  if (const auto status = is_closed_ ? SYMTRACE_CANCELLED : hook(user_, &next);
      status != SYMTRACE_OK) {
    fail(status, "the hook {} failed for text {}", name, place.prompt);
  }
  return next.token;
}

void Hooks::close() {
  is_closed_ = true;
  // After a fork, the count may hold a thread that this process lacks.
  const int own = entered == this ? 1 : 0;
  for (int count = 0; born_ == forks() && (count = running_) > own;) {
    running_.wait(count);
  }
}

}  // namespace symtrace::tasks
