#include "runtime/tasks/base/stop.h"

#include <algorithm>
#include <thread>

#include "runtime/tasks/base/failure.h"

void symtrace_canceller::cancel() {
  ++cancelling;
  is_cancelled = true;
  for (const auto& context : running) {
    symtrace_context_cancel(context);
  }
  --cancelling;
}

namespace symtrace::tasks {

using Seconds = std::chrono::duration<double>;

Stop::Stop(symtrace_canceller* canceller, double timeout) : canceller_(canceller) {
  constexpr double kCentury = 3.2e9;  // in nanoseconds it still fits
  if (!(timeout >= 0)) {
    refuse("timeout: got {}, expected at least 0 seconds", timeout);
  }
  if (timeout > 0) {
    deadline_ =
        Clock::now() + std::chrono::ceil<Clock::duration>(Seconds(std::min(timeout, kCentury)));
  }
}

void Stop::check() const {
  if (canceller_ != nullptr && canceller_->is_cancelled) {
    throw Cancelled(SYMTRACE_CANCELLED, "the call was cancelled");
  }
  if (deadline_ != Clock::time_point::max() && Clock::now() >= deadline_) {
    throw Cancelled(SYMTRACE_TIMED_OUT, "the call ran past its timeout");
  }
}

Stop::Watch::Watch(const Stop& stop, symtrace_context* context) : canceller_(stop.canceller_) {
  constexpr double kInstant = 1e-9;  // since 0 is no limit
  symtrace_context_set_timeout(
      context, stop.deadline_ == Clock::time_point::max()
                   ? 0
                   : std::max(Seconds(stop.deadline_ - Clock::now()).count(), kInstant));
  if (canceller_ == nullptr) {
    return;
  }
  for (auto& place : canceller_->running) {
    if (symtrace_context* none = nullptr; place.compare_exchange_strong(none, context)) {
      place_ = &place;
      return;
    }
  }
}

Stop::Watch::~Watch() {
  if (place_ == nullptr) {
    return;
  }
  *place_ = nullptr;
  while (canceller_->cancelling != 0) {  // or it might cancel the context's next call
    std::this_thread::yield();
  }
}

}  // namespace symtrace::tasks
