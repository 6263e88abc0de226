// A context: the memory and hooks of one caller, offered to the model as its Host.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "runtime/common/inspection.h"
#include "runtime/common/module.h"
#include "runtime/loader/block_cache.h"
#include "runtime/loader/cuda/session.h"
#include "runtime/loader/hooks.h"
#include "runtime/loader/late_arena.h"
#include "runtime/loader/library.h"
#include "runtime/loader/stop.h"

namespace symtrace::rt {

/// The owner of string outputs, which lie in the library. It is made ahead, so that no allocation
/// can fail once a call has changed the state.
struct LibraryHold {
  void* share();
  static void drop(LibraryHold* hold);

  std::shared_ptr<const LoadedModule> module;
  std::atomic<size_t> holders = 1;
};

class Context {
 public:
  enum class Mode { Run, RunInto, Query, Explain };

  /// `options` are complete and valid. Throws Failure if the model's GPU cannot be used.
  Context(std::shared_ptr<const LoadedModule> module, const Entry& entry,
          const symtrace_context_options& options);
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  symtrace_status reset_state();
  void* state() const { return gpu_ ? gpu_->state() : state_; }
  int64_t state_bytes() const { return module_->state_bytes; }
  symtrace_status select(const char* entry);
  symtrace_status seed(uint64_t seed);
  symtrace_status set_stream(void* stream);
  symtrace_status trim();
  void inspect(Inspector inspector, void* user) {
    inspector_ = inspector;
    inspector_user_ = user;
  }
  /// Any thread may call these two at any time. False if the context is not in use.
  bool cancel();
  void set_timeout(int64_t nanoseconds) { timeout_.store(nanoseconds, std::memory_order_relaxed); }
  symtrace_status call(Mode mode, const symtrace_value* inputs, size_t input_count,
                       symtrace_value* outputs, size_t output_count,
                       int64_t* workspace_bytes = nullptr, size_t* variant = nullptr);
  /// The explanation is left in last_error().
  symtrace_status explain(const symtrace_value* inputs, size_t input_count, size_t* variant);
  uint64_t hits(size_t variant) const {
    const Entry& entry = *entry_.load(std::memory_order_relaxed);
    return variant < entry.variant_count ? hits_of(entry)[variant].load(std::memory_order_relaxed)
                                         : 0;
  }

 private:
  struct Call;
  struct Temporary {
    void* memory = nullptr;
    int64_t bytes = 0;
    int64_t offset = -1;  // in the late arena, which may not reach so far yet
    bool is_own = false;
  };

  std::atomic<uint64_t>* hits_of(const Entry& entry) const {
    return &hits_[(&entry - module_->entries) * most_variants_];
  }
  /// Backs as much of the late arena as the calls so far have needed, if there is memory.
  void grow_late_arena();
  /// Frees all that is kept for later calls.
  void drop_workspace();
  /// Does that once the calls have long needed much less than is kept.
  void note_need(int64_t bytes);

  symtrace_status allocate(int64_t bytes, const char* purpose, void** memory) const;

  std::shared_ptr<const LoadedModule> module_;
  std::unique_ptr<LibraryHold, void (*)(LibraryHold*)> hold_;
  std::atomic<const Entry*> entry_;
  symtrace_context_options options_;
  Allocator allocator_;
  /// For large outputs, unless the caller allocates.
  std::shared_ptr<BlockCache> pool_;
  /// If set, it holds the state, the arena and the temporaries.
  std::unique_ptr<cuda::Session> gpu_;
  std::unique_ptr<symtrace_value[]> results_;
  /// For each entry point and variant.
  std::unique_ptr<std::atomic<uint64_t>[]> hits_;
  size_t most_variants_ = 0;
  Inspector inspector_ = nullptr;
  void* inspector_user_ = nullptr;
  uint64_t random_state_[2] = {};
  void* state_ = nullptr;
  void* arena_ = nullptr;
  int64_t arena_bytes_ = 0;
  LateArena late_;
  void* late_memory_ = nullptr;
  int64_t late_bytes_ = 0;
  std::vector<Temporary> temporaries_;
  int64_t most_needed_ = 0;
  int64_t small_calls_ = 0;  // in a row
  std::atomic<int64_t> timeout_ = 0;
  std::atomic<Occupancy> occupancy_ = Occupancy::Idle;
};

/// Throws Failure if there is none.
const Entry& find_entry(const Module& module, const char* name);

/// Frees the `owner` of an output, if it has one.
void release_output(void* owner);

}  // namespace symtrace::rt
