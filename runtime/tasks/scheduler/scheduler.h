// Runs the jobs of all callers in shared steps.
//
// It has no thread. A caller that waits runs the steps, for everyone, unless another does already.
// So a lone caller wakes nobody for each token, and a process may fork between calls. A child that
// is forked during a step loses the jobs and the cache, and takes new jobs.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>

#include "runtime/tasks/base/search.h"
#include "runtime/tasks/folder/folder.h"

namespace symtrace::tasks {

namespace scheduling {
class Decoder;
}

class Scheduler {
 public:
  using Time = std::chrono::steady_clock::time_point;
  using MakeDecoder = std::function<std::unique_ptr<scheduling::Decoder>()>;

  explicit Scheduler(const Folder& folder);
  explicit Scheduler(MakeDecoder make_decoder);
  /// Cancels the jobs that are left.
  ~Scheduler();

  /// How many scores a token has.
  size_t vocabulary() const { return vocabulary_; }

  /// Refuses a job whose first search could not fit even an empty cache. Jobs that are submitted
  /// between two steps begin together. One that is not over by `deadline` is timed out. If this
  /// throws, the job's `on_end` is never called.
  void submit(std::shared_ptr<Job> job, Time deadline = Time::max());
  /// For any thread. It ends the job at once or, during a step, when that is over.
  void cancel(const Job& job);
  /// Runs steps until `is_ready` or `until`, and gives `is_ready()`. Even if `until` has passed, it
  /// runs one step. `is_ready` is asked after each, on any thread and under the scheduler's lock,
  /// perhaps while a job runs on another.
  bool drive(const std::function<bool()>& is_ready, Time until = Time::max());

 private:
  class State;
  State& state();

  MakeDecoder make_decoder_;
  std::unique_ptr<State> state_;
  std::atomic<unsigned> forks_seen_;
  size_t vocabulary_ = 0;
};

}  // namespace symtrace::tasks
