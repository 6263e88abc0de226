// State with locks, in a process that may fork at any moment.
#pragma once

#include <atomic>
#include <memory>

namespace symtrace::tasks {

/// How many forks lie between the first process and this one.
unsigned forks();

/// Each process has its own `State`, made when it is first asked for. A child never touches its
/// parent's, not even to free it, since a thread that the child lacks may have been changing it.
template <class State>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;

  ~PerProcess() {
    if (Held* held = held_.load(); held != nullptr && held->born == forks()) {
      delete held;
    }
  }

  /// For any thread. A new state is made from `arguments`.
  template <class... Arguments>
  State& get(const Arguments&... arguments) {
    Held* held = held_.load(std::memory_order_acquire);
    if (held == nullptr || held->born != forks()) {
      std::unique_ptr<Held> fresh(new Held{forks(), State(arguments...)});
      if (held_.compare_exchange_strong(held, fresh.get())) {
        held = fresh.release();
      }
    }
    return held->state;
  }

 private:
  struct Held {
    unsigned born;
    State state;
  };

  std::atomic<Held*> held_ = nullptr;
};

}  // namespace symtrace::tasks
