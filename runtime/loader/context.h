// A context: all that one caller has, which serves one call at a time.
#pragma once

#include <atomic>
#include <memory>

#include "runtime/loader/host_call.h"
#include "runtime/loader/integrity.h"
#include "runtime/loader/state.h"

namespace symtrace::rt {

class Context {
 public:
  enum class Mode { Run, RunInto, Query, Explain };

  /// `options` are complete and valid. Throws Failure if the model's GPU cannot be used.
  Context(std::shared_ptr<const LoadedModule> module, const Entry& entry,
          const symtrace_context_options& options);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  symtrace_status reset_state();
  void* state() const { return state_.data(); }
  int64_t state_bytes() const { return module_->state_bytes; }
  symtrace_status select(const char* entry);
  symtrace_status seed(uint64_t seed);
  symtrace_status set_stream(void* stream);
  symtrace_status trim();
  void inspect(Inspector inspector, void* user) { inspection_ = {inspector, user}; }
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
  std::atomic<uint64_t>* hits_of(const Entry& entry) const {
    return &hits_[(&entry - module_->entries) * most_variants_];
  }
  symtrace_status run(HostCall& call, const Host& host, std::span<const symtrace_value> inputs,
                      std::span<symtrace_value> results);
  /// Marks the state if need be, and adds to the last error what has become of it.
  void account_for_failure(HostCall& call, symtrace_status status);

  std::shared_ptr<const LoadedModule> module_;
  std::atomic<const Entry*> entry_;
  symtrace_context_options options_;
  HostMemory memory_;
  std::unique_ptr<cuda::Session> gpu_;
  State state_;
  Workspace workspace_;
  Outputs outputs_;
  /// For each entry point and variant.
  std::unique_ptr<std::atomic<uint64_t>[]> hits_;
  size_t most_variants_ = 0;
  int32_t l1_bytes_ = 0;
  int32_t l2_bytes_ = 0;
  Inspection inspection_;
  uint64_t random_state_[2] = {};
  FileWatch watch_;
  std::atomic<int64_t> timeout_ = 0;
  std::atomic<Occupancy> occupancy_ = Occupancy::Idle;
};

}  // namespace symtrace::rt
