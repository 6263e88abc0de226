// A lock that threads get in the order of their coming. With a plain mutex, one that calls a model
// in a loop takes it again before any other has woken.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>

namespace symtrace::python {

class Turnstile {
 public:
  /// False if it `gives_up` first, which is asked a hundred times a second: a signal handler can
  /// wake nobody.
  template <class GivesUp>
  bool lock_unless(const GivesUp& gives_up) {
    constexpr std::chrono::milliseconds kPatience(10);
    std::unique_lock guard(mutex_);
    if (!is_held_) {
      return is_held_ = true;
    }
    Waiter self;
    const auto place = waiting_.insert(waiting_.end(), &self);
    while (!self.has_turn && !gives_up()) {
      self.woken.wait_for(guard, kPatience);
    }
    if (!self.has_turn) {
      waiting_.erase(place);
    }
    return self.has_turn;
  }

  void unlock() {
    const std::lock_guard guard(mutex_);
    is_held_ = !waiting_.empty();
    if (is_held_) {
      waiting_.front()->has_turn = true;
      waiting_.front()->woken.notify_one();
      waiting_.pop_front();
    }
  }

  /// It never waits, so the child of a fork may ask.
  bool is_in_use() {
    const std::unique_lock guard(mutex_, std::try_to_lock);
    return !guard || is_held_;
  }

 private:
  struct Waiter {
    std::condition_variable woken;
    bool has_turn = false;
  };

  std::mutex mutex_;
  bool is_held_ = false;
  std::list<Waiter*> waiting_;
};

}  // namespace symtrace::python
