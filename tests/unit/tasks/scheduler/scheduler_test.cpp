#include <sys/wait.h>
#include <unistd.h>

#include <latch>
#include <thread>

#include "tests/unit/catch.h"
#include "tests/unit/tasks/scheduler/fakes.h"

namespace symtrace::tasks::scheduling {
namespace {

using Clock = std::chrono::steady_clock;

/// Whether `body` gives true in a child.
bool holds_in_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(body() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

/// Keeps another thread in the first step of its job.
class HeldStep {
 public:
  HeldStep(Log& log, Scheduler& scheduler, const JobPointer& job) {
    log.in_step = [this] {
      if (!std::exchange(has_begun_, true)) {
        begun_.count_down();
        released_.wait();
      }
    };
    driver_ = std::thread([&scheduler, job] { finish(scheduler, job); });
    begun_.wait();
  }

  void release() {
    released_.count_down();
    driver_.join();
  }

 private:
  bool has_begun_ = false;
  std::latch begun_{1};
  std::latch released_{1};
  std::thread driver_;
};

TEST_CASE("Scheduler: a job with nothing to do ends at once") {
  Log log;
  Scheduler scheduler(paged(log, kPlenty));
  CHECK(submit(scheduler, {.prompt = {1}, .new_tokens = 0, .searches = 3})->endings == 1);
  CHECK(log.steps == 0);
}

TEST_CASE("Scheduler: a wait that is over still runs one step") {
  Log log;
  Scheduler scheduler(paged(log, kPlenty));
  const JobPointer job = submit(scheduler, {{1}, 2});
  const auto has_ended = [&] { return job->endings > 0; };
  CHECK_FALSE(scheduler.drive(has_ended, Clock::now()));
  CHECK(scheduler.drive(has_ended, Clock::now()));
  CHECK(log.steps == 2);
}

TEST_CASE("Scheduler: cancelling ends a job at once, or after the step") {
  Log log;
  Scheduler scheduler(paged(log, kPlenty));
  const JobPointer idle = submit(scheduler, {{1}, 50});
  scheduler.cancel(*idle);
  scheduler.cancel(*idle);
  CHECK(idle->endings == 1);
  CHECK(idle->status == SYMTRACE_CANCELLED);

  const JobPointer busy = submit(scheduler, {{1}, GENERATE(size_t{1}, size_t{50})});
  HeldStep held(log, scheduler, busy);
  scheduler.cancel(*busy);
  CHECK(busy->endings == 0);
  CHECK_FALSE(scheduler.drive([] { return false; }, Clock::now() + std::chrono::milliseconds(1)));
  held.release();
  CHECK(busy->endings == 1);
  CHECK(log.steps == 1);
}

TEST_CASE("Scheduler: a late job is timed out, whether it runs or waits") {
  Log log;
  Scheduler scheduler(paged(log, kPlenty, {.lines = 1}));
  const auto deadline = Clock::now() + std::chrono::milliseconds(20);
  log.in_step = [&] { std::this_thread::sleep_until(deadline); };
  const JobPointer running = submit(scheduler, {{1}, 50}, deadline);
  const JobPointer waiting = submit(scheduler, {{2}, 50}, deadline);
  const JobPointer patient = submit(scheduler, {{3}, 50}, deadline + std::chrono::hours(1));
  finish(scheduler, patient);
  CHECK(running->status == SYMTRACE_TIMED_OUT);
  CHECK(waiting->status == SYMTRACE_TIMED_OUT);
  CHECK(patient->status == SYMTRACE_OK);
}

TEST_CASE(
    "Scheduler: a job may submit and cancel as it ends, and the rest end with the scheduler") {
  Log log;
  JobPointer next;
  {
    Scheduler scheduler(paged(log, kPlenty));
    const JobPointer first = submit(scheduler, {{1}, 2});
    const JobPointer sibling = submit(scheduler, {{2}, 50});
    first->at_end = [&] {
      scheduler.cancel(*sibling);
      next = submit(scheduler, {{3}, 50});
    };
    finish(scheduler, first);
    CHECK(sibling->status == SYMTRACE_CANCELLED);
    CHECK(next->endings == 0);
  }
  CHECK(next->status == SYMTRACE_CANCELLED);
}

TEST_CASE("Scheduler: many callers hand the steps on until all are done") {
  Log log;
  Scheduler scheduler(GENERATE(true, false) ? paged(log, pages(40))
                                            : dense(log, bytes(8000), true, false));
  std::atomic<int> wrong = 0;
  const auto call = [&](unsigned seed) {
    std::mt19937 random(seed);
    for (int round = 0; round < 25; ++round) {
      const JobPointer job = submit(scheduler, random_script(random, 24, 3));
      const size_t patience = random() % 30;
      for (size_t seen = 0; seen < patience && job->endings == 0; seen = job->advances) {
        scheduler.drive([&] { return job->advances > seen || job->endings > 0; });
      }
      scheduler.cancel(*job);
      finish(scheduler, job);
      wrong += job->status == SYMTRACE_OK || job->status == SYMTRACE_CANCELLED ? 0 : 1;
    }
  };
  std::vector<std::jthread> callers;
  for (unsigned seed = 0; seed < 16; ++seed) {
    callers.emplace_back(call, seed);
  }
  callers.clear();
  CHECK(wrong == 0);
  CHECK(log.faults == 0);
}

TEST_CASE("Scheduler: a child goes on with its jobs and its cache", "[fork]") {
  Log log;
  Scheduler scheduler(paged(log, kPlenty));
  const JobPointer begun = submit(scheduler, {run_of(0, 9), 9});
  step_once(scheduler);
  const auto goes_on = [&] {
    finish(scheduler, begun);
    return begun->message.empty() && run(scheduler, {run_of(0, 9)})->cached.at(0) == 8;
  };
  CHECK(holds_in_child(goes_on));
  CHECK(goes_on());
}

TEST_CASE("Scheduler: a child that is forked during a step takes new jobs", "[fork]") {
  Log log;
  Scheduler scheduler(paged(log, kPlenty));
  const JobPointer lost = submit(scheduler, {{1}, 9});
  HeldStep held(log, scheduler, lost);
  CHECK(holds_in_child([&] {
    try {
      finish(scheduler, lost);
      return false;
    } catch (const RuntimeError&) {
      return run(scheduler, {{1}, 9})->message.empty();
    }
  }));
  held.release();
  CHECK(lost->message.empty());
}

}  // namespace
}  // namespace symtrace::tasks::scheduling
