#include "runtime/tasks/sampling/writer.h"

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/sampling/beams.h"
#include "runtime/tasks/sampling/draws.h"
#include "runtime/tasks/sampling/logprobs.h"
#include "runtime/tasks/sampling/referee.h"

namespace symtrace::tasks {
namespace {

/// Greedy or sampled.
class LoneWriter final : public Writer {
 public:
  explicit LoneWriter(Order order)
      : order_(std::move(order)), referee_(order_), ids_(order_.prompt), line_{ids_} {}

  std::span<const Line> lines() const override { return {&line_, is_over_ ? 0U : 1U}; }
  size_t most_tokens() const override { return referee_.most_tokens(); }
  bool takes_drafts() const override { return order_.takes_drafts; }
  std::span<const Written> written() const override { return {&written_, 1}; }

  void advance(std::span<const Scores> rows) override {
    const Scores scores = rows[0];
    if (order_.witness != nullptr) {
      order_.witness->see(ids_, scores);
    }
    logprobs_.read(scores, order_.logprobs);
    referee_.apply(ids_, tally_, scores);
    const std::optional<Token> led = ask_witness(scores);
    append(led ? *led : choose(scores));
  }

 private:
  std::optional<Token> ask_witness(Scores scores) const {
    if (order_.witness == nullptr) {
      return std::nullopt;
    }
    std::vector<float> warped(scores.begin(), scores.end());
    if (!order_.policy->sampling.is_greedy()) {
      warp(warped, order_.policy->sampling);
    }
    const std::optional<Token> token = order_.witness->lead(ids_, warped);
    if (token && static_cast<size_t>(*token) >= scores.size()) {
      refuse("got token {}, expected one below {}", *token, scores.size());
    }
    return token;
  }

  Token choose(Scores scores) const {
    if (const Sampling& sampling = order_.policy->sampling; !sampling.is_greedy()) {
      return draw(scores, sampling,
                  Dice(order_.seed).at(order_.stream).at(written_.choices.size()));
    }
    const std::vector<Scored> best = best_of(scores, 1);
    check_best(best.empty() ? greatest(scores) : best[0].score);
    return best[0].token;
  }

  void append(Token token) {
    ids_.push_back(token);
    line_.ids = ids_;
    referee_.count(token, tally_);
    written_.choices.push_back(logprobs_.of(token));
    const bool goes_on = order_.guide == nullptr || order_.guide->on_token(written_.choices.back());
    std::optional<Ending> ending = referee_.ending_of(ids_);
    if (!goes_on && ending != Ending::End) {
      ending = Ending::Stop;
    }
    is_over_ = ending.has_value();
    written_.ending = ending.value_or(Ending::Length);
  }

  const Order order_;
  const Referee referee_;
  std::vector<Token> ids_;
  Line line_;
  Tally tally_;
  Logprobs logprobs_;
  Written written_;
  bool is_over_ = order_.most_new == 0;
};

}  // namespace

std::unique_ptr<Writer> make_writer(Order order) {
  if (order.policy->beams.num_beams > 1) {
    return make_beam_writer(std::move(order));
  }
  return std::make_unique<LoneWriter>(std::move(order));
}

}  // namespace symtrace::tasks
