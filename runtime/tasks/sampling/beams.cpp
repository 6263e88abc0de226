#include "runtime/tasks/sampling/beams.h"

#include <algorithm>
#include <cmath>

#include "runtime/tasks/sampling/draws.h"
#include "runtime/tasks/sampling/logprobs.h"
#include "runtime/tasks/sampling/referee.h"

namespace symtrace::tasks {
namespace {

// transformers fills the places that have no real beam with ones of this score. Here they are
// empty.
constexpr float kDead = -1e9F;
constexpr size_t kNoLink = std::numeric_limits<size_t>::max();

/// Beams share the choices that they began with.
struct Link {
  Choice choice;
  size_t before = kNoLink;
};

struct Beam {
  std::vector<Token> ids;
  Tally tally;
  /// The sum of its tokens' log-probabilities, after the rules.
  float score = 0;
  size_t link = kNoLink;
};

/// A beam with one more token.
struct Branch {
  size_t parent = 0;
  Token token = 0;
  float score = 0;
  /// The score, with noise if branches are drawn.
  double priority = 0;
};

struct Finished {
  size_t link = kNoLink;
  Ending ending = Ending::Length;
  float score = 0;
};

class BeamWriter final : public Writer {
 public:
  explicit BeamWriter(Order order)
      : order_(std::move(order)), referee_(order_), logprobs_(settings_.num_beams) {
    written_.resize(settings_.num_return_sequences);
    if (order_.most_new > 0) {
      beams_.push_back({order_.prompt});
      lines_.push_back({beams_[0].ids});
    }
  }

  std::span<const Line> lines() const override { return lines_; }
  size_t most_lines() const override { return settings_.num_beams; }
  size_t most_tokens() const override { return referee_.most_tokens(); }
  std::span<const Written> written() const override { return written_; }

  void advance(std::span<const Scores> rows) override {
    std::vector<Branch> branches;
    for (size_t parent = 0; parent < beams_.size(); ++parent) {
      branch_out(parent, rows[parent], branches);
    }
    ++steps_;
    const size_t count = std::min(branch_count(), branches.size());
    std::ranges::partial_sort(branches, branches.begin() + static_cast<ptrdiff_t>(count), {},
                              [](const Branch& branch) {
                                return std::tuple(-branch.priority, branch.parent, branch.token);
                              });
    branches.resize(count);
    grow(retire(branches));
    if (is_settled()) {
      conclude();
    }
  }

 private:
  /// Even if each beam's best tokens are all the end tokens, enough branches go on.
  size_t least_for_each() const { return std::max<size_t>(2, 1 + order_.policy->end_ids.size()); }
  size_t branch_count() const { return least_for_each() * settings_.num_beams; }

  void branch_out(size_t parent, Scores scores, std::vector<Branch>& branches) {
    const Beam& beam = beams_[parent];
    const Sampling& sampling = order_.policy->sampling;
    if (order_.witness != nullptr) {
      order_.witness->see(beam.ids, scores);
    }
    logprobs_[parent].read(scores, order_.logprobs);
    normalize(scores);
    referee_.apply(beam.ids, beam.tally, scores, parent == 0);
    const bool draws = !sampling.is_greedy();
    if ((draws || settings_.renormalize_logits) &&
        greatest(scores) == -std::numeric_limits<float>::infinity()) {
      return;
    }
    if (draws) {
      warp(scores, sampling, least_for_each());
    }
    if (settings_.renormalize_logits) {
      normalize(scores);
    }
    if (order_.witness != nullptr) {
      order_.witness->lead(beam.ids, scores);
    }
    const auto add = [&](Token token, double noise) {
      if (const float score = beam.score + scores[token]; score > kDead) {
        branches.push_back({parent, token, score, score + noise});
      }
    };
    if (!draws) {
      for (const Scored each : best_of(scores, branch_count())) {
        add(each.token, 0);
      }
      return;
    }
    const Dice dice = Dice(order_.seed).at(order_.stream).at(steps_).at(parent);
    for (size_t token = 0; token < scores.size(); ++token) {
      if (scores[token] > kDead) {
        add(static_cast<Token>(token), dice.at(token).gumbel());
      }
    }
  }

  /// Takes the branches that end among the finished texts, and gives the best of the others.
  std::vector<Branch> retire(std::span<const Branch> branches) {
    const bool are_by_score = order_.policy->sampling.is_greedy();
    std::vector<Branch> open;
    for (size_t place = 0; place < branches.size(); ++place) {
      if (are_by_score && open.size() == settings_.num_beams) {
        break;
      }
      const Branch& branch = branches[place];
      std::vector<Token>& ids = beams_[branch.parent].ids;
      ids.push_back(branch.token);
      const std::optional<Ending> ending = referee_.ending_of(ids);
      ids.pop_back();
      if (!ending) {
        open.push_back(branch);
      } else if (place < settings_.num_beams) {  // the later ones are only a reserve
        finished_.push_back({link(branch), *ending, per_length(branch.score, steps_)});
      }
    }
    keep_best(finished_);
    keep_best(open);
    return open;
  }

  template <class Item>
  void keep_best(std::vector<Item>& items) const {
    std::ranges::stable_sort(items, std::greater(), &Item::score);
    items.resize(std::min(items.size(), settings_.num_beams));
  }

  size_t link(const Branch& branch) {
    links_.push_back({logprobs_[branch.parent].of(branch.token), beams_[branch.parent].link});
    return links_.size() - 1;
  }

  void grow(std::span<const Branch> branches) {
    spare_.resize(branches.size());
    lines_.clear();
    for (size_t at = 0; at < branches.size(); ++at) {
      const Branch& branch = branches[at];
      Beam& beam = spare_[at] = beams_[branch.parent];
      beam.ids.push_back(branch.token);
      referee_.count(branch.token, beam.tally);
      beam.score = branch.score;
      beam.link = link(branch);
      lines_.push_back({beam.ids, branch.parent});
    }
    beams_.swap(spare_);
  }

  float per_length(float score, size_t length) const {
    const double divisor = std::pow(static_cast<double>(length), settings_.length_penalty);
    return score / static_cast<float>(std::clamp(divisor, 1e-37, 1e38));
  }

  /// Whether no open beam is likely to do better than those that have finished.
  bool is_settled() const {
    if (beams_.empty() || finished_.size() < settings_.num_beams) {
      return beams_.empty();
    }
    if (settings_.early_stopping == EarlyStopping::Yes) {
      return true;
    }
    const bool may_gain =
        settings_.early_stopping == EarlyStopping::Never && settings_.length_penalty > 0;
    return per_length(beams_[0].score, may_gain ? order_.most_new : steps_) <=
           finished_.back().score;
  }

  void conclude() {
    lines_.clear();
    if (finished_.empty()) {
      check_best(-std::numeric_limits<float>::infinity());
    }
    for (size_t at = 0; at < written_.size(); ++at) {
      // If the rules allow fewer texts than are wanted, they are repeated.
      const Finished& finished = finished_[at % finished_.size()];
      Written& written = written_[at] = {{}, finished.ending, finished.score};
      for (size_t each = finished.link; each != kNoLink; each = links_[each].before) {
        written.choices.push_back(links_[each].choice);
      }
      std::ranges::reverse(written.choices);
    }
  }

  const Order order_;
  const Beams& settings_ = order_.policy->beams;
  const Referee referee_;
  std::vector<Logprobs> logprobs_;
  /// Best first.
  std::vector<Beam> beams_;
  std::vector<Beam> spare_;
  std::vector<Line> lines_;
  std::vector<Link> links_;
  std::vector<Finished> finished_;
  std::vector<Written> written_;
  size_t steps_ = 0;
};

}  // namespace

std::unique_ptr<Writer> make_beam_writer(Order order) {
  return std::make_unique<BeamWriter>(std::move(order));
}

}  // namespace symtrace::tasks
