// A context: the memory and hooks of one caller, offered to the model as its Host.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "runtime/common/module.h"
#include "runtime/loader/block_cache.h"
#include "runtime/loader/cuda/session.h"
#include "runtime/loader/late_arena.h"

namespace symtrace::rt {

struct Allocator {
  void* user;
  void* (*allocate)(void* user, size_t bytes, size_t alignment);
  void (*deallocate)(void* user, void* memory);
};

/// The owner of string outputs, which lie in the library. It is made ahead, so that no allocation
/// can fail once a call has changed the state.
struct LibraryHold {
  void* share();
  static void drop(LibraryHold* hold);

  std::shared_ptr<const Module> module;
  std::atomic<size_t> holders = 1;
};

class Context {
 public:
  enum class Mode { Run, RunInto, Query, Explain };

  /// `options` are complete and valid. Throws Failure if the model's GPU cannot be used.
  Context(std::shared_ptr<const Module> module, const Entry& entry,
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
  symtrace_status call(Mode mode, const symtrace_value* inputs, size_t input_count,
                       symtrace_value* outputs, size_t output_count,
                       int64_t* workspace_bytes = nullptr, size_t* variant = nullptr);
  /// The explanation is left in last_error().
  symtrace_status explain(const symtrace_value* inputs, size_t input_count, size_t* variant);
  uint64_t hits(size_t variant) const {
    const std::vector<std::atomic<uint64_t>>& counts =
        hits_[entry_.load(std::memory_order_relaxed) - module_->entries];
    return variant < counts.size() ? counts[variant].load(std::memory_order_relaxed) : 0;
  }

 private:
  struct Call;
  struct Temporary {
    void* memory = nullptr;
    int64_t bytes = 0;
    int64_t offset = -1;  // in the late arena, which may not reach so far yet
    bool is_own = false;
  };

  /// Backs as much of the late arena as the calls so far have needed, if there is memory.
  void grow_late_arena();

  symtrace_status allocate(int64_t bytes, const char* purpose, void** memory) const;
  void deallocate(void* memory) const;

  std::shared_ptr<const Module> module_;
  std::unique_ptr<LibraryHold, void (*)(LibraryHold*)> hold_;
  std::atomic<const Entry*> entry_;
  symtrace_context_options options_;
  Allocator allocator_;
  /// For large outputs, unless the caller allocates.
  std::shared_ptr<BlockCache> pool_;
  /// If set, it holds the state, the arena and the temporaries.
  std::unique_ptr<cuda::Session> gpu_;
  std::vector<symtrace_value> results_;
  /// For each entry point and variant.
  std::vector<std::vector<std::atomic<uint64_t>>> hits_;
  uint64_t random_state_[2] = {};
  void* state_ = nullptr;
  void* arena_ = nullptr;
  int64_t arena_bytes_ = 0;
  LateArena late_;
  void* late_memory_ = nullptr;
  int64_t late_bytes_ = 0;
  std::vector<Temporary> temporaries_;
  std::atomic<bool> in_call_ = false;
};

/// Throws Failure if there is none.
const Entry& find_entry(const Module& module, const char* name);

/// Frees the `owner` of an output, if it has one.
void release_output(void* owner);

}  // namespace symtrace::rt
