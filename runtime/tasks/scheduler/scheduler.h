// Runs the jobs of all callers in shared steps.
//
// It has no thread. A caller that waits runs the steps, for everyone, unless another does already.
// So a lone caller wakes nobody for each token, and a process may fork between calls.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "runtime/tasks/base/search.h"
#include "runtime/tasks/folder/folder.h"

namespace symtrace::tasks {

class Scheduler {
 public:
  using Time = std::chrono::steady_clock::time_point;

  explicit Scheduler(const Folder& folder);
  ~Scheduler();

  /// Refuses a job whose first search could not fit even an empty cache. Jobs that are submitted
  /// between two steps begin together. One that is not over by `deadline` is timed out.
  void submit(std::shared_ptr<Job> job, Time deadline = Time::max());
  /// For any thread. It ends the job at once or, during a step, when that is over.
  void cancel(const Job& job);
  /// Runs steps until `is_ready` or `until`, and gives `is_ready()`. That is asked after each step,
  /// perhaps while a job runs on another thread. Even if `until` has passed, it runs one step.
  bool drive(const std::function<bool()>& is_ready, Time until = Time::max());

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace symtrace::tasks
