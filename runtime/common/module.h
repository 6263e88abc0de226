// The contract between a compiled library and the loader. Libraries in the field depend on it:
// fields are only ever appended, under a new version.
#pragma once

#include <symtrace/symtrace.h>

#include "runtime/common/gpu.h"
#include "runtime/common/target.h"

namespace symtrace::rt {

inline constexpr uint32_t kModuleVersion = 4;
inline constexpr const char* kModuleSymbol = "symtrace_module";

/// Of every buffer that the loader or the memory plan hands out.
inline constexpr int64_t kAlignment = 64;

/// A context's GPU. Work is queued in order, and a failure to queue or run it comes out of the next
/// `wait`, or at the end of the call. What a failed call has queued may never run.
struct Device {
  void* self;
  int32_t ordinal;
  gpu::Fault* faults;
  /// The kernel's one argument is `head`, and then `tail`. Sizes are multiples of eight.
  void (*launch)(void* self, uint32_t kernel, int64_t blocks, const void* head, size_t head_bytes,
                 const void* tail, size_t tail_bytes);
  void (*multiply)(void* self, const gpu::Gemm* gemm);
  void (*convolve)(void* self, const gpu::Filtering* filtering);
  /// Between dense memory on the GPU and a tensor on the host, which is touched until the call
  /// ends.
  void (*upload)(void* self, void* to, const DLTensor* from);
  void (*download)(void* self, const DLTensor* to, const void* from);
  /// `wait` returns once the work before the latest `mark` is done. Later work goes on.
  void (*mark)(void* self);
  symtrace_status (*wait)(void* self);

  // Version 2. These are for a model that uses cuDNN.
  gpu::Dnn* dnn;
  void (*run_planned)(void* self, const gpu::Planned* planned);
};

/// Something that a call holds, and that the loader lets go of if it stops the call.
struct Held {
  const Held* earlier;
  void (*release)(void* object);
  void* object;
};

/// What the model tells the loader as it goes, in case the call is stopped.
struct Progress {
  const Held* latest;
  /// Whether it has begun to change its state or an input in place.
  int32_t has_written;
};

/// What the loader does for a model during one call. Each function gets `self` first.
struct Host {
  void* self;
  void (*parallel_for)(void* self, int64_t count, symtrace_task task, void* closure);
  /// The arena, which outlasts the call but not its contents.
  symtrace_status (*workspace)(void* self, int64_t bytes, void** memory);
  /// Memory whose size depended on data. It lasts until `release`, or the end of the call.
  symtrace_status (*allocate)(void* self, int64_t bytes, void** memory);
  void (*release)(void* self, void* memory);
  /// Makes output `index` a tensor.
  symtrace_status (*output)(void* self, size_t index, DLDataType dtype, int32_t rank,
                            const int64_t* shape);
  void (*on_step)(void* self, const symtrace_step* step);  // may be null
  const char* weights;
  void* state;
  char* message;
  size_t message_capacity;
  int32_t workers;
  /// If set, the model stops before it computes.
  int32_t is_query;
  /// Where the model says which variant it chose, if it has a choice.
  size_t* variant;
  /// If set, as `is_query` then is, the model says in `message` why it passed over earlier
  /// variants.
  int32_t explains;
  /// Of the context's random numbers: its seed, and how many have been drawn.
  uint64_t* random_state;
  /// Null for a CPU model. If set, the weights, the state and all that is allocated here lie on the
  /// GPU.
  const Device* device;

  // Version 2.
  /// If the call is to stop, this does not return: the loader jumps out of the model, as it may
  /// from `parallel_for` and `on_step`. So no code ever reads a result that is half made, and none
  /// may count on a destructor. Within a task of `parallel_for`, it jumps out of that task. From
  /// version 3 it does not read `self`, and serves the call that the thread works for. May be null.
  void (*may_stop)(void* self);
  Progress* progress;

  // Version 4.
  /// As `parallel_for`, for a job that is worth no more than so many threads. May be null.
  void (*run_job)(void* self, int32_t threads, int64_t count, symtrace_task task, void* closure);
  /// The data cache of each level that one of the workers has to itself, or 0 if that is unknown.
  int32_t l1_bytes;
  int32_t l2_bytes;
};

struct Entry {
  const char* name;
  size_t input_count;
  const char* const* input_names;
  size_t output_count;
  const char* const* output_names;
  size_t variant_count;
  symtrace_status (*run)(const Host* host, const symtrace_value* inputs, size_t input_count,
                         symtrace_value* outputs);
};

/// The exported symbol. It is plain data, so any CPU can read it.
struct Module {
  uint32_t version;
  Target target;
  /// The same model for a lesser instruction set, or null.
  const Module* fallback;
  const char* manifest;
  /// They start with the initial state, less its zeros. From version 2, their checksum follows
  /// them, of the kind that `checksum` has for the version. Null if the weights lie in a file.
  const char* weights;
  int64_t weight_bytes;
  int64_t state_bytes;
  /// What the header of that file must have, or null.
  const char* weights_layout;
  size_t entry_count;
  const Entry* entries;
  const gpu::Code* gpu;  // null for a CPU model

  // Version 2.
  /// The last so many of `state_bytes` start as zeros, and are not among the weights.
  int64_t zero_state_bytes;
  /// The eight bytes of `WeightsHeader::owner`, if the weights lie in a file.
  const char* weights_owner;
};

/// How much of a Module a library of this version has.
constexpr size_t module_bytes(uint32_t version) {
  return version < 2 ? offsetof(Module, zero_state_bytes) : sizeof(Module);
}

}  // namespace symtrace::rt
