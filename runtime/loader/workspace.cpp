#include "runtime/loader/workspace.h"

#include <algorithm>
#include <utility>

#include "runtime/common/sizes.h"
#include "runtime/loader/last_error.h"
#include "runtime/platform/huge_pages.h"

namespace symtrace::rt {

symtrace_status Workspace::check_limit(int64_t bytes) const {
  const int64_t limit = options_.workspace_limit;
  const int64_t held = call_.reserved_bytes + call_.temporary_bytes;
  return limit == 0 || !call_.computes || bytes <= limit - held
             ? SYMTRACE_OK
             : fail(SYMTRACE_OUT_OF_MEMORY,
                    {"the call needs at least ", std::min(bytes, INT64_MAX - held) + held,
                     " bytes of workspace, and the limit is ", limit});
}

symtrace_status Workspace::reserve(int64_t bytes, void** memory) {
  if (const symtrace_status status = check_limit(bytes)) {
    return status;
  }
  call_.reserved_bytes = bytes;
  if (gpu_ != nullptr && call_.computes) {
    return guarded([&] { *memory = gpu_->workspace(bytes); });
  }
  if (call_.computes && (arena_ == nullptr || bytes > arena_bytes_)) {
    memory_.allocator.give_back(std::exchange(arena_, nullptr));
    if (const symtrace_status status = memory_.allocate(bytes, "workspace", &arena_)) {
      return status;
    }
    arena_bytes_ = bytes;
    if (memory_.is_systems()) {
      ask_for_huge_pages(arena_, bytes);
    }
  }
  *memory = arena_;
  return SYMTRACE_OK;
}

symtrace_status Workspace::allocate(int64_t bytes, void** memory) {
  return guarded([&] {
    if (const symtrace_status status = check_limit(bytes)) {
      return status;
    }
    Temporary& block = temporaries_.emplace_back();
    if (gpu_ != nullptr) {
      block.memory = gpu_->allocate(bytes);
    } else if (const symtrace_status status = place(bytes, block)) {
      return status;
    }
    call_.temporary_bytes += block.bytes = bytes;
    call_.most_temporary_bytes = larger(call_.most_temporary_bytes, call_.temporary_bytes);
    *memory = block.memory;
    return SYMTRACE_OK;
  });
}

symtrace_status Workspace::place(int64_t bytes, Temporary& block) {
  constexpr int64_t kMostBytes = int64_t{1} << 48;  // so that no offset overflows
  if (bytes < kMostBytes) {
    block.offset = late_.take(bytes);
    if (block.offset + larger(bytes, 1) <= late_bytes_) {
      block.memory = static_cast<char*>(late_memory_) + block.offset;
      return SYMTRACE_OK;
    }
  }
  block.is_own = true;
  return memory_.allocate(bytes, "workspace", &block.memory);
}

void Workspace::release(void* memory) {
  for (auto block = temporaries_.end(); block != temporaries_.begin();) {
    if ((--block)->memory == memory) {
      call_.temporary_bytes -= block->bytes;
      late_.give_back(block->offset);
      gpu_ != nullptr ? gpu_->release(memory)
                      : memory_.allocator.give_back(block->is_own ? memory : nullptr);
      temporaries_.erase(block);
      return;
    }
  }
}

void Workspace::end_call(symtrace_status status, int64_t pooled_bytes) {
  for (; !temporaries_.empty(); temporaries_.pop_back()) {
    // A GPU's session frees its own.
    memory_.allocator.give_back(temporaries_.back().is_own ? temporaries_.back().memory : nullptr);
  }
  late_.clear();
  if (status == SYMTRACE_OK && late_.reach() > late_bytes_) {
    grow_late_arena();
  }
  late_.forget_reach();
  if (call_.computes && status != SYMTRACE_OUT_OF_MEMORY) {
    note_need(call_.reserved_bytes + call_.most_temporary_bytes + pooled_bytes);
  }
}

[[gnu::cold]] void Workspace::grow_late_arena() {
  // Sizes that depend on data vary a little from call to call.
  int64_t bytes = round_up(late_.reach() + late_.reach() / 8, kAlignment);
  if (options_.workspace_limit != 0) {
    bytes = smaller(bytes, options_.workspace_limit - arena_bytes_) & -kAlignment;
  }
  if (bytes > late_bytes_) {
    memory_.allocator.give_back(late_memory_);
    memory_.allocator.take(static_cast<size_t>(bytes), &late_memory_);
    late_bytes_ = late_memory_ != nullptr ? bytes : 0;
    if (memory_.is_systems()) {
      ask_for_huge_pages(late_memory_, late_bytes_);
    }
  }
}

void Workspace::note_need(int64_t bytes) {
  // Fresh pages cost about as much as one pass over them, so a large call that comes back after so
  // many small ones loses little.
  constexpr int64_t kAlwaysKept = 64 << 20;
  constexpr int64_t kMostSmallCalls = 8;
  most_needed_ = larger(most_needed_, bytes);
  const bool is_small = most_needed_ > kAlwaysKept && bytes < most_needed_ / 4;
  small_calls_ = is_small ? small_calls_ + 1 : 0;
  if (small_calls_ == kMostSmallCalls && options_.keeps_memory == 0) {
    drop();
  }
}

[[gnu::cold]] void Workspace::drop() {
  if (memory_.pool) {
    memory_.pool->empty();
  }
  if (gpu_ != nullptr) {
    gpu_->trim();
  }
  memory_.allocator.give_back(std::exchange(arena_, nullptr));
  memory_.allocator.give_back(std::exchange(late_memory_, nullptr));
  arena_bytes_ = late_bytes_ = most_needed_ = small_calls_ = 0;
}

}  // namespace symtrace::rt
