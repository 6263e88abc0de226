#include "runtime/loader/thread_pool.h"

#include <algorithm>

namespace symtrace::rt {

void Team::run(int32_t threads, int64_t count, symtrace_task task, void* closure,
               const StopSign* sign) noexcept {
  constexpr int64_t kMostTasks = 1 << 16;  // between two looks at the sign
  const auto width =
      static_cast<int32_t>(std::min<int64_t>({threads, count, limit_, kMostThreads}));
  if (width > wanted_ || (width > 1 && (seats_ == nullptr || seats_->load() != seen_))) {
    wanted_ = std::max(wanted_, width);
    take_fair_part();
  }
  for (int64_t first = 0; first < count; first += kMostTasks) {
    if (first != 0 && sign != nullptr && sign->is_up()) {
      return;
    }
    Job job{.task = task,
            .closure = closure,
            .first = first,
            .team = members_,
            .threads = std::clamp(width, 1, size_)};
    job.lead(static_cast<uint32_t>(std::min(count - first, kMostTasks)));
    for (int32_t rank = 1; rank < job.threads; ++rank) {
      if (!members_[rank]->share.is_over()) {
        seats_->wait_for(*members_[rank]);
      }
    }
  }
}

[[gnu::cold]] void Team::take_fair_part() {
  seats_ = seats_ != nullptr ? seats_ : Seats::of_process();
  if (seats_ == nullptr) {
    return;
  }
  // Two teams that do this at once may take too much. Each then finds a load that it has not seen.
  const Seats::Load load = seats_->load();
  const int32_t callers = load.callers - granted_.callers + 1;
  const int32_t others = load.threads - granted_.threads;
  const int32_t capacity = std::max(seats_->usable_cpus(), limit_);
  const int32_t part = std::min(wanted_, std::max({1, capacity / callers, capacity - others}));
  seen_ = {callers, others + part};
  resize({1, part});
}

[[gnu::cold]] void Team::resize(Seats::Load granted) {
  for (; size_ > std::max(granted.threads, 1); --size_) {
    seats_->dismiss(members_[size_ - 1]);
  }
  if (granted.threads == 0 && members_[0] != nullptr) {
    seats_->dismiss(members_[0]);
  }
  if (granted != granted_) {
    seats_->change_load(granted_, granted);
    granted_ = granted;
  }
  if (size_ < granted.threads) {
    size_ = seats_->hire(members_, size_, granted.threads, limit_, sched_getcpu());
  }
}

}  // namespace symtrace::rt
