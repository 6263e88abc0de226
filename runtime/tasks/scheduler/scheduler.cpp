#include "runtime/tasks/scheduler/scheduler.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "runtime/common/fork_safe_mutex.h"
#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/base/per_process.h"
#include "runtime/tasks/scheduler/decoder.h"
#include "runtime/tasks/scheduler/programs.h"

namespace symtrace::tasks {
namespace {

using scheduling::Decoder;
using scheduling::Request;
using scheduling::Requests;
using Clock = std::chrono::steady_clock;
using Lock = std::unique_lock<std::mutex>;

bool has_passed(Scheduler::Time time) {
  return time != Scheduler::Time::max() && Clock::now() >= time;
}

std::exception_ptr stopped(symtrace_status status) {
  return std::make_exception_ptr(Cancelled(status, status == SYMTRACE_TIMED_OUT
                                                       ? "the request ran past its timeout"
                                                       : "the request was cancelled"));
}

/// A caller that sleeps while another drives.
struct Waiter {
  /// One that throws is woken, to meet the exception itself.
  bool should_wake() const noexcept {
    try {
      return is_ready();
    } catch (...) {
      return true;
    }
  }

  const std::function<bool()>& is_ready;
  std::condition_variable signal;
  bool is_woken = false;
};

}  // namespace

/// The lock guards the lists. The decoder and the jobs belong to the thread that drives, which
/// calls them without the lock.
class Scheduler::State {
 public:
  State(std::unique_ptr<Decoder> decoder, bool has_lost_jobs)
      : decoder_(std::move(decoder)), has_lost_jobs_(has_lost_jobs) {}

  ~State() {
    decoder_->clear();
    for (auto& [job, entry] : std::exchange(entries_, {})) {
      entry->job->on_end(stopped(SYMTRACE_CANCELLED));
    }
  }

  void submit(std::shared_ptr<Job> job, Time deadline) {
    auto entry = std::make_unique<Entry>(Entry{{std::move(job)}, deadline});
    if (!begin_search(*entry)) {
      entry->job->on_end(nullptr);
      const Lock lock(mutex_);
      return wake_the_ready();
    }
    const Lock lock(mutex_);
    const auto [place, is_new] = entries_.try_emplace(entry->job.get());
    if (!is_new) {
      fail(SYMTRACE_INVALID_ARGUMENT, "the request is running already");
    }
    place->second = std::move(entry);
    next_deadline_ = std::min(next_deadline_, deadline);
    arrived_.push_back(place->second.get());
    hand_over();
  }

  void cancel(const Job& job) {
    Lock lock(mutex_);
    if (const auto found = entries_.find(&job); found != entries_.end()) {
      stop(*found->second, SYMTRACE_CANCELLED);
    }
    if (!is_driven_) {
      take_turn(lock, false);
      hand_over();
    }
  }

  bool drive(const std::function<bool()>& is_ready, Time until) {
    Lock lock(mutex_);
    if (is_driven_ && driver_ == std::this_thread::get_id()) {
      fail(SYMTRACE_INVALID_ARGUMENT, "a hook cannot wait for the model whose step has called it");
    }
    const std::unique_ptr<State, decltype([](State* state) { state->hand_over(); })> leaving(this);
    for (bool is_first = true; !is_ready(); is_first = false) {
      if (!is_first && has_passed(until)) {
        return false;
      }
      if (needs_driver()) {
        take_turn(lock, true);
      } else if (entries_.empty() && !is_driven_ && has_lost_jobs_) {
        fail(SYMTRACE_CANCELLED,
             "the request was running when this process was forked; make it again");
      } else {
        sleep(lock, is_ready, until);
      }
    }
    return true;
  }

  /// In a child, before any of its threads has used this. False if a thread that the child lacks
  /// was at work in it.
  bool survives_fork() {
    const Lock lock(mutex_, std::try_to_lock);
    if (!lock || is_driven_) {
      return false;
    }
    waiters_.clear();
    return true;
  }

 private:
  struct Entry : Request {
    Time deadline;
    symtrace_status stop = SYMTRACE_OK;
    bool has_ended = false;
  };

  /// False if the job has no more.
  bool begin_search(Request& request) const {
    do {
      request.search = request.job->next_search();
    } while (request.search != nullptr && request.search->lines().empty());
    request.was_admitted = request.is_suspect = false;
    if (request.search != nullptr) {
      decoder_->check(request);
    }
    return request.search != nullptr;
  }

  bool needs_driver() const { return !is_driven_ && !entries_.empty(); }

  void sleep(Lock& lock, const std::function<bool()>& is_ready, Time until) {
    if (has_passed(until)) {
      return;
    }
    Waiter waiter{is_ready};
    waiters_.push_back(&waiter);
    const auto is_woken = [&] { return waiter.is_woken; };
    if (until == Time::max()) {
      waiter.signal.wait(lock, is_woken);
    } else if (!waiter.signal.wait_until(lock, until, is_woken)) {
      std::erase(waiters_, &waiter);
    }
  }

  static bool wake(Waiter& waiter) {
    waiter.is_woken = true;
    waiter.signal.notify_one();
    return true;
  }

  void wake_the_ready() {
    std::erase_if(waiters_, [](Waiter* waiter) { return waiter->should_wake() && wake(*waiter); });
  }

  /// To the caller that has slept longest. If that one leaves instead, it hands over in turn.
  void hand_over() {
    if (needs_driver() && !waiters_.empty()) {
      wake(*waiters_.front());
      waiters_.erase(waiters_.begin());
    }
  }

  void stop(Entry& entry, symtrace_status status) {
    if (entry.stop == SYMTRACE_OK) {
      stopping_.push_back(&entry);
      entry.stop = status;
    }
  }

  void stop_the_late() {
    if (!has_passed(next_deadline_)) {
      return;
    }
    const Time now = Clock::now();
    next_deadline_ = Time::max();
    for (const auto& [job, entry] : entries_) {
      if (entry->deadline <= now) {
        stop(*entry, SYMTRACE_TIMED_OUT);
      } else {
        next_deadline_ = std::min(next_deadline_, entry->deadline);
      }
    }
  }

  void take_turn(Lock& lock, bool runs_step) {
    is_driven_ = true;
    driver_ = std::this_thread::get_id();
    try {
      settle(lock);
      if (runs_step && active_ > 0) {
        lock.unlock();
        step();
        lock.lock();
        settle(lock);
      }
    } catch (...) {
      fail_all(lock, std::current_exception());
    }
    is_driven_ = false;
    wake_the_ready();
  }

  void step() {
    done_.clear();
    decoder_->step(done_);
    for (Request* request : done_) {
      bool goes_on = false;
      if (!request->failure) {
        request->attempt([&] { goes_on = begin_search(*request); });
      }
      goes_on ? decoder_->add(*request) : end(*request);
    }
  }

  void end(Request& request) {
    ended_.push_back(&request);
    --active_;
    static_cast<Entry&>(request).has_ended = true;
    request.job->on_end(std::exchange(request.failure, nullptr));
  }

  /// Takes in what callers and jobs have asked for, until they ask for nothing more.
  void settle(Lock& lock) {
    for (stop_the_late(); !(arrived_.empty() && stopping_.empty() && ended_.empty());) {
      std::vector<std::unique_ptr<Entry>> gone;
      for (Request* request : std::exchange(ended_, {})) {
        std::erase(stopping_, request);
        gone.push_back(std::move(entries_.extract(request->job.get()).mapped()));
      }
      const std::vector<Entry*> arrived = std::exchange(arrived_, {});
      const std::vector<Entry*> stopping = std::exchange(stopping_, {});
      lock.unlock();
      gone.clear();
      for (Entry* entry : arrived) {
        decoder_->add(*entry);
        ++active_;
      }
      for (Entry* entry : stopping) {
        decoder_->remove(*entry);
        entry->failure = stopped(entry->stop);
        end(*entry);
      }
      lock.lock();
    }
  }

  /// The decoder itself has failed, as for want of memory, so no request's state can be trusted.
  void fail_all(Lock& lock, const std::exception_ptr& failure) noexcept {
    if (!lock) {
      lock.lock();
    }
    auto entries = std::exchange(entries_, {});
    arrived_.clear();
    stopping_.clear();
    lock.unlock();
    decoder_->clear();
    ended_.clear();
    active_ = 0;
    for (const auto& [job, entry] : entries) {
      if (!entry->has_ended) {
        entry->job->on_end(failure);
      }
    }
    entries.clear();
    lock.lock();
  }

  const std::unique_ptr<Decoder> decoder_;
  const bool has_lost_jobs_;

  std::mutex mutex_;
  std::unordered_map<const Job*, std::unique_ptr<Entry>> entries_;
  std::vector<Entry*> arrived_;
  std::vector<Entry*> stopping_;
  std::vector<Waiter*> waiters_;
  Time next_deadline_ = Time::max();
  bool is_driven_ = false;
  std::thread::id driver_;

  // These are the driver's.
  Requests done_;
  Requests ended_;
  size_t active_ = 0;
};

Scheduler::Scheduler(const Folder& folder)
    : Scheduler([&folder] { return scheduling::decoder_for(folder); }) {
  vocabulary_ = scheduling::vocabulary_of(folder);
}

Scheduler::Scheduler(MakeDecoder make_decoder)
    : make_decoder_(std::move(make_decoder)),
      state_(std::make_unique<State>(make_decoder_(), false)),
      forks_seen_(forks()) {}

Scheduler::~Scheduler() {
  if (forks_seen_ != forks() && !state_->survives_fork()) {
    static_cast<void>(state_.release());
  }
}

void Scheduler::submit(std::shared_ptr<Job> job, Time deadline) {
  state().submit(std::move(job), deadline);
}

void Scheduler::cancel(const Job& job) {
  state().cancel(job);
}

bool Scheduler::drive(const std::function<bool()>& is_ready, Time until) {
  return state().drive(is_ready, until);
}

/// A fork cannot wait for a step, in which a job may need a lock that the forking thread holds,
/// such as Python's. So the child leaves such a state as it lies, and makes another.
Scheduler::State& Scheduler::state() {
  if (forks_seen_ != forks()) {
    static auto& mutex = *new rt::ForkSafeMutex<Scheduler>;
    const std::lock_guard turn(mutex);
    if (forks_seen_ != forks() && !state_->survives_fork()) {
      auto fresh = std::make_unique<State>(make_decoder_(), true);
      static_cast<void>(state_.release());
      state_ = std::move(fresh);
    }
    forks_seen_ = forks();
  }
  return *state_;
}

}  // namespace symtrace::tasks
