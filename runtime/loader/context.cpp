#include "runtime/loader/context.h"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "runtime/loader/hooks.h"
#include "runtime/loader/last_error.h"
#include "runtime/platform/cpu_count.h"
#include "runtime/platform/topology.h"

namespace symtrace::rt {
namespace {

/// Holds a context for one call, if no other has it.
class Claim {
 public:
  explicit Claim(std::atomic<Occupancy>& occupancy) : occupancy_(occupancy) {
    Occupancy idle = Occupancy::Idle;
    held_ = occupancy.compare_exchange_strong(idle, Occupancy::InUse, std::memory_order_acquire);
  }
  ~Claim() {
    if (held_) {
      occupancy_.store(Occupancy::Idle, std::memory_order_release);
    }
  }

  symtrace_status status() const {
    return held_ ? SYMTRACE_OK
                 : fail(SYMTRACE_INVALID_ARGUMENT,
                        {"the context is already in a call; give each thread its own"});
  }

 private:
  std::atomic<Occupancy>& occupancy_;
  bool held_;
};

std::unique_ptr<cuda::Session> open_gpu(const LoadedModule& module,
                                        const symtrace_context_options& options) {
  return module.gpu == nullptr
             ? nullptr
             : std::make_unique<cuda::Session>(module, cuda::share_program(module, options.device),
                                               options.stream);
}

}  // namespace

[[gnu::cold]] Context::Context(std::shared_ptr<const LoadedModule> module, const Entry& entry,
                               const symtrace_context_options& options)
    : module_(std::move(module)),
      entry_(&entry),
      options_(options),
      memory_(options),
      gpu_(open_gpu(*module_, options)),
      state_(*module_, memory_, gpu_.get(), options_),
      workspace_(memory_, gpu_.get(), options_),
      outputs_(module_, memory_, gpu_.get(), options.device) {
  static const DataCache caches[] = {read_cache(1, cpus_of_process()),
                                     read_cache(2, cpus_of_process())};
  l1_bytes_ = caches[0].share(options.threads);
  l2_bytes_ = caches[1].share(options.threads);
  for (const Entry& each : std::span(module_->entries, module_->entry_count)) {
    most_variants_ = std::max(most_variants_, each.variant_count);
  }
  hits_ = std::make_unique<std::atomic<uint64_t>[]>(module_->entry_count * most_variants_);
  if (options.allocate != nullptr || options.parallel_for != nullptr ||
      options.on_step != nullptr) {
    prepare_for_hooks();
  }
  if (getentropy(random_state_, sizeof random_state_[0]) != 0) {
    random_state_[0] = reinterpret_cast<uintptr_t>(this);
  }
}

[[gnu::cold]] symtrace_status Context::trim() {
  const Claim claim(occupancy_);
  if (claim.status() == SYMTRACE_OK) {
    workspace_.drop();
#if defined(__GLIBC__)
    if (memory_.is_systems()) {
      malloc_trim(0);  // it would keep blocks of up to 32 MB
    }
#endif
  }
  return claim.status();
}

[[gnu::cold]] bool Context::cancel() {
  Occupancy found = Occupancy::InUse;
  return occupancy_.compare_exchange_strong(found, Occupancy::Cancelled) ||
         found == Occupancy::Cancelled;
}

[[gnu::cold]] symtrace_status Context::reset_state() {
  const Claim claim(occupancy_);
  symtrace_status status = claim.status();
  status = status != SYMTRACE_OK ? status : check_unchanged(*module_);
  return status != SYMTRACE_OK ? status : state_.reset();
}

[[gnu::cold]] symtrace_status Context::select(const char* entry) {
  const Claim claim(occupancy_);
  return claim.status() != SYMTRACE_OK ? claim.status()
                                       : guarded([&] { entry_ = &find_entry(*module_, entry); });
}

[[gnu::cold]] symtrace_status Context::seed(uint64_t seed) {
  const Claim claim(occupancy_);
  if (claim.status() == SYMTRACE_OK) {
    random_state_[0] = seed;
    random_state_[1] = 0;
  }
  return claim.status();
}

[[gnu::cold]] symtrace_status Context::set_stream(void* stream) {
  const Claim claim(occupancy_);
  return claim.status() != SYMTRACE_OK || !gpu_ ? claim.status() : guarded([&] {
    gpu_->set_stream(stream);
    options_.stream = stream;
  });
}

symtrace_status Context::run(HostCall& call, const Host& host,
                             std::span<const symtrace_value> inputs,
                             std::span<symtrace_value> results) {
  const Entry& entry = *entry_;
  const uint64_t draws = random_state_[1];
  symtrace_status status =
      gpu_ ? guarded([&] { return gpu_->call(call.stopper, entry, host, inputs, results); })
           : call.stopper.run(entry, host, inputs.data(), inputs.size(), results.data());
  if (status == SYMTRACE_OK) {
    status = watch_.after_call(*module_);
  }
  if (status != SYMTRACE_OK) {
    random_state_[1] = draws;
    account_for_failure(call, status);
  }
  return status;
}

[[gnu::cold]] void Context::account_for_failure(HostCall& call, symtrace_status status) {
  // No model writes before it has passed all its checks.
  const bool has_written = call.stopper.progress()->has_written != 0 &&
                           (call.reports_progress || status != SYMTRACE_INVALID_INPUT);
  if (has_written) {
    state_.mark_half_written();
  }
  if (has_written || call.stopper.has_stopped()) {
    const size_t used = std::strlen(last_error());
    Message(last_error() + used, kMessageCapacity - used)
        .append({has_written ? "; the state, and any input that the model writes to, may be partly "
                               "changed, so reset the model"
                             : "; nothing has changed"});
  }
}

symtrace_status Context::call(Mode mode, const symtrace_value* inputs, size_t input_count,
                              symtrace_value* outputs, size_t output_count,
                              int64_t* workspace_bytes, size_t* variant) {
  const Claim claim(occupancy_);
  if (const symtrace_status status = claim.status()) {
    return status;
  }
  const Entry& entry = *entry_;
  if (output_count != entry.output_count) {
    return fail(SYMTRACE_INVALID_ARGUMENT,
                {"got room for ", output_count, " outputs, expected ", entry.output_count});
  }
  const bool computes = mode == Mode::Run || mode == Mode::RunInto;
  symtrace_value* results =
      outputs_.begin_call(entry, inputs, mode == Mode::RunInto ? outputs : nullptr, computes);
  workspace_.begin_call(computes);
  const int64_t timeout = timeout_.load(std::memory_order_relaxed);
  Team team(options_.threads);
  HostCall call{options_,
                inspection_,
                gpu_.get(),
                workspace_,
                outputs_,
                team,
                Stopper({occupancy_, timeout != 0 ? time_by(CLOCK_MONOTONIC) + timeout : 0}),
                module_->version >= 2 || !computes};
  size_t chosen = 0;
  Host host{.weights = gpu_ ? gpu_->weights() : module_->weights,
            .state = state_.data(),
            .is_query = static_cast<int32_t>(!computes),
            .variant = &chosen,
            .explains = static_cast<int32_t>(mode == Mode::Explain),
            .random_state = random_state_,
            .l1_bytes = l1_bytes_,
            .l2_bytes = l2_bytes_};
  call.serve(host);
  symtrace_status status = watch_.before_call(*module_);
  if (status == SYMTRACE_OK && computes) {
    status = state_.check_whole();
  }
  if (status == SYMTRACE_OK) {
    status = run(call, host, {inputs, input_count}, {results, output_count});
  }
  workspace_.end_call(status, outputs_.pooled_bytes());
  outputs_.end_call(status, outputs);
  if (workspace_bytes != nullptr) {
    *workspace_bytes = workspace_.reserved_bytes();
  }
  if (variant != nullptr) {
    *variant = chosen;
  }
  if (status == SYMTRACE_OK && computes) {  // no other thread writes, so this needs no lock
    hits_of(entry)[chosen].store(hits(chosen) + 1, std::memory_order_relaxed);
  }
  return status;
}

[[gnu::cold]] symtrace_status Context::explain(const symtrace_value* inputs, size_t input_count,
                                               size_t* variant) {
  std::vector<symtrace_value> outputs(entry_.load()->output_count);
  new_error();
  const symtrace_status status =
      call(Mode::Explain, inputs, input_count, outputs.data(), outputs.size(), nullptr, variant);
  for (const symtrace_value& output : outputs) {
    release_output(output.owner);
  }
  return status;
}

}  // namespace symtrace::rt
