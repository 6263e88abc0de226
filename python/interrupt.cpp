#include "python/interrupt.h"

#include <dlfcn.h>
#include <nanobind/nanobind.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <csignal>

namespace nb = nanobind;

namespace symtrace::python {
namespace {

// What the handler uses.
using Handler = void (*)(int);
constexpr size_t kMostHandlers = 4;
/// Python's own handlers. That of `faulthandler` calls the one that it found, which may be ours. So
/// each has its own of ours in front of it, and no chain comes back to where it began.
std::atomic<Handler> pythons_handlers[kMostHandlers];
std::atomic<symtrace_context*> watched;
std::atomic<symtrace_canceller*> watched_canceller;
std::atomic<unsigned> interrupts;
std::atomic<int> running_handlers;

unsigned long main_thread;  // NOLINT(google-runtime-int): as Python numbers threads
nb::handle get_handler;
nb::handle default_handler;
nb::handle signal_number;

template <size_t kIndex>
void on_interrupt(int signal) {
  pythons_handlers[kIndex].load()(signal);
  ++running_handlers;
  ++interrupts;
  symtrace_context_cancel(watched);
  symtrace_canceller_cancel(watched_canceller);
  --running_handlers;
}

constexpr Handler kOwnHandlers[kMostHandlers] = {on_interrupt<0>, on_interrupt<1>, on_interrupt<2>,
                                                 on_interrupt<3>};

bool is_in_python(void (*function)(int)) {
  Dl_info found{};
  Dl_info python{};
  return dladdr(reinterpret_cast<void*>(function), &found) != 0 &&
         dladdr(reinterpret_cast<void*>(PyErr_CheckSignals), &python) != 0 &&
         found.dli_fbase == python.dli_fbase;
}

/// Each `signal.signal` takes ours away, and only the system can say so. Another library's handler
/// is left alone, as it may call ours.
void install_handler() {
  struct sigaction action {};
  if (sigaction(SIGINT, nullptr, &action) != 0 || (action.sa_flags & SA_SIGINFO) != 0 ||
      std::ranges::count(kOwnHandlers, action.sa_handler) != 0 ||
      !is_in_python(action.sa_handler)) {
    return;
  }
  for (size_t index = 0; index < kMostHandlers; ++index) {
    if (pythons_handlers[index] == nullptr || pythons_handlers[index] == action.sa_handler) {
      pythons_handlers[index] = action.sa_handler;
      action.sa_handler = kOwnHandlers[index];
      sigaction(SIGINT, &action, nullptr);
      return;
    }
  }
}

}  // namespace

void Interruptible::set_up() {
  // The module `signal` wraps these in enumerations, which takes a microsecond.
  const nb::module_ signals = nb::module_::import_("_signal");
  get_handler = nb::object(signals.attr("getsignal")).release();
  default_handler = nb::object(signals.attr("default_int_handler")).release();
  signal_number = nb::int_(SIGINT).release();
  main_thread = nb::cast<decltype(main_thread)>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, [] {
    main_thread = PyThread_get_thread_ident();
    running_handlers = 0;
    watched = nullptr;
    watched_canceller = nullptr;
  });
}

void Interruptible::wait_for_handlers() {
  while (running_handlers != 0) {
    sched_yield();
  }
}

Interruptible::Interruptible(bool is_repeatable) {
  if (PyThread_get_thread_ident() != main_thread) {
    return;
  }
  const nb::object handler = get_handler(signal_number);
  is_active_ = is_repeatable || handler.is(default_handler);
  install_handler();
  seen_ = interrupts;
  if (PyErr_CheckSignals() != 0) {  // for one that came just before
    throw nb::python_error();
  }
}

Interruptible::Watch::Watch(const Interruptible& call, symtrace_context* context)
    : is_active_(call.is_active_) {
  if (is_active_) {
    watched.store(context, std::memory_order_release);
  }
}

Interruptible::Watch::Watch(const Interruptible& call, symtrace_canceller* canceller)
    : is_active_(call.is_active_) {
  if (is_active_) {
    watched_canceller = canceller;
  }
  if (call.was_interrupted()) {
    symtrace_canceller_cancel(canceller);
  }
}

Interruptible::Watch::~Watch() {
  if (is_active_) {
    watched = nullptr;
    watched_canceller.store(nullptr, std::memory_order_release);
  }
}

bool Interruptible::was_interrupted() const {
  return is_active_ && interrupts != seen_;
}

}  // namespace symtrace::python
