// A lock that is never held at the moment of a fork, when its holder would be left behind.
#pragma once

#include <pthread.h>

#include <mutex>

namespace symtrace::rt {

/// Unlike std::mutex it cannot throw, which keeps libstdc++'s error categories out of the runtime.
class Mutex {
 public:
  Mutex() = default;
  Mutex(const Mutex&) = delete;

  void lock() { pthread_mutex_lock(&mutex_); }
  void unlock() { pthread_mutex_unlock(&mutex_); }

 private:
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
};

/// No thread may hold two of one `Owner`. A fork takes first those whose owner was first used last.
template <class Owner>
class ForkSafeMutex : public Mutex {
 public:
  ForkSafeMutex() {
    static const int registered = pthread_atfork(lock_all, unlock_all, unlock_all);
    static_cast<void>(registered);
    const std::lock_guard turn(list_mutex_);
    next_ = first_;
    first_ = this;
    if (next_ != nullptr) {
      next_->link_ = &next_;
    }
  }

  ~ForkSafeMutex() {
    const std::lock_guard turn(list_mutex_);
    *link_ = next_;
    if (next_ != nullptr) {
      next_->link_ = link_;
    }
  }

 private:
  static void lock_all() {
    list_mutex_.lock();
    for (ForkSafeMutex* each = first_; each != nullptr; each = each->next_) {
      each->lock();
    }
  }

  static void unlock_all() {
    for (ForkSafeMutex* each = first_; each != nullptr; each = each->next_) {
      each->unlock();
    }
    list_mutex_.unlock();
  }

  static inline Mutex list_mutex_;
  static inline ForkSafeMutex* first_ = nullptr;
  ForkSafeMutex* next_;
  ForkSafeMutex** link_ = &first_;  // what points to this one
};

}  // namespace symtrace::rt
