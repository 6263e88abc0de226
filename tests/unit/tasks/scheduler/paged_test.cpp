#include <algorithm>

#include "runtime/tasks/scheduler/paged/drafts.h"
#include "tests/unit/catch.h"
#include "tests/unit/tasks/scheduler/fakes.h"

namespace symtrace::tasks::scheduling {
namespace {

std::vector<Token> joined(std::vector<Token> first, const std::vector<Token>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

size_t cached_of(Scheduler& scheduler, std::vector<Token> prompt) {
  const JobPointer job = run(scheduler, {std::move(prompt)});
  REQUIRE(job->message.empty());
  return job->cached.at(0);
}

TEST_CASE("Paged: any schedule gives each line its own scores, and every page back") {
  for (unsigned seed = 0; seed < 120; ++seed) {
    // Three beams of 24 tokens can need all of 18 pages.
    const size_t count = std::array<size_t, 4>{6, 18, 30, 300}[seed % 4];
    const StepLimits limits = seed % 3 == 0 ? StepLimits() : StepLimits{7, 3, 5, 6, 4};
    Log log;
    Scheduler scheduler(paged(log, pages(count), limits));
    CAPTURE(seed);
    REQUIRE(run_at_random(scheduler, seed, 24, count < 18 ? 1 : 3).empty());
    const JobPointer whole = run(scheduler, {std::vector<Token>(count * kPageTokens - 1, 9)});
    REQUIRE(whole->message.empty());
    REQUIRE(log.faults == 0);
    REQUIRE(log.most_pages == count);
  }
}

TEST_CASE("Paged: the longest known prefix is found to the token") {
  Log log;
  Scheduler scheduler(paged(log, kPlenty));
  const JobPointer first = run(scheduler, {run_of(10, 13), 6});
  CHECK(first->cached == std::vector<size_t>{0});
  for (size_t length = 0; length <= 13; ++length) {
    const size_t before = log.tokens;
    CHECK(cached_of(scheduler, joined(run_of(10, length), {500, 501})) == length);
    CHECK(log.tokens - before == 2);
  }
  CHECK(cached_of(scheduler, run_of(10, 13)) == 12);
  // The last token of a text was never fed.
  CHECK(cached_of(scheduler, joined(first->text, {7, 7})) == 18);
  CHECK(log.faults == 0);
}

TEST_CASE("Paged: requests that arrive together read their prefix once") {
  Log log;
  Scheduler scheduler(paged(log, kPlenty));
  std::vector<JobPointer> jobs;
  for (Token last = 0; last < 8; ++last) {
    jobs.push_back(submit(scheduler, {joined(run_of(10, 701), {last}), 3}));
  }
  for (const JobPointer& job : jobs) {
    finish(scheduler, job);
    CHECK(job->message.empty());
  }
  CHECK(log.tokens == 701 + 8 * 3);
  CHECK(log.most_sequences == 8);
}

TEST_CASE("Paged: the least recently used text is dropped first, from its end") {
  Log log;
  const bool is_given = GENERATE(true, false);
  Scheduler scheduler(
      paged(log, is_given ? pages(10) : Budget{100 * kPageBytes, 10 * kPageBytes, false}));
  cached_of(scheduler, run_of(100, 16));
  cached_of(scheduler, run_of(200, 16));
  CHECK(cached_of(scheduler, run_of(100, 17)) == 16);
  cached_of(scheduler, run_of(300, 12));
  CHECK(cached_of(scheduler, run_of(200, 13)) == 8);
}

TEST_CASE("Paged: a long prompt is read in parts, while others write and short ones begin") {
  Log log;
  Scheduler scheduler(paged(log, kPlenty, {.read_tokens = 32, .read_tokens_beside_writers = 16}));
  const JobPointer writer = submit(scheduler, {{1}, 100});
  const JobPointer reader = submit(scheduler, {run_of(10, 400)});
  const JobPointer brief = submit(scheduler, {run_of(500, 12)});
  finish(scheduler, brief);
  CHECK(log.steps == 2);
  finish(scheduler, reader);
  CHECK(writer->advances == log.steps);
  CHECK(log.most_tokens == 17);
}

TEST_CASE("Paged: a high limit on new tokens reserves nothing") {
  Log log;
  Scheduler scheduler(paged(log, pages(100)));
  JobPointer last;
  for (Token first = 0; first < 10; ++first) {
    last = submit(scheduler, {.prompt = {first}, .new_tokens = 20, .most_new = 390});
  }
  finish(scheduler, last);
  CHECK(log.steps == 20);
}

TEST_CASE("Paged: in a full cache, requests end in the order of their arrival") {
  Log log;
  Scheduler scheduler(paged(log, pages(12)));
  std::vector<Token> order;
  JobPointer last;
  for (Token number = 0; number < 20; ++number) {
    last = submit(scheduler, {run_of(30 * number, number % 2 == 0 ? 3 : 18), 30});
    last->at_end = [&order, number] { order.push_back(number); };
  }
  finish(scheduler, last);
  CHECK(order == run_of(0, 20));
  CHECK(log.faults == 0);
}

TEST_CASE("Paged: what can never fit is refused with its numbers") {
  Log log;
  Scheduler given(paged(log, pages(4), {}, 30));
  CHECK(run(given, {run_of(0, 6), 10})->message.empty());
  CHECK_THROWS_WITH(submit(given, {run_of(0, 6), 11}),
                    CONTAINS("17 tokens needs 240 bytes of cache, and cache_bytes is 192"));
  CHECK_THROWS_WITH(submit(given, {.prompt = run_of(0, 6), .new_tokens = 4, .beams = 2}),
                    CONTAINS("10 tokens in each of 2 beams needs 240 bytes"));
  CHECK_THROWS_WITH(submit(given, {run_of(0, 31)}), "got 31 tokens, expected at most 30");
  CHECK_THROWS_AS(submit(given, {}), InputError);

  Scheduler usual(paged(log, {4 * kPageBytes, kPageBytes, false}));
  CHECK_THROWS_AS(submit(usual, {run_of(0, 17)}), InputError);
  CHECK(run(usual, {.prompt = {1}, .new_tokens = 9, .most_new = 1000})->message.empty());
  CHECK_THAT(run(usual, {{1}, 1000})->message, CONTAINS("17 tokens has outgrown the cache of 192"));
}

TEST_CASE("Paged: beams share the pages of their past") {
  Log log;
  Scheduler scheduler(paged(log, pages(25 + 4 * 2)));
  CHECK(run(scheduler, {.prompt = run_of(0, 100), .new_tokens = 8, .beams = 4})->message.empty());
  CHECK(log.steps == 8);
  CHECK(log.most_sequences > 2);
  CHECK(log.faults == 0);
}

TEST_CASE("Paged: a failed step spoils no page, and fails only a job that fails alone") {
  Log log;
  Scheduler scheduler(paged(log, kPlenty));
  log.in_step = [&] { log.steps == 3 || log.steps == 4 ? throw std::bad_alloc() : void(); };
  const JobPointer first =
      submit(scheduler, {.prompt = run_of(0, 6), .new_tokens = 9, .refrain = {5}});
  const JobPointer second = run(scheduler, {run_of(1, 6), 9});
  CHECK(first->status == SYMTRACE_OUT_OF_MEMORY);
  CHECK(second->message.empty());
  CHECK(cached_of(scheduler, joined(run_of(0, 6), {5, 5, 5, 5})) == 7);
  CHECK(log.faults == 0);
}

TEST_CASE("Paged: foreseen tokens go in large parts") {
  Log log;
  Scheduler scheduler(paged(log, kPlenty, {.rows = 100}, 300));
  const Script script{
      .prompt = {1}, .new_tokens = 300, .refrain = run_of(2, 300), .is_foreseen = true};
  CHECK(run(scheduler, script)->message.empty());
  CHECK(log.steps == 3);
  CHECK(log.most_wanted == 100);
}

TEST_CASE("Drafts: a copied passage takes few steps, and no row past the end") {
  Log log;
  Scheduler scheduler(paged(log, kPlenty));
  Script script{.prompt = run_of(0, 200), .new_tokens = 200, .refrain = run_of(0, 200)};
  script.takes_drafts = GENERATE(true, false);
  CHECK(run(scheduler, script)->text == joined(script.prompt, script.prompt));
  CHECK(log.tokens == 399);
  CHECK((script.takes_drafts ? log.steps < 40 : log.steps == 200));
}

TEST_CASE("Drafts: guesses that do not hit are soon given up") {
  Log log;
  Scheduler scheduler(paged(log, kPlenty));
  const Token alphabet = GENERATE(30, 100, 900);
  run(scheduler, {.prompt = {0}, .new_tokens = 400, .alphabet = alphabet, .takes_drafts = true});
  CHECK(log.tokens < 440);
}

TEST_CASE("Drafts: a full batch takes fewer") {
  const auto guesses = [](size_t count) {
    std::vector<Token> text = joined(run_of(0, 50), run_of(0, 6));
    std::vector<Token> made;
    const RowCosts costs;
    StepWorth worth(costs, count);
    Drafts().guess(text, 20, worth, made);
    CHECK(made == run_of(6, made.size()));
    return made.size();
  };
  CHECK(guesses(1) >= 2);
  CHECK(guesses(32) == 0);
}

TEST_CASE("Drafts: the cost of rows is learnt, in spite of steps that are held up") {
  const float share = GENERATE(0.05F, 0.5F);
  RowCosts costs;
  for (size_t step = 0; step < 300; ++step) {
    const size_t rows = std::array<size_t, 3>{1, 2, 6}[step % 3];
    const float seconds = 0.004F * (1 + share * static_cast<float>(rows - 1));
    costs.learn(rows, step % 50 == 0 ? 1.0F : seconds);
  }
  CHECK(std::abs(costs.of(6) - (1 + 5 * share)) < 0.25F);
  CHECK(StepWorth(costs, 1).takes(0.3F) == (share < 0.3F));
}

}  // namespace
}  // namespace symtrace::tasks::scheduling
