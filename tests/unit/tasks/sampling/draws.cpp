#include "runtime/tasks/sampling/draws.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/unit/catch.h"
#include "tests/unit/tasks/sampling/rows.h"

using namespace symtrace::tasks;
using namespace symtrace::tasks::testing;

namespace {

Row logs_of(Row chances) {
  for (float& each : chances) {
    each = std::log(each);
  }
  return chances;
}

Ids kept(const Row& row, const Sampling& sampling, size_t least = 1) {
  Ids tokens;
  for (const Scored each : survivors(row, sampling, least)) {
    tokens.push_back(each.token);
  }
  std::ranges::sort(tokens);
  return tokens;
}

Token drawn(Row row, const Sampling& sampling, uint64_t seed) {
  return draw(row, sampling, Dice(seed).at(0));
}

}  // namespace

TEST_CASE("the best scores are those that a sort finds") {
  for (const size_t size : {1, 7, 33, 500, 4099, 50257}) {
    for (const size_t count : {1, 2, 8, 50, 1000}) {
      Row row = random_row(size, size + count);
      for (size_t at = 0; at < size; ++at) {  // with ties, and bans
        row[at] = at % 5 == 3 ? kBanned : std::round(row[at] * 8);
      }
      Ids wanted(size);
      std::iota(wanted.begin(), wanted.end(), 0);
      std::ranges::stable_sort(wanted, std::greater(), [&](Token at) { return row[at]; });
      const float last = row[wanted[std::min(count, size) - 1]];
      std::erase_if(wanted, [&](Token at) { return row[at] < last || row[at] == kBanned; });
      Ids found;
      for (const Scored each : best_of(row, count)) {
        found.push_back(each.token);
      }
      CAPTURE(size, count);
      CHECK(found == wanted);
    }
  }
}

TEST_CASE("a score that is no number is found in any place") {
  for (size_t at = 0; at < 1100; at += 13) {
    Row row = random_row(1100, at);
    row[at] = NAN;
    CHECK(std::isnan(greatest(row)));
    CHECK_THROWS_WITH(best_of(row, 3), "the best score of the next token is nan");
    CHECK_THROWS_WITH(drawn(row, {}, 0), "the best score of the next token is nan");
  }
  CHECK_THROWS(drawn(Row(9, kBanned), {}, 0));
  CHECK_THROWS(drawn(Row(9, kBanned), {.top_k = 2}, 0));
}

TEST_CASE("powers and log-probabilities are as exact as floats") {
  const Row row = random_row(50257, 1, 12);
  const float top = greatest(row);
  Row powers = row;
  Row logs = row;
  exponentiate(powers, top, 1);
  normalize(logs);
  double sum = 0;
  for (const float score : row) {
    sum += std::exp(score - static_cast<double>(top));
  }
  double worst_power = 0;
  double worst_log = 0;
  for (size_t at = 0; at < row.size(); ++at) {
    const double gap = row[at] - top;
    const double log = gap - std::log(sum);
    worst_power =
        std::max(worst_power, gap < -87 ? powers[at] : std::abs(powers[at] / std::exp(gap) - 1));
    worst_log = std::max(worst_log, std::abs(logs[at] - log) / (1 - log));
  }
  CHECK(worst_power < 4e-7);
  CHECK(worst_log < 4e-7);
}

TEST_CASE("each cut-off keeps its own tokens") {
  const Row row = logs_of({0.1F, 0.4F, 0.05F, 0.25F, 0.2F, 0});
  CHECK(kept(row, {}) == Ids{0, 1, 2, 3, 4});
  CHECK(kept(row, {.top_k = 2}) == Ids{1, 3});
  CHECK(kept(row, {.top_p = 0.66}) == Ids{1, 3, 4});
  CHECK(kept(row, {.top_p = 0.64}) == Ids{1, 3});
  CHECK(kept(row, {.top_p = 0}) == Ids{1});
  CHECK(kept(row, {.top_p = 0}, 3) == Ids{1, 3, 4});
  CHECK(kept(row, {.temperature = 0.5, .top_p = 0.55}) == Ids{1});
  CHECK(kept(row, {.top_k = 2, .top_p = 0.6}) == Ids{1});
  CHECK(kept(row, {.min_p = 0.2}) == Ids{0, 1, 3, 4});
  CHECK(kept(row, {.min_p = 1}, 2) == Ids{1, 3});
  // The entropy is 1.415, and its terms are 0.367, 0.347, 0.322, 0.230 and 0.150.
  CHECK(kept(row, {.top_h = 0.6}) == Ids{1, 3});
  CHECK(kept(row, {.typical_p = 0.3}) == Ids{3, 4});
  CHECK(kept(row, {.epsilon_cutoff = 0.15}) == Ids{1, 3, 4});
  CHECK(kept(row, {.epsilon_cutoff = 0.9}) == Ids{1});
  CHECK(kept(row, {.eta_cutoff = 0.15}) == Ids{0, 1, 3, 4});
}

TEST_CASE("draws follow the chances of the survivors") {
  // The tokens lie in several blocks, and three of them tie across top_p.
  const Row chances{0.1F, 0.3F, 0.04F, 0.1F, 0.2F, 0.1F, 0.16F};
  Row row(1300, kBanned);
  for (size_t at = 0; at < chances.size(); ++at) {
    row[at * 213] = std::log(chances[at]);
  }
  const Sampling sampling = GENERATE(
      Sampling{}, Sampling{.temperature = 3}, Sampling{.top_p = 0.8}, Sampling{.top_p = 0.35},
      Sampling{.top_p = 0}, Sampling{.top_p = 0.9, .min_p = 0.5}, Sampling{.temperature = 1e-300},
      Sampling{.temperature = 0.7, .top_k = 3}, Sampling{.typical_p = 0.5});
  constexpr int kDraws = 8000;
  std::vector<int> counts(row.size());
  for (int seed = 0; seed < kDraws; ++seed) {
    ++counts[drawn(row, sampling, seed)];
  }
  const Ids tokens = kept(row, sampling);
  const auto weight = [&](Token at) {
    return std::exp((row[at] - row[213]) / sampling.temperature);
  };
  double total = 0;
  int among = 0;
  for (const Token token : tokens) {
    total += weight(token);
    among += counts[token];
  }
  CHECK(among == kDraws);
  for (const Token token : tokens) {
    const double chance = weight(token) / total;
    CHECK(std::abs(counts[token] - kDraws * chance) <=
          4 * std::sqrt(kDraws * chance * (1 - chance)));
  }
}

TEST_CASE("a draw from many tokens stays within top_p, and reaches its edge") {
  const Row row = random_row(20000, 5, 1);
  const Ids tokens = kept(row, {.top_p = 0.3});
  float edge = -kBanned;
  float lowest = -kBanned;
  for (const Token token : tokens) {
    edge = std::min(edge, row[token]);
  }
  for (int seed = 0; seed < 500; ++seed) {
    lowest = std::min(lowest, row[drawn(row, {.top_p = 0.3}, seed)]);
  }
  CHECK(lowest >= edge);
  CHECK(lowest < edge + 0.02);
}
