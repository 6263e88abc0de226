// The scores after each token of a text.
#include <algorithm>

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/generation/generator.h"

namespace symtrace::tasks {
namespace {

/// A search that is sure of its tokens, and keeps their scores.
class Reading final : public Job, private Search {
 public:
  Reading(Tokens ids, std::span<float> scores, const Stop& stop)
      : ids_(ids), scores_(scores), stop_(stop), line_{ids.first(1)} {}

  Search* next_search() override { return done_ == 0 ? this : nullptr; }
  Givens givens() const override { return {.prompt_length = ids_.size()}; }
  void on_end(std::exception_ptr failure) noexcept override { mailbox.end_job(failure); }

  Mailbox mailbox;

 private:
  std::span<const Line> lines() const override { return {&line_, done_ < ids_.size() ? 1U : 0U}; }
  size_t most_tokens() const override { return ids_.size(); }
  Tokens foreseen() const override { return ids_.subspan(line_.ids.size()); }

  void advance(std::span<const Scores> scores) override {
    stop_.check();
    std::ranges::copy(scores[0], scores_.data() + done_ * scores[0].size());
    ++done_;
    line_.ids = ids_.first(std::min(done_ + 1, ids_.size()));
  }

  Tokens ids_;
  std::span<float> scores_;
  Stop stop_;
  Line line_;
  size_t done_ = 0;
};

}  // namespace

void Generator::logits(Tokens ids, std::span<float> scores, const Stop& stop) {
  if (reads_ != Reads::Prompt) {
    refuse("only a language model has logits; this one has an encoder");
  }
  check_tokens(ids, 0);
  if (scores.size() / vocabulary() < ids.size()) {
    fail(SYMTRACE_INVALID_ARGUMENT, "there is room for {} scores, but {} tokens have {} each",
         scores.size(), ids.size(), vocabulary());
  }
  if (ids.empty()) {
    return;
  }
  const auto reading = std::make_shared<Reading>(ids, scores, stop);
  scheduler_.submit(reading);
  scheduler_.drive([&] { return reading->mailbox.ended_jobs() != 0; });
  if (const std::exception_ptr failure = reading->mailbox.failure()) {
    std::rethrow_exception(failure);
  }
}

}  // namespace symtrace::tasks
