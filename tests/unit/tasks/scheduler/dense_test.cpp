#include "tests/unit/catch.h"
#include "tests/unit/tasks/scheduler/fakes.h"

namespace symtrace::tasks::scheduling {
namespace {

void finish_well(Scheduler& scheduler, const std::vector<JobPointer>& jobs) {
  for (const JobPointer& job : jobs) {
    finish(scheduler, job);
    CHECK(job->message == "");
  }
}

Source recording(float first, size_t count) {
  Source source{{}, std::vector<float>(count, 1), {static_cast<int64_t>(count)}};
  source.values[0] = first;
  return source;
}

TEST_CASE("Dense: any schedule gives each line its own scores") {
  for (unsigned seed = 0; seed < 48; ++seed) {
    const bool has_encoder = seed % 2 == 0;
    const size_t most_tokens = seed % 6 < 4 ? 24 : 90;
    const Budget tight = bytes(3 * (most_tokens + 2) * kColumnBytes);
    Log log;
    Scheduler scheduler(
        dense(log, seed % 5 < 2 ? tight : kPlenty, seed % 4 < 2, has_encoder, most_tokens));
    CAPTURE(seed);
    REQUIRE(run_at_random(scheduler, seed, most_tokens, 3, has_encoder) == "");
    REQUIRE(log.faults == 0);
  }
}

TEST_CASE("Dense: sources that wait together share their steps, if padding does no harm") {
  Log log;
  const bool pads = GENERATE(true, false);
  Scheduler scheduler(dense(log, kPlenty, pads, true));
  std::vector<JobPointer> jobs;
  for (size_t number = 0; number < 32; ++number) {
    const Source source{run_of(static_cast<Token>(number), 5 + number % 2)};
    jobs.push_back(submit(scheduler, {.prompt = {0}, .new_tokens = 1 + number, .source = source}));
  }
  finish_well(scheduler, jobs);
  CHECK(log.encodings == (pads ? 1 : 2));
  CHECK(log.steps == (pads ? 32 : 31 + 32));
  CHECK(log.tokens == 32 * 33 / 2);  // a row that has ended costs nothing more
  CHECK(log.faults == 0);
}

TEST_CASE("Dense: long sources are encoded one at a time, and decoded together") {
  Log log;
  Scheduler scheduler(dense(log, kPlenty, true, true));
  std::vector<JobPointer> jobs;
  for (const float first : {2.0F, 3.0F, 4.0F}) {
    jobs.push_back(submit(
        scheduler, {.prompt = {0}, .new_tokens = 9, .beams = 3, .source = recording(first, 1500)}));
  }
  finish_well(scheduler, jobs);
  CHECK(log.encodings == 3);
  CHECK(log.steps == 9);
}

TEST_CASE("Dense: a search of one step leaves its encoded source to the next") {
  Log log;
  Scheduler scheduler(dense(log, kPlenty, true, true));
  const Script script{.prompt = {0}, .searches = 2, .source = recording(2, 9)};
  finish_well(scheduler, {submit(scheduler, script)});
  CHECK(log.encodings == 1);
  CHECK(log.steps == 2);
}

TEST_CASE("Dense: a newcomer takes turns with a long text") {
  Log log;
  Scheduler scheduler(dense(log, kPlenty, true, false));
  const JobPointer slow = submit(scheduler, {{1}, 300});
  step_once(scheduler);
  CHECK(run(scheduler, {{2}, 10})->message == "");
  CHECK(slow->advances > 8);
  CHECK(slow->advances < 20);
}

TEST_CASE("Dense: whole parts of the last prompt are not read again") {
  Log log;
  Scheduler scheduler(dense(log, kPlenty, true, false));
  const auto cached_of = [&](size_t length) {
    const JobPointer job = run(scheduler, {run_of(0, length), 3});
    CHECK(job->message == "");
    return job->cached.at(0);
  };
  CHECK(cached_of(600) == 0);
  CHECK(cached_of(900) == 512);
  CHECK(cached_of(768) == 512);
  CHECK(cached_of(300) == 256);
  CHECK(run(scheduler, {run_of(1, 300)})->cached.at(0) == 0);
  CHECK(log.faults == 0);
}

TEST_CASE("Dense: the budget makes requests wait, and refuses one that can never fit") {
  Log log;
  Scheduler scheduler(dense(log, bytes(2 * (11 * kColumnBytes + 8)), true, true));
  Script script{.prompt = {0}, .new_tokens = 9, .source = {{1, 2}}};
  finish_well(scheduler, {submit(scheduler, script), submit(scheduler, script),
                          submit(scheduler, script), submit(scheduler, script)});
  CHECK(log.most_sequences == 2);
  script.beams = 3;
  CHECK_THROWS_WITH(submit(scheduler, script), CONTAINS("924 bytes of cache"));
  CHECK_THAT(run(scheduler, {.prompt = {0}, .source = recording(1, 200)})->message,
             CONTAINS("cache_bytes is 632"));
}

TEST_CASE("Dense: without a given budget, a text runs until it outgrows the cache") {
  Log log;
  Scheduler scheduler(dense(log, {41 * kColumnBytes, 0, false}, true, false));
  CHECK(run(scheduler, {.prompt = {0}, .new_tokens = 40, .most_new = 1 << 30})->message == "");
  CHECK_THAT(run(scheduler, {{0}, 41})->message, CONTAINS("a request of 41 tokens"));
}

TEST_CASE("Dense: a bad source fails alone") {
  Log log;
  Scheduler scheduler(dense(log, kPlenty, true, true));
  const JobPointer good = submit(scheduler, {.prompt = {0}, .new_tokens = 5, .source = {{1, 2}}});
  CHECK(run(scheduler, {.prompt = {0}, .source = {{kBadToken}}})->status == SYMTRACE_INVALID_INPUT);
  finish_well(scheduler, {good});
  CHECK_THROWS_AS(submit(scheduler, {{0}}), InputError);
  CHECK_THROWS_AS(submit(scheduler, {.prompt = {0}, .source = {{}, {1, 2}, {3}}}), InputError);
}

TEST_CASE("Dense: a step that fails once fails none of several jobs") {
  Log log;
  Scheduler scheduler(dense(log, kPlenty, true, false));
  log.in_step = [&] { log.steps == 4 ? throw std::bad_alloc() : void(); };
  finish_well(scheduler, {submit(scheduler, {.prompt = {1, 2}, .new_tokens = 9, .beams = 4}),
                          submit(scheduler, {{3}, 9})});
  CHECK(log.faults == 0);
}

}  // namespace
}  // namespace symtrace::tasks::scheduling
