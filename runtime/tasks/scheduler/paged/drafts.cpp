#include "runtime/tasks/scheduler/paged/drafts.h"

#include <algorithm>
#include <bit>

namespace symtrace::tasks::scheduling {
namespace {

constexpr size_t kLongestGram = 4;
constexpr size_t kLongEcho = 4;
constexpr size_t kMostSkipped = 12;
// How much of a chance each new token decides. After an echo of one token a hit is mostly luck.
constexpr float kLearningRate = 0.1F;
constexpr float kShortLearningRate = 0.04F;

}  // namespace

void Drafts::guess(Tokens text, size_t most, StepWorth& worth, std::vector<Token>& guesses) {
  follow(text);
  float chance = 1;
  const size_t first = guesses.size();
  for (size_t count = 0; echo_.match > 0 && count < most; ++count) {
    chance *= chances_[std::min(echo_.match + count, kLongestMatch)];
    if (!worth.takes(chance)) {
      return;
    }
    const size_t place = echo_.place + count;
    guesses.push_back(place < text.size() ? text[place] : guesses[first + place - text.size()]);
  }
}

void Drafts::follow(Tokens text) {
  const size_t first_new = seen_ == 0 ? text.size() : seen_ + 1;
  if (places_.size() < 2 * kLongestGram * text.size()) {
    places_.assign(std::bit_ceil(3 * kLongestGram * text.size()), 0);
    seen_ = 0;
  }
  while (seen_ < text.size()) {
    const Tokens known = text.first(++seen_);
    if (seen_ >= first_new) {
      if (echo_.match > 0) {
        const bool was_right = text[echo_.place] == known.back();
        float& chance = chances_[echo_.match];
        const float rate = echo_.match == 1 ? kShortLearningRate : kLearningRate;
        chance += rate * ((was_right ? 1.0F : 0.0F) - chance);
        broken_at_ = !was_right && echo_.match >= kLongEcho ? echo_.place : broken_at_;
      }
      echo_ = best_echo(known);
    }
    remember(known);
  }
}

void Drafts::remember(Tokens text) {
  for (size_t order = 1; order <= std::min(kLongestGram, text.size()); ++order) {
    places_[slot_of(text, order)] = static_cast<uint32_t>(text.size());
  }
}

/// Of equally long ones, the first that is tried.
Drafts::Echo Drafts::best_echo(Tokens text) const {
  Echo best;
  const auto consider = [&](size_t place) {
    const size_t most = place < text.size() ? std::min(place, kLongestMatch) : 0;
    size_t match = 0;
    while (match < most && text[place - 1 - match] == text[text.size() - 1 - match]) {
      ++match;
    }
    best = match > best.match ? Echo{place, match} : best;
  };
  if (echo_.match > 0) {
    consider(echo_.place + 1);
  }
  for (size_t skipped = 1; broken_at_ > 0 && skipped <= kMostSkipped; ++skipped) {
    consider(broken_at_ + skipped);
  }
  for (size_t order = std::min(kLongestGram, text.size()); order > 0; --order) {
    consider(places_[slot_of(text, order)]);
  }
  return best;
}

size_t Drafts::slot_of(Tokens text, size_t order) const {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  uint64_t hash = order;
  for (const Token token : text.last(order)) {
    hash = (std::rotl(hash, 29) ^ static_cast<uint32_t>(token)) * kGoldenRatio;
  }
  return hash >> (64 - std::countr_zero(places_.size()));
}

}  // namespace symtrace::tasks::scheduling
