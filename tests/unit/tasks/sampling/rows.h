// Made-up scores, and a loop that feeds them to a search.
#pragma once

#include <functional>
#include <limits>
#include <random>

#include "runtime/tasks/sampling/writer.h"

namespace symtrace::tasks::testing {

constexpr float kBanned = -std::numeric_limits<float>::infinity();

using Row = std::vector<float>;
using Ids = std::vector<Token>;
using Scorer = std::function<Row(Tokens)>;

inline Row random_row(size_t size, uint64_t seed, float spread = 2) {
  std::mt19937_64 random(seed);
  std::normal_distribution<float> normal(0, spread);
  Row row(size);
  for (float& score : row) {
    score = normal(random);
  }
  return row;
}

/// A model whose scores depend on the whole of the line.
inline Scorer random_model(size_t size, uint64_t seed) {
  return [=](Tokens ids) {
    uint64_t hash = seed;
    for (const Token token : ids) {
      hash = hash * 1000003 + token + 1;
    }
    return random_row(size, hash);
  };
}

inline void run(Search& search, const Scorer& model) {
  while (!search.lines().empty()) {
    std::vector<Row> rows;
    for (const Line& line : search.lines()) {
      rows.push_back(model(line.ids));
    }
    search.advance(std::vector<Scores>(rows.begin(), rows.end()));
  }
}

inline Order order_of(const Policy& policy, Ids prompt, size_t most_new) {
  return {.policy = std::make_shared<Policy>(policy), .prompt = prompt, .most_new = most_new};
}

inline std::vector<Written> write(const Order& order, const Scorer& model) {
  const std::unique_ptr<Writer> writer = make_writer(order);
  run(*writer, model);
  return {writer->written().begin(), writer->written().end()};
}

inline Ids tokens_of(const Written& written) {
  Ids tokens;
  for (const Choice& choice : written.choices) {
    tokens.push_back(choice.token);
  }
  return tokens;
}

}  // namespace symtrace::tasks::testing
