// The memory that a context's calls work in, and how long it is kept.
#pragma once

#include <vector>

#include "runtime/loader/cuda/session.h"
#include "runtime/loader/host_memory.h"
#include "runtime/loader/late_arena.h"

namespace symtrace::rt {

class Workspace {
 public:
  /// If there is a `gpu`, it holds the arena and the temporaries.
  Workspace(const HostMemory& memory, cuda::Session* gpu, const symtrace_context_options& options)
      : memory_(memory), gpu_(gpu), options_(options) {}
  ~Workspace() { drop(); }
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  /// A call that does not compute only says how much it would need.
  void begin_call(bool computes) { call_ = {.computes = computes}; }
  /// These three are the Host's `workspace`, `allocate` and `release`.
  symtrace_status reserve(int64_t bytes, void** memory);
  symtrace_status allocate(int64_t bytes, void** memory);
  void release(void* memory);
  /// `pooled_bytes` are those of the outputs that the context keeps for later calls.
  void end_call(symtrace_status status, int64_t pooled_bytes);

  /// What the latest call reserved.
  int64_t reserved_bytes() const { return call_.reserved_bytes; }
  /// Frees all that is kept for later calls.
  void drop();

 private:
  struct Temporary {
    void* memory = nullptr;
    int64_t bytes = 0;
    int64_t offset = -1;  // in the late arena, which may not reach so far yet
    bool is_own = false;
  };

  symtrace_status check_limit(int64_t bytes) const;
  symtrace_status place(int64_t bytes, Temporary& block);
  /// Backs as much of the late arena as the calls so far have needed, if there is memory.
  void grow_late_arena();
  /// Drops all once the calls have long needed much less than is kept.
  void note_need(int64_t bytes);

  const HostMemory& memory_;
  cuda::Session* gpu_;
  const symtrace_context_options& options_;
  struct {
    bool computes;
    int64_t reserved_bytes;
    int64_t temporary_bytes;
    int64_t most_temporary_bytes;
  } call_{};
  void* arena_ = nullptr;
  int64_t arena_bytes_ = 0;
  LateArena late_;
  void* late_memory_ = nullptr;
  int64_t late_bytes_ = 0;
  std::vector<Temporary> temporaries_;
  int64_t most_needed_ = 0;
  int64_t small_calls_ = 0;  // in a row
};

}  // namespace symtrace::rt
