#include "runtime/tasks/sampling/referee.h"

#include <algorithm>
#include <cmath>

namespace symtrace::tasks {
namespace {

constexpr float kBanned = -std::numeric_limits<float>::infinity();

bool has(Scores scores, Token token) {
  return static_cast<size_t>(token) < scores.size();
}

void ban(Scores scores, Token token) {
  if (has(scores, token)) {
    scores[token] = kBanned;
  }
}

void ban(Scores scores, Tokens tokens) {
  for (const Token token : tokens) {
    ban(scores, token);
  }
}

void force(Scores scores, Tokens tokens) {
  if (std::ranges::none_of(tokens, [&](Token token) { return has(scores, token); })) {
    return;
  }
  std::ranges::fill(scores, kBanned);
  for (const Token token : tokens) {
    if (has(scores, token)) {
      scores[token] = 0;
    }
  }
}

void scale(Scores scores, Token token, float penalty) {
  if (has(scores, token)) {
    float& score = scores[token];
    score = score < 0 ? score * penalty : score / penalty;
  }
}

/// transformers passes over a run that is longer than the text so far.
bool is_one_short_of(Tokens ids, Tokens run) {
  return !run.empty() && run.size() <= ids.size() &&
         std::ranges::equal(ids.last(run.size() - 1), run.first(run.size() - 1));
}

std::vector<Token> distinct(Tokens tokens) {
  std::vector<Token> sorted(tokens.begin(), tokens.end());
  std::ranges::sort(sorted);
  sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
  return sorted;
}

auto by_first(size_t count) {
  return [count](const Token* left, const Token* right) {
    return std::lexicographical_compare(left, left + count, right, right + count);
  };
}

}  // namespace

Ngrams::Ngrams(Tokens text, size_t size) : size_(size) {
  for (size_t at = 0; size > 0 && size <= text.size() - at; ++at) {
    runs_.push_back(&text[at]);
  }
  std::ranges::sort(runs_, by_first(size));
  const auto are_alike = [size](const Token* left, const Token* right) {
    return std::equal(left, left + size, right);
  };
  runs_.erase(std::unique(runs_.begin(), runs_.end(), are_alike), runs_.end());
}

void Ngrams::ban_repeats(Tokens ids, Scores scores) const {
  if (runs_.empty() || ids.size() < size_ - 1) {
    return;
  }
  const Token* head = ids.last(size_ - 1).data();
  const auto [first, end] = std::equal_range(runs_.begin(), runs_.end(), head, by_first(size_ - 1));
  for (auto run = first; run != end; ++run) {
    ban(scores, (*run)[size_ - 1]);
  }
}

Referee::Referee(const Order& order)
    : order_(order),
      rules_(order.policy->rules),
      prompt_tokens_(distinct(rules_.repetition_penalty == 1 ? Tokens() : order.prompt)),
      source_tokens_(distinct(rules_.encoder_repetition_penalty == 1 ? Tokens() : order.source)),
      prompt_ngrams_(order.prompt, rules_.no_repeat_ngram_size),
      source_ngrams_(order.source, rules_.encoder_no_repeat_ngram_size) {}

void Referee::apply(Tokens ids, const Tally& tally, Scores scores, bool is_best) const {
  const size_t written = ids.size() - order_.prompt.size();
  for (const Bias& bias : rules_.sequence_bias) {
    if (is_one_short_of(ids, bias.tokens) && has(scores, bias.tokens.back())) {
      scores[bias.tokens.back()] += bias.amount;
    }
  }
  penalize(is_best ? source_tokens_ : Tokens(), tally, scores);
  ban_by_history(ids, scores);
  if (rules_.min_new_tokens ? written < *rules_.min_new_tokens : ids.size() < rules_.min_length) {
    ban(scores, order_.policy->end_ids);
  }
  if (rules_.forced_bos_token_id && ids.size() == 1) {
    force(scores, Tokens(&*rules_.forced_bos_token_id, 1));
  }
  if (written + 1 == order_.most_new) {
    force(scores, rules_.forced_eos_token_id);
  }
  if (rules_.remove_invalid_values) {
    constexpr float kMost = std::numeric_limits<float>::max();
    for (float& score : scores) {
      score = std::isnan(score) ? 0 : std::clamp(score, -kMost, kMost);
    }
  }
  hasten_end(written, scores);
  ban(scores, rules_.suppress_tokens);
  if (written == (order_.prompt.size() == 1 && rules_.forced_bos_token_id ? 1 : 0)) {
    ban(scores, rules_.begin_suppress_tokens);
  }
  if (order_.guide != nullptr) {
    order_.guide->mask(ids, scores);
  }
}

void Referee::penalize(Tokens source, const Tally& tally, Scores scores) const {
  for (const Token token : source) {
    scale(scores, token, static_cast<float>(1 / rules_.encoder_repetition_penalty));
  }
  const auto penalty = static_cast<float>(rules_.repetition_penalty);
  for (const Token token : prompt_tokens_) {
    scale(scores, token, penalty);
  }
  for (const Count& count : tally) {
    if (!count.is_in_prompt) {
      scale(scores, count.token, penalty);
    }
    scores[count.token] -=
        static_cast<float>(rules_.presence_penalty + rules_.frequency_penalty * count.times);
  }
}

void Referee::ban_by_history(Tokens ids, Scores scores) const {
  prompt_ngrams_.ban_repeats(ids, scores);
  source_ngrams_.ban_repeats(ids, scores);
  // The runs that end with a new token differ from beam to beam, and are too few to sort.
  if (const size_t size = rules_.no_repeat_ngram_size; size > 0) {
    for (size_t last = std::max(order_.prompt.size(), size - 1); last < ids.size(); ++last) {
      if (is_one_short_of(ids, ids.subspan(last + 1 - size, size))) {
        ban(scores, ids[last]);
      }
    }
  }
  for (const std::vector<Token>& word : rules_.bad_words_ids) {
    if (is_one_short_of(ids, word) && (word.size() > 1 || !is_end(word[0]))) {
      ban(scores, word.back());
    }
  }
}

void Referee::hasten_end(size_t written, Scores scores) const {
  const int64_t excess = static_cast<int64_t>(written) - rules_.decay_start;
  if (excess <= 0 || rules_.decay_factor == 1) {
    return;
  }
  const double growth = std::pow(rules_.decay_factor, static_cast<double>(excess)) - 1;
  for (const Token end : order_.policy->end_ids) {
    if (has(scores, end) && std::isfinite(scores[end])) {
      scores[end] += std::abs(scores[end]) * static_cast<float>(std::clamp(growth, -1e30, 1e30));
    }
  }
}

void Referee::count(Token token, Tally& tally) const {
  if (rules_.repetition_penalty == 1 && rules_.presence_penalty == 0 &&
      rules_.frequency_penalty == 0) {
    return;
  }
  if (const auto found = std::ranges::find(tally, token, &Count::token); found != tally.end()) {
    ++found->times;
  } else {
    tally.push_back({token, 1, std::ranges::binary_search(prompt_tokens_, token)});
  }
}

std::optional<Ending> Referee::ending_of(Tokens ids) const {
  if (is_end(ids.back())) {
    return Ending::End;
  }
  if (order_.guide != nullptr && order_.guide->must_stop(ids)) {
    return Ending::Stop;
  }
  if (ids.size() - order_.prompt.size() >= order_.most_new || ids.size() > order_.context) {
    return Ending::Length;
  }
  return std::nullopt;
}

// The last token is chosen, but never read.
size_t Referee::most_tokens() const {
  const size_t start = order_.prompt.size();
  const size_t room = std::max(order_.context, start) - start;
  return start + std::min(std::max<size_t>(order_.most_new, 1) - 1, room);
}

bool Referee::is_end(Token token) const {
  const std::vector<Token>& ends = order_.policy->end_ids;
  return std::ranges::find(ends, token) != ends.end();
}

}  // namespace symtrace::tasks
