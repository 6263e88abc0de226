// Lets Ctrl-C stop a call that the main thread makes without the GIL.
//
// Taking the GIL now and then to run Python's handlers would stall the call behind other threads,
// and deadlock with a fork or with a handler that uses the model. So a handler in front of Python's
// own only cancels the call, and Python's runs once that has ended.
#pragma once

#include <symtrace/tasks/pretrained.h>

#include <symtrace/symtrace.hpp>

namespace symtrace::python {

/// For the time of one call. It is made with the GIL held.
class Interruptible {
 public:
  /// Once, with the GIL held.
  static void set_up();
  /// Before a context or a canceller is freed.
  static void wait_for_handlers();

  /// A handler that the program set may return, and the call must then be made again. So it stops
  /// only one that `is_repeatable`.
  explicit Interruptible(bool is_repeatable);

  /// While it lasts, Ctrl-C cancels the context's call, or those of the canceller.
  class Watch {
   public:
    Watch(const Interruptible& call, symtrace_context* context);
    Watch(const Interruptible& call, symtrace_canceller* canceller);
    ~Watch();
    Watch(const Watch&) = delete;

   private:
    bool is_active_;
  };

  bool was_interrupted() const;

 private:
  bool is_active_ = false;
  unsigned seen_ = 0;
};

class Canceller {
 public:
  Canceller() { detail::check(symtrace_canceller_create(&handle_)); }
  Canceller(const Canceller&) = delete;

  ~Canceller() {
    Interruptible::wait_for_handlers();
    symtrace_canceller_free(handle_);
  }

  symtrace_canceller* handle() const { return handle_; }

 private:
  symtrace_canceller* handle_ = nullptr;
};

}  // namespace symtrace::python
