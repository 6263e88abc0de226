#include "runtime/tasks/encoders/contexts.h"

namespace symtrace::tasks {

ContextPool::Lease::Lease(ContextPool& pool, const Stop& stop) : state_(pool.state_.get()) {
  {
    std::unique_lock lock(state_.mutex);
    if (state_.lent == pool.most_ || !state_.waiting.empty()) {
      wait_for_turn(lock, pool.most_, stop);
    }
    ++state_.lent;
    if (!state_.idle.empty()) {
      held_.splice(held_.end(), state_.idle, std::prev(state_.idle.end()));
      return;
    }
  }
  try {
    held_.emplace_back(pool.library_, pool.threads_);
  } catch (...) {
    give_back();
    throw;
  }
}

void ContextPool::Lease::wait_for_turn(std::unique_lock<std::mutex>& lock, size_t most,
                                       const Stop& stop) {
  // A signal handler may cancel, and it can wake nobody.
  constexpr std::chrono::milliseconds kPatience(10);
  const auto place = state_.waiting.insert(state_.waiting.end(), this);
  const auto leave = [&] {
    state_.waiting.erase(place);
    state_.changed.notify_all();
  };
  try {
    while (state_.lent == most || state_.waiting.front() != this) {
      stop.check();
      state_.changed.wait_for(lock, kPatience);
    }
  } catch (...) {
    leave();
    throw;
  }
  leave();
}

void ContextPool::Lease::give_back() noexcept {
  const std::lock_guard lock(state_.mutex);
  state_.idle.splice(state_.idle.end(), held_);
  --state_.lent;
  state_.changed.notify_all();
}

}  // namespace symtrace::tasks
