#include "runtime/python/interrupt.h"

#include <dlfcn.h>
#include <nanobind/nanobind.h>
#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <csignal>

namespace nb = nanobind;

namespace symtrace::python {
namespace {

// What the handler uses.
std::atomic<void (*)(int)> pythons_handler;
std::atomic<symtrace_context*> watched;
std::atomic<unsigned> interrupts;
std::atomic<int> running_handlers;

unsigned long main_thread;  // NOLINT(google-runtime-int): as Python numbers threads
nb::handle get_handler;
nb::handle default_handler;
nb::handle signal_number;

void on_interrupt(int signal) {
  pythons_handler.load()(signal);
  ++running_handlers;
  ++interrupts;
  symtrace_context_cancel(watched);
  --running_handlers;
}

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
  if (sigaction(SIGINT, nullptr, &action) == 0 && action.sa_handler != on_interrupt &&
      is_in_python(action.sa_handler)) {
    pythons_handler = action.sa_handler;
    action.sa_handler = on_interrupt;
    sigaction(SIGINT, &action, nullptr);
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

Interruptible::Watch::~Watch() {
  if (is_active_) {
    watched = nullptr;
  }
}

bool Interruptible::was_interrupted() const {
  return is_active_ && interrupts != seen_;
}

}  // namespace symtrace::python
