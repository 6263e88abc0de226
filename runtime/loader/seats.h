// The process's workers, and which of them are free. Nothing here takes a lock.
#pragma once

#include <bit>

#include "runtime/loader/job.h"
#include "runtime/platform/topology.h"

namespace symtrace::rt {

inline constexpr int32_t kMostThreads = 1024;

/// A worker has a seat for good, and starts when that is first taken. Where the CPUs have several
/// cache domains, there is a bound seat for each CPU, whose worker stays in that CPU's domain. The
/// system places the workers of all other seats. No worker ever ends, so this is never destroyed.
class Seats {
 public:
  /// The callers that have a team, and the threads of those teams, the callers' own included.
  struct alignas(8) Load {
    bool operator==(const Load&) const = default;

    int32_t callers = 0;
    int32_t threads = 0;
  };

  /// For workers on `cpus`, of which a quota may leave fewer `usable`.
  Seats(const cpu_set_t& cpus, int32_t usable, const char* root = kSystemFolder);
  /// Null if there is no memory for them. The child of a fork gets new ones.
  static Seats* of_process();

  int32_t usable_cpus() const { return usable_; }
  Load load() const { return std::bit_cast<Load>(load_.load(std::memory_order_relaxed)); }
  /// Of one team.
  void change_load(Load from, Load to) {
    load_.fetch_add(std::bit_cast<uint64_t>(to) - std::bit_cast<uint64_t>(from),
                    std::memory_order_relaxed);
  }

  /// Adds free workers to a `team` of `size`, until it has `wanted` or none is to be had, and gives
  /// its size. The caller runs on `cpu`, and may use `limit` threads. It has rank 0, where the team
  /// holds null or the seat that it keeps empty for itself.
  int32_t hire(Mailbox** team, int32_t size, int32_t wanted, int32_t limit, int cpu);
  void dismiss(Mailbox* mailbox);

  /// For the caller whose job it has.
  void wait_for(Mailbox& mailbox) const;

 private:
  struct Seat;
  /// A caller that has just come does not wait for others to give workers up.
  static constexpr int32_t kLooseSeatsPerThread = 2;
  static constexpr int32_t kMostSeats = CPU_SETSIZE + kLooseSeatsPerThread * kMostThreads;

  static void* serve(void* erased);
  template <class HasNews>
  void wait(Bed& bed, const Seat* own, const std::atomic<int32_t>& others_cpu,
            const HasNews& has_news) const;
  Seat* take(int32_t number);
  bool start(Seat& seat);

  alignas(64) std::atomic<uint64_t> load_ = 0;
  alignas(64) std::atomic<bool> is_taken_[kMostSeats] = {};
  Seat* seats_[kMostSeats] = {};
  const cpu_set_t cpus_;
  const int32_t usable_;
  int32_t bound_ = 0;
  Place places_[CPU_SETSIZE];
};

}  // namespace symtrace::rt
