#include "runtime/tasks/sampling/draws.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace symtrace::tasks {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr size_t kTopHAmong = 100;  // transformers takes the entropy of so many tokens

bool is_on(double cutoff) {
  return cutoff > 0 && cutoff < 1;
}

struct Candidate {
  Scored scored;
  /// Of the weight, which is in proportion to the chance.
  double log = 0;
  double weight = 0;
};

bool is_likelier(const Candidate& left, const Candidate& right) {
  return std::pair(left.scored.score, right.scored.token) >
         std::pair(right.scored.score, left.scored.token);
}

double weight_of(std::span<const Candidate> candidates) {
  double sum = 0;
  for (const Candidate& each : candidates) {
    sum += each.weight;
  }
  return sum;
}

/// The tokens that are left, as one cut-off follows another.
class Field {
 public:
  Field(std::span<const Scored> tokens, double temperature, size_t least) : least_(least) {
    const double top = std::ranges::max(tokens, {}, &Scored::score).score;
    left_.reserve(tokens.size());
    for (const Scored each : tokens) {
      const double log = (each.score - top) / temperature;
      left_.push_back({each, log, std::exp(log)});
    }
  }

  std::span<const Candidate> left() const { return left_; }

  double entropy() const {
    const double total = weight_of(left_);
    double sum = 0;
    for (const Candidate& each : left_) {
      sum += each.weight > 0 ? each.weight * each.log : 0;
    }
    return std::log(total) - sum / total;
  }

  /// These two need the tokens in order.
  void keep_first(size_t count) { left_.resize(std::min(count, left_.size())); }
  void keep_entropy(double share) {
    const double total = weight_of(left_);
    const double log_total = std::log(total);
    const auto term = [&](const Candidate& each) {
      return each.weight > 0 ? each.weight / total * (log_total - each.log) : 0;
    };
    double room = entropy() * share - term(left_[0]);
    size_t count = 1;
    while (count < left_.size() && (room -= term(left_[count])) >= 0) {
      ++count;
    }
    keep_first(share < 1 ? count : left_.size());
  }

  /// Keeps each token that has less than `share` of the chances before it. Halving takes linear
  /// time, which sorting does not.
  template <class Before>
  void keep_share(double share, Before is_before) {
    double room = share * weight_of(left_);
    auto first = left_.begin();
    auto end = left_.end();
    while (end - first > 1) {
      const auto middle = first + (end - first) / 2;
      std::nth_element(first, middle, end, is_before);
      const double weight = weight_of({first, middle});
      if (weight < room) {
        room -= weight;
        first = middle;
      } else {
        end = middle;
      }
    }
    cut(static_cast<size_t>(end - left_.begin()), is_before);
  }

  void keep_typical(double share) {
    const double typical = std::log(weight_of(left_)) - entropy();
    keep_share(share, [typical](const Candidate& left, const Candidate& right) {
      const double first = std::abs(left.log - typical);
      const double second = std::abs(right.log - typical);
      return first < second || (first == second && is_likelier(left, right));
    });
  }

  void keep_weights(double least) {
    const auto rest = std::partition(left_.begin(), left_.end(),
                                     [least](const Candidate& at) { return at.weight >= least; });
    cut(static_cast<size_t>(rest - left_.begin()), is_likelier);
  }

 private:
  template <class Before>
  void cut(size_t count, Before is_before) {
    if (count < least_ && least_ < left_.size()) {
      std::ranges::nth_element(left_, left_.begin() + static_cast<ptrdiff_t>(least_), is_before);
    }
    keep_first(std::max(count, least_));
  }

  std::vector<Candidate> left_;
  size_t least_;
};

std::vector<Scored> allowed(std::span<const float> scores) {
  check_best(greatest(scores));
  std::vector<Scored> tokens;
  tokens.reserve(scores.size());
  for (size_t at = 0; at < scores.size(); ++at) {
    if (scores[at] > -kInfinity) {
      tokens.push_back({static_cast<Token>(at), scores[at]});
    }
  }
  return tokens;
}

bool has_top_k(const Sampling& sampling, size_t vocabulary) {
  return sampling.top_k > 0 && sampling.top_k < vocabulary;
}

Field narrowed(std::span<const float> scores, const Sampling& sampling, size_t least) {
  const size_t top_k = has_top_k(sampling, scores.size()) ? std::max(sampling.top_k, least) : 0;
  const size_t count = sampling.top_h ? kTopHAmong : top_k;
  const std::vector<Scored> tokens = count > 0 ? best_of(scores, count) : allowed(scores);
  if (tokens.empty()) {
    check_best(-kInfinity);
  }
  Field field(tokens, sampling.temperature, least);
  if (sampling.top_h) {
    field.keep_first(kTopHAmong);
    field.keep_entropy(*sampling.top_h);
    field.keep_first(top_k > 0 ? top_k : kTopHAmong);
  }
  if (sampling.top_p < 1) {
    field.keep_share(sampling.top_p, is_likelier);
  }
  if (sampling.min_p > 0) {
    field.keep_weights(sampling.min_p);  // the best token is still there, and weighs 1
  }
  if (sampling.typical_p < 1) {
    field.keep_typical(sampling.typical_p);
  }
  if (is_on(sampling.epsilon_cutoff)) {
    field.keep_weights(sampling.epsilon_cutoff * weight_of(field.left()));
  }
  if (const double eta = sampling.eta_cutoff; is_on(eta)) {
    const double chance = std::min(eta, std::sqrt(eta) * std::exp(-field.entropy()));
    field.keep_weights(chance * weight_of(field.left()));
  }
  return field;
}

double total_of(std::span<const float> sums) {
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

/// The token at `share` of the way through the weights that `rank` admits.
size_t token_at(std::span<const float> weights, Rank rank, std::span<const float> sums,
                double share) {
  // If rounding leaves something over, the last that has any weight is taken.
  double rest = share * total_of(sums);
  size_t block = 0;
  for (size_t at = 0; at < sums.size() && rest >= 0; ++at) {
    block = sums[at] > 0 ? at : block;
    rest -= sums[at];
  }
  rest += sums[block];
  size_t token = block * kBlockTokens;
  const size_t end = std::min(token + kBlockTokens, weights.size());
  for (size_t at = token; at < end && rest >= 0; ++at) {
    if (weights[at] > 0 && rank.admits(weights[at], at)) {
      token = at;
      rest -= weights[at];
    }
  }
  return token;
}

// The tokens within top_p may be thousands, and need not be found. One pass tells whether a token
// that was drawn is among them; if not, the next is drawn from those that are likelier. A draw
// stands with a chance of top_p or more, and else about halves what is left.
Token draw_from_all(Scores scores, const Sampling& sampling, Dice dice) {
  const float top = greatest(scores);
  check_best(top);
  exponentiate(scores, top, static_cast<float>(std::min(1 / sampling.temperature, 1e38)));
  Rank rank{0, scores.size()};
  std::vector<float> sums = block_sums(scores, rank);
  const double room = sampling.top_p * total_of(sums);
  if (sampling.min_p > 0) {
    rank.weight = static_cast<float>(sampling.min_p);
    sums = block_sums(scores, rank);
  }
  for (uint64_t attempt = 0;; ++attempt) {
    const size_t token = token_at(scores, rank, sums, dice.at(attempt).uniform());
    if (sampling.top_p == 1) {
      return static_cast<Token>(token);
    }
    rank = {scores[token], token};
    sums = block_sums(scores, rank);
    if (const double before = total_of(sums); before < room || before == 0) {
      return static_cast<Token>(token);
    }
  }
}

/// The finaliser of SplitMix64.
uint64_t mixed(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

}  // namespace

Dice Dice::at(uint64_t index) const {
  constexpr uint64_t kGolden = 0x9E3779B97F4A7C15;
  return Dice(mixed(mixed(key_ + kGolden) + kGolden * (index + 1)));
}

double Dice::uniform() const {
  return (static_cast<double>(key_ >> 12) + 0.5) * 0x1p-52;
}

double Dice::gumbel() const {
  return -std::log(-std::log(uniform()));
}

std::vector<Scored> survivors(std::span<const float> scores, const Sampling& sampling,
                              size_t least) {
  const Field field = narrowed(scores, sampling, least);
  std::vector<Scored> tokens(field.left().size());
  std::ranges::transform(field.left(), tokens.begin(), &Candidate::scored);
  return tokens;
}

void warp(Scores scores, const Sampling& sampling, size_t least) {
  const std::vector<Scored> tokens = survivors(scores, sampling, least);
  std::ranges::fill(scores, -kInfinity);
  for (const Scored each : tokens) {
    scores[each.token] = static_cast<float>(each.score / sampling.temperature);
  }
}

Token draw(Scores scores, const Sampling& sampling, Dice dice) {
  if (!has_top_k(sampling, scores.size()) && !sampling.top_h && sampling.typical_p >= 1 &&
      !is_on(sampling.epsilon_cutoff) && !is_on(sampling.eta_cutoff)) {
    return draw_from_all(scores, sampling, dice);
  }
  // A race, in which each token has its own number, does not depend on their order.
  const Field field = narrowed(scores, sampling, 1);
  Token winner = 0;
  double best = -1;
  for (const Candidate& each : field.left()) {
    const double speed = each.weight / -std::log(dice.at(each.scored.token).uniform());
    if (speed > best) {
      best = speed;
      winner = each.scored.token;
    }
  }
  return winner;
}

}  // namespace symtrace::tasks
