#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/tasks/sampling/passes.h"
#include "tests/unit/catch.h"
#include "tests/unit/tasks/sampling/rows.h"

using namespace symtrace::tasks;
using namespace symtrace::tasks::testing;

namespace {

/// Likes best the token after the last one.
Row counting(Tokens ids) {
  Row row(8, 0);
  row[(ids.back() + 1) % 8] = 2;
  row[(ids.back() + 2) % 8] = 1;
  return row;
}

struct Strict : Guide {
  void mask(Tokens, Scores scores) override { scores[2] = kBanned; }
  bool must_stop(Tokens ids) override { return ids.back() == 5; }
  bool on_token(const Choice& choice) override {
    told.push_back(choice.token);
    return told.size() < patience;
  }

  Ids told;
  size_t patience = 99;
};

using Ranking = std::vector<std::pair<float, Ids>>;

/// Every text of at most 4 tokens after a prompt of one, where 0 ends it.
void rank_all(const Scorer& model, Ids ids, float score, double penalty, Ranking& ranking) {
  if (const size_t count = ids.size() - 1; count == 4 || ids.back() == 0) {
    ranking.emplace_back(score / std::pow(count, penalty), Ids(ids.begin() + 1, ids.end()));
    return;
  }
  Row row = model(ids);
  normalize(row);
  ids.push_back(0);
  for (const float logprob : row) {
    rank_all(model, ids, score + logprob, penalty, ranking);
    ++ids.back();
  }
}

}  // namespace

TEST_CASE("a text ends at an end token or at a limit") {
  const size_t beams = GENERATE(1, 3);
  Order order = order_of({.beams = {beams}, .end_ids = {7, 4}}, {0}, 9);
  Written written = write(order, counting)[0];
  CHECK(tokens_of(written) == Ids{1, 2, 3, 4});
  CHECK(written.ending == Ending::End);
  order.context = 2;
  CHECK(make_writer(order)->most_tokens() == 2);
  written = write(order, counting)[0];
  CHECK(tokens_of(written) == Ids{1, 2});
  CHECK(written.ending == Ending::Length);
  order.most_new = 0;
  CHECK(write(order, counting).at(0).choices.empty());
}

TEST_CASE("a guide masks tokens and stops a text") {
  const size_t beams = GENERATE(1, 2);
  Strict guide;
  Order order = order_of({.beams = {beams}}, {0}, 4);
  order.guide = &guide;
  const Written written = write(order, counting)[0];
  CHECK(tokens_of(written) == Ids{1, 3, 4, 5});
  CHECK(written.ending == Ending::Stop);
  CHECK(guide.told == (beams == 1 ? tokens_of(written) : Ids()));
  if (beams == 1) {
    guide.patience = 6;
    CHECK(tokens_of(write(order, counting)[0]) == Ids{1, 3});
  }
}

TEST_CASE("rules that allow no token are an error") {
  const size_t beams = GENERATE(1, 2);
  const Policy policy{.rules = {.no_repeat_ngram_size = 1}, .beams = {beams}};
  CHECK(write(order_of(policy, {0}, 7), counting)[0].choices.size() == 7);
  CHECK_THROWS_WITH(write(order_of(policy, {0}, 8), counting),
                    "the best score of the next token is -inf: the rules allow none");
}

TEST_CASE("log-probabilities are the model's own") {
  const size_t beams = GENERATE(1, 3);
  const Scorer model = random_model(40, 3);
  Order order = order_of({.rules = {.repetition_penalty = 9}, .beams = {beams}}, {0, 1, 2}, 12);
  order.logprobs = 2;
  Ids ids = order.prompt;
  const Written written = write(order, model)[0];
  for (const Choice& choice : written.choices) {
    Row row = model(ids);
    normalize(row);
    CHECK(choice.logprob == row[choice.token]);
    REQUIRE(choice.top.size() == 2);
    CHECK(choice.top[0].logprob == greatest(row));
    CHECK(choice.top[1].token == best_of(row, 2)[1].token);
    ids.push_back(choice.token);
  }
}

TEST_CASE("a witness replaces scores and leads") {
  struct Leader : Witness {
    void see(Tokens, Scores scores) override { scores[6] = 3; }
    std::optional<Token> lead(Tokens, std::span<const float> scores) override {
      last.assign(scores.begin(), scores.end());
      return 0;
    }
    Row last;
  } leader;
  Order order = order_of({.sampling = {true, 0.5, {}, 2}}, {0}, 2);
  order.witness = &leader;
  CHECK(tokens_of(write(order, counting)[0]) == Ids{0, 0});
  CHECK(leader.last == Row{kBanned, 4, kBanned, kBanned, kBanned, kBanned, 6, kBanned});
}

TEST_CASE("draws depend on the seed and the stream") {
  const size_t beams = GENERATE(1, 2);
  Order order = order_of({.sampling = {true, 2}, .beams = {beams}}, {0}, 12);
  std::set<Ids> texts;
  for (int each = 0; each < 18; ++each) {
    order.seed = each % 3;
    order.stream = each / 3 % 3;
    texts.insert(tokens_of(write(order, random_model(30, 1))[0]));
  }
  CHECK(texts.size() == 9);
}

TEST_CASE("enough beams find the best of all texts") {
  const double penalty = GENERATE(0.0, 1.0, -0.5);
  for (int seed = 0; seed < 5; ++seed) {
    const Scorer model = random_model(4, seed);
    Ranking ranking;
    rank_all(model, {1}, 0, penalty, ranking);
    std::ranges::sort(ranking, std::greater());
    const Policy policy{.beams = {108, 9, penalty, EarlyStopping::Never}, .end_ids = {0}};
    const std::vector<Written> found = write(order_of(policy, {1}, 4), model);
    REQUIRE(found.size() == 9);
    for (size_t at = 0; at < found.size(); ++at) {
      CHECK(tokens_of(found[at]) == ranking[at].second);
      CHECK(std::abs(found[at].score - ranking[at].first) < 1e-5);
    }
  }
}

TEST_CASE("each beam goes on from its parent") {
  const auto writer = make_writer(order_of({.beams = {5}, .end_ids = {0, 1}}, {3, 4}, 9));
  std::vector<Ids> before{{3}};
  while (!writer->lines().empty()) {
    std::vector<Ids> now;
    std::vector<Row> rows;
    for (const Line& line : writer->lines()) {
      CHECK(Ids(line.ids.begin(), line.ids.end() - 1) == before.at(line.parent));
      CHECK(line.ids.size() <= writer->most_tokens());
      now.emplace_back(line.ids.begin(), line.ids.end());
      rows.push_back(random_model(12, 0)(line.ids));
    }
    CHECK(now.size() <= writer->most_lines());
    writer->advance(std::vector<Scores>(rows.begin(), rows.end()));
    before = now;
  }
}

TEST_CASE("a drawn beam's first token follows its chance") {
  // Two of three tokens are drawn, and the likelier is returned: 1, only if 0 was not drawn.
  const Scorer model = [](Tokens) { return Row{std::log(0.5F), std::log(0.3F), std::log(0.2F)}; };
  Order order = order_of({.sampling = {true}, .beams = {2}}, {0}, 1);
  int count = 0;
  for (order.seed = 0; order.seed < 4000; ++order.seed) {
    count += tokens_of(write(order, model)[0])[0];
  }
  CHECK(std::abs(count / 4000.0 - (0.3 * 0.2 / 0.7 + 0.2 * 0.3 / 0.8)) < 0.02);
}
