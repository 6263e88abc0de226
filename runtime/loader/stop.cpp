#include "runtime/loader/stop.h"

#include <cstring>

#include "runtime/loader/last_error.h"

namespace symtrace::rt {

symtrace_status Stopper::run(const Entry& entry, const Host& host, const symtrace_value* inputs,
                             size_t input_count, symtrace_value* outputs) {
  std::jmp_buf landing;
  landing_ = &landing;
  if (setjmp(landing) == 0) {
    status_ = entry.run(&host, inputs, input_count, outputs);
  }
  landing_ = nullptr;
  return status_;
}

void Stopper::obey_sign() {
  stop(sign_.is_cancelled() ? fail(SYMTRACE_CANCELLED, {"the call was cancelled"})
                            : fail(SYMTRACE_TIMED_OUT, {"the call ran past its timeout"}));
}

void Stopper::stop(symtrace_status status) {
  for (const Held* held = progress_.latest; held != nullptr; held = held->earlier) {
    held->release(held->object);
  }
  const size_t used = std::strlen(last_error());
  Message(last_error() + used, kMessageCapacity - used)
      .append({progress_.has_written != 0
                   ? "; the state, and any input that the model writes to, may be partly changed"
                   : "; nothing has changed"});
  status_ = status;
  std::longjmp(*landing_, 1);
}

}  // namespace symtrace::rt
