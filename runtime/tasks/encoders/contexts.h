// The contexts on which the callers of one model run side by side.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <optional>

#include "runtime/tasks/base/per_process.h"
#include "runtime/tasks/base/stop.h"
#include "runtime/tasks/folder/folder.h"

namespace symtrace::tasks {

/// Each holds a workspace, so there is a bound on how many are made.
class ContextPool {
  struct State {
    std::mutex mutex;
    std::condition_variable changed;
    /// The last has the warmest workspace.
    std::list<Context> idle;
    size_t lent = 0;
    /// In the order of their coming, or a caller with many batches would never let another in.
    std::list<const void*> waiting;
  };

 public:
  ContextPool(const Model& library, int threads, size_t most)
      : library_(library), threads_(threads), most_(most) {}

  class Lease {
   public:
    /// Waits for a context, until the call should stop.
    Lease(ContextPool& pool, const Stop& stop);
    ~Lease() { give_back(); }
    Lease(const Lease&) = delete;

    Context& context() { return held_.front(); }

   private:
    void wait_for_turn(std::unique_lock<std::mutex>& lock, size_t most, const Stop& stop);
    void give_back() noexcept;

    State& state_;
    /// A list, so that giving it back allocates nothing.
    std::list<Context> held_;
  };

 private:
  const Model& library_;
  int threads_;
  size_t most_;
  PerProcess<State> state_;
};

}  // namespace symtrace::tasks
