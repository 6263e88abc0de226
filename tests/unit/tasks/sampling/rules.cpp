#include <cmath>
#include <nlohmann/json.hpp>

#include "runtime/tasks/sampling/referee.h"
#include "tests/unit/catch.h"
#include "tests/unit/tasks/sampling/rows.h"

using namespace symtrace::tasks;
using namespace symtrace::tasks::testing;

namespace {

constexpr float X = kBanned;

Policy policy_of(const std::string& generation) {
  return read_policy(nlohmann::json::parse(generation));
}

/// The scores after a prompt and some new tokens, of at most 4. The end is 5, and the source 3 4 3.
Row ruled(const Rules& rules, const Ids& prompt, const Ids& written = {}) {
  Order order = order_of({.rules = rules, .end_ids = {5}}, prompt, 4);
  order.source = {3, 4, 3};
  const Referee referee(order);
  Ids ids = prompt;
  Tally tally;
  for (const Token token : written) {
    ids.push_back(token);
    referee.count(token, tally);
  }
  Row row{4, -4, 4, 4, -4, 4};
  referee.apply(ids, tally, row);
  return row;
}

Row ruled(const char* rules, const Ids& prompt, const Ids& written = {}) {
  return ruled(policy_of(std::string("{\"rules\": {") + rules + "}}").rules, prompt, written);
}

}  // namespace

TEST_CASE("penalties") {
  CHECK(ruled(R"("repetition_penalty": 2)", {0, 1, 0}, {0, 2, 2}) == Row{2, -8, 2, 4, -4, 4});
  CHECK(ruled(R"("encoder_repetition_penalty": 2)", {0}) == Row{4, -4, 4, 8, -2, 4});
  CHECK(ruled({.presence_penalty = 1, .frequency_penalty = 0.25}, {0, 1}, {2, 1, 2}) ==
        Row{4, -5.25, 2.5, 4, -4, 4});
  const char* decay = R"("exponential_decay_length_penalty": [1, 1.5])";
  CHECK(ruled(decay, {0}, {1})[5] == 4);
  CHECK(ruled(decay, {0}, {1, 1, 1})[5] == 9);
}

TEST_CASE("a bias comes before a penalty, and the last for its tokens counts") {
  const char* rules = R"("repetition_penalty": 2,
      "sequence_bias": [[[2], 9.0], [[0, 2, 3], 1.0], [[2], 2.0], [[4], -1e300]])";
  CHECK(ruled(rules, {1, 0, 2}) == Row{2, -8, 3, 5, X, 4});
  CHECK(ruled(rules, {0, 2})[3] == 4);
}

TEST_CASE("runs of tokens are not repeated") {
  CHECK(ruled(R"("no_repeat_ngram_size": 1)", {0}, {2}) == Row{X, -4, X, 4, -4, 4});
  CHECK(ruled(R"("no_repeat_ngram_size": 2)", {0, 1, 0}, {2, 0, 3, 0}) == Row{4, X, X, X, -4, 4});
  CHECK(ruled(R"("no_repeat_ngram_size": 3)", {1, 0}, {2, 0, 3, 1, 0}) == Row{4, -4, X, 4, -4, 4});
  CHECK(ruled(R"("no_repeat_ngram_size": 1e18)", {1}, {1}) == Row{4, -4, 4, 4, -4, 4});
  CHECK(ruled(R"("encoder_no_repeat_ngram_size": 2)", {0}, {4}) == Row{4, -4, 4, X, -4, 4});
  CHECK(ruled(R"("bad_words_ids": [[5], [1], [0, 2], [3, 4]])", {3, 0}) == Row{4, X, X, 4, -4, 4});
}

TEST_CASE("rules for a place") {
  CHECK(ruled(R"("min_length": 3)", {0}, {1})[5] == X);
  CHECK(ruled(R"("min_length": 3)", {0, 0}, {1})[5] == 4);
  CHECK(ruled(R"("min_length": 3, "min_new_tokens": 1)", {0}, {1})[5] == 4);
  const char* forced =
      R"("forced_bos_token_id": 1, "forced_eos_token_id": [4, 5], "begin_suppress_tokens": [1])";
  CHECK(ruled(forced, {0}) == Row{X, 0, X, X, X, X});
  CHECK(ruled(forced, {0}, {1}) == Row{4, X, 4, 4, -4, 4});
  CHECK(ruled(forced, {0, 0}) == Row{4, X, 4, 4, -4, 4});
  CHECK(ruled(forced, {0}, {1, 2, 3}) == Row{X, X, X, X, 0, 0});
}

TEST_CASE("a token that the vocabulary lacks is passed over") {
  const char* rules = R"("suppress_tokens": [-7, 6, 4294967296], "begin_suppress_tokens": [1e30],
      "bad_words_ids": [[6], [], [-1]], "sequence_bias": [[[99], 1.0], [[], 1.0]],
      "forced_bos_token_id": 6, "forced_eos_token_id": -1, "repetition_penalty": 2,
      "no_repeat_ngram_size": 1)";
  CHECK(ruled(rules, {77}) == Row{4, -4, 4, 4, -4, 4});
}

TEST_CASE("a damaged setting is named") {
  CHECK_THROWS_WITH(policy_of(R"({"rules": {"min_length": "3"}})"),
                    "symtrace.json: min_length is \"3\", expected an int");
  for (const char* generation :
       {R"({"rules": []})", R"({"end_ids": [[2]]})", R"({"sampling": {"top_k": 1.5}})",
        R"({"rules": {"sequence_bias": [[[1]]]}})", R"({"rules": {"bad_words_ids": 3}})",
        R"({"rules": {"exponential_decay_length_penalty": [1]}})",
        R"({"beams": {"early_stopping": "soon"}})"}) {
    CAPTURE(generation);
    CHECK_THROWS(policy_of(generation));
  }
}

TEST_CASE("a setting out of range is refused by name") {
  CHECK_NOTHROW(check_policy(policy_of("{}")));
  CHECK_NOTHROW(check_policy({.sampling = {true}, .beams = {1, 9}}));
  CHECK_THROWS_WITH(check_policy({.sampling = {.temperature = NAN}}),
                    "temperature: got nan, expected a number that is not negative");
  CHECK_THROWS_WITH(check_policy({.sampling = {.top_p = 1.5}}),
                    "top_p: got 1.5, expected a number from 0 to 1");
  CHECK_THROWS_WITH(check_policy({.rules = {.repetition_penalty = 0}}),
                    "repetition_penalty: got 0, expected more; 1 is no penalty");
  CHECK_THROWS_WITH(check_policy({.beams = {0}}),
                    "num_beams: got 0, expected an int from 1 to 256");
  CHECK_THROWS_WITH(check_policy({.beams = {2, 3}}),
                    "num_return_sequences: got 3, expected at most num_beams, which is 2");
  CHECK_THROWS(check_policy({.beams = {1, 2}}));
  CHECK_THROWS(check_policy({.rules = {.sequence_bias = {{{1}, NAN}}}}));
}
