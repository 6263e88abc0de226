#include "runtime/loader/seats.h"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <new>

#include "runtime/platform/clock.h"
#include "runtime/platform/cpu_count.h"
#include "runtime/platform/processor.h"

namespace symtrace::rt {
namespace {

std::atomic<Seats*> seats_of_process = nullptr;

[[gnu::constructor]] void start_afresh_after_fork() {
  pthread_atfork(nullptr, nullptr, [] { seats_of_process = nullptr; });
}

/// A core of its own is worth more to a worker than a cache in common with the caller.
constexpr int kDistances = 6;
int distance(const Place& place, const Place& home) {
  return (place.is_sibling ? 3 : 0) + (place.domain == home.domain ? 0
                                       : place.node == home.node   ? 1
                                                                   : 2);
}

}  // namespace

struct Seats::Seat : Mailbox {
  Seat(const Seats& all, int32_t number) : all(all), number(number) {}

  const Seats& all;
  const int32_t number;
  bool has_started = false;
};

[[gnu::cold]] Seats::Seats(const cpu_set_t& cpus, int32_t usable, const char* root)
    : cpus_(cpus), usable_(usable) {
  // Under a quota, other processes have the same CPUs.
  const int32_t count = usable == CPU_COUNT(&cpus) ? read_places(cpus, places_, root) : 0;
  bound_ = count > 0 && places_[0].domain != places_[count - 1].domain ? count : 0;
}

[[gnu::cold]] Seats* Seats::of_process() {
  Seats* seats = seats_of_process.load();
  void* memory = seats == nullptr ? std::aligned_alloc(alignof(Seats), sizeof(Seats)) : nullptr;
  if (memory != nullptr) {
    const cpu_set_t cpus = cpus_of_process();
    auto* made = new (memory) Seats(cpus, usable_cpus_of(cpus));
    if (seats_of_process.compare_exchange_strong(seats, made)) {
      return made;
    }
    std::free(memory);
  }
  return seats;
}

int32_t Seats::hire(Mailbox** team, int32_t size, int32_t wanted, int32_t limit, int cpu) {
  const auto try_to_add = [&](int32_t number) __attribute__((noinline)) {
    Seat* seat = take(number);
    if (seat == nullptr) {
      return;
    }
    if (number < bound_ && team[0] == nullptr) {
      team[0] = seat;
    } else if (seat->has_started || start(*seat)) {
      team[size++] = seat;
    } else {
      dismiss(seat);
      wanted = size;
    }
  };
  // One that leaves CPUs to other processes cannot know which those use.
  if (bound_ > 0 && limit >= bound_) {
    const Place* home = places_;
    for (const Place* place = places_; place < places_ + bound_; ++place) {
      home = place->cpu == cpu ? place : home;
    }
    for (int far = 0; far < kDistances; ++far) {
      for (int32_t number = 0; number < bound_ && size < wanted; ++number) {
        if (distance(places_[number], *home) == far) {
          try_to_add(number);
        }
      }
    }
  }
  const int32_t loose = kLooseSeatsPerThread * std::min(std::max(usable_, limit), kMostThreads);
  for (int32_t number = bound_; number < bound_ + loose && size < wanted; ++number) {
    try_to_add(number);
  }
  return size;
}

Seats::Seat* Seats::take(int32_t number) {
  std::atomic<bool>& is_taken = is_taken_[number];
  if (is_taken.load(std::memory_order_relaxed) ||
      is_taken.exchange(true, std::memory_order_acquire)) {
    return nullptr;
  }
  Seat*& seat = seats_[number];
  if (seat == nullptr) {
    if (void* memory = std::aligned_alloc(alignof(Seat), sizeof(Seat))) {
      return seat = new (memory) Seat(*this, number);
    }
    is_taken.store(false, std::memory_order_release);
    return nullptr;
  }
  return seat;
}

void Seats::dismiss(Mailbox* mailbox) {
  is_taken_[static_cast<Seat*>(mailbox)->number].store(false, std::memory_order_release);
}

[[gnu::cold]] bool Seats::start(Seat& seat) {
  // A worker serves the whole process, though the thread that starts it may be pinned to one CPU.
  cpu_set_t cpus = cpus_of_process();
  if (seat.number < bound_ && CPU_EQUAL(&cpus, &cpus_)) {
    for (const Place* place = places_; place < places_ + bound_; ++place) {
      if (place->domain != places_[seat.number].domain) {
        CPU_CLR(place->cpu, &cpus);
      }
    }
  }
  return seat.has_started = start_thread(serve, &seat, cpus);
}

/// Spins for as long as the gaps between a model's kernels last, and then sleeps. Where threads
/// outnumber the CPUs, or the system has put both sides on one, it lets the others go first. A
/// worker that is in no team then sleeps at once.
template <class HasNews>
void Seats::wait(Bed& bed, const Seat* own, const std::atomic<int32_t>& others_cpu,
                 const HasNews& has_news) const {
  constexpr int64_t kPatience = 200'000;  // nanoseconds
  constexpr int kSpinsPerLook = 64;
  for (int64_t deadline = 0;;) {
    for (int spin = 0; spin < kSpinsPerLook; ++spin, relax()) {
      if (has_news()) {
        return;
      }
    }
    const int64_t now = time_by(CLOCK_MONOTONIC);
    const bool is_free = own != nullptr && !is_taken_[own->number].load(std::memory_order_relaxed);
    const bool is_crowded = load().threads + (is_free ? 1 : 0) > usable_ ||
                            sched_getcpu() == others_cpu.load(std::memory_order_relaxed);
    deadline = deadline == 0 ? now + kPatience : deadline;
    if (now >= deadline || (is_crowded && is_free)) {
      bed.sleep_unless(has_news);
      deadline = 0;
    } else if (is_crowded) {
      sched_yield();
    }
  }
}

[[gnu::noinline]] void Seats::wait_for(Mailbox& mailbox) const {
  wait(mailbox.caller, nullptr, mailbox.workers_cpu, [&] { return mailbox.share.is_over(); });
}

void* Seats::serve(void* erased) {
  for (Seat& seat = *static_cast<Seat*>(erased);; seat.answer()) {
    seat.all.wait(seat.worker, &seat, seat.callers_cpu, [&] { return seat.share.has_tasks(); });
  }
}

}  // namespace symtrace::rt
