#include "runtime/loader/stop.h"

#include <pthread.h>

#include "runtime/loader/last_error.h"

namespace symtrace::rt {

/// Where this thread goes when it stops, for as long as this lasts.
struct Landing {
  Landing(const StopSign& sign, Stopper* stopper) : sign(sign), stopper(stopper) {
    pthread_setspecific(key(), this);
  }
  ~Landing() { pthread_setspecific(key(), outer); }
  Landing(const Landing&) = delete;

  /// With `thread_local`, each worker would allocate the loader's whole block of such variables,
  /// and abort if it could not.
  static pthread_key_t key() {
    static const pthread_key_t made = []() __attribute__((noinline, cold)) {
      pthread_key_t key = 0;
      return pthread_key_create(&key, nullptr) == 0 ? key : ~pthread_key_t{0};
    }
    ();
    return made;
  }
  static Landing* current() { return static_cast<Landing*>(pthread_getspecific(key())); }

  const StopSign& sign;
  Stopper* stopper;  // null in a task
  Landing* outer = current();
  std::jmp_buf place;
};

void may_stop(void* /*unused*/) {
  Landing* landing = Landing::current();
  if (landing == nullptr || !landing->sign.is_up()) {
    return;
  }
  if (landing->stopper != nullptr) {
    landing->stopper->stop_if_due();
  }
  std::longjmp(landing->place, 1);
}

void StoppableTasks::run(void* erased, int64_t index, int32_t worker) {
  const auto& self = *static_cast<StoppableTasks*>(erased);
  if (self.sign.is_up()) {
    return;
  }
  Landing landing(self.sign, nullptr);
  if (setjmp(landing.place) == 0) {
    self.task(self.closure, index, worker);
  }
}

symtrace_status Stopper::run(const Entry& entry, const Host& host, const symtrace_value* inputs,
                             size_t input_count, symtrace_value* outputs) {
  Landing landing(sign_, this);
  landing_ = &landing;
  if (setjmp(landing.place) == 0) {
    status_ = entry.run(&host, inputs, input_count, outputs);
  }
  landing_ = nullptr;
  return status_;
}

[[gnu::cold]] void Stopper::obey_sign() {
  stop(sign_.is_cancelled() ? fail(SYMTRACE_CANCELLED, {"the call was cancelled"})
                            : fail(SYMTRACE_TIMED_OUT, {"the call ran past its timeout"}));
}

[[gnu::cold]] void Stopper::stop(symtrace_status status) {
  for (const Held* held = progress_.latest; held != nullptr; held = held->earlier) {
    held->release(held->object);
  }
  status_ = status;
  has_stopped_ = true;
  std::longjmp(landing_->place, 1);
}

}  // namespace symtrace::rt
