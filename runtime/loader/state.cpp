#include "runtime/loader/state.h"

#include <algorithm>
#include <cstring>

#include "runtime/common/half_written.h"
#include "runtime/loader/cuda/program.h"
#include "runtime/loader/last_error.h"

namespace symtrace::rt {

symtrace_status State::reset() {
  symtrace_status status = SYMTRACE_OK;
  if (gpu_ != nullptr) {
    status = guarded([&] { gpu_->reset_state(); });
  } else if (bytes_ == nullptr) {
    status = memory_.allocate(module_.state_bytes, "state", &bytes_);
  }
  if (status == SYMTRACE_OK && gpu_ == nullptr) {
    char* rest =
        std::copy_n(module_.weights, module_.stored_state_bytes(), static_cast<char*>(bytes_));
    if (module_.replaced_state != nullptr) {
      std::copy_n(module_.replaced_state, module_.zero_state_bytes, rest);
    } else {
      std::fill_n(rest, module_.zero_state_bytes, 0);
    }
  }
  was_marked_ = was_marked_ && status != SYMTRACE_OK;
  return status;
}

/// A GPU that fails at this also fails each later call.
void State::copy_mark(void* to, const void* from) const {
  if (gpu_ == nullptr) {
    std::memcpy(to, from, kHalfWritten.size());
    return;
  }
  guarded([&] {
    const cuda::Gpu::Current current(*cuda::share_program(module_, options_.device)->gpu());
    current.check();
    cuda::driver().copy(cuda::address_of(to), cuda::address_of(from), kHalfWritten.size(),
                        options_.stream);
    cuda::driver().wait_for_stream(options_.stream);
  });
}

void State::mark_half_written() {
  was_marked_ = true;
  if (module_.state_bytes > 0) {
    copy_mark(data(), kHalfWritten.data());
  }
}

symtrace_status State::look_for_mark() {
  // Looking at a GPU's memory would make every call wait for it, so there only our own mark counts.
  if (module_.state_bytes > 0 && gpu_ == nullptr) {
    was_marked_ = std::memcmp(bytes_, kHalfWritten.data(), kHalfWritten.size()) == 0;
  } else if (module_.state_bytes > 0 && was_marked_) {
    char start[kHalfWritten.size()];
    kHalfWritten.copy(start, sizeof start);
    copy_mark(start, data());
    was_marked_ = std::memcmp(start, kHalfWritten.data(), sizeof start) == 0;
  }
  return !was_marked_ ? SYMTRACE_OK
                      : fail(SYMTRACE_INVALID_ARGUMENT,
                             {"an earlier call ended while it was changing the state or an input, "
                              "which may be half written; reset the model before the next call"});
}

}  // namespace symtrace::rt
