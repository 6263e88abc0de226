#include "runtime/loader/context.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string>
#include <utility>

#include "runtime/common/sizes.h"
#include "runtime/common/strided.h"
#include "runtime/loader/last_error.h"
#include "runtime/loader/thread_pool.h"

namespace symtrace::rt {
namespace {

/// Kernels sweep more of the arena than the TLB covers in small pages. The system may decline.
void ask_for_huge_pages(void* memory, int64_t bytes) {
  constexpr int64_t kHugePage = 2 << 20;
  const int64_t skipped = -reinterpret_cast<intptr_t>(memory) & (kHugePage - 1);
  if (bytes - skipped >= kHugePage) {
    madvise(static_cast<char*>(memory) + skipped,
            static_cast<size_t>((bytes - skipped) & -kHugePage), MADV_HUGEPAGE);
  }
}

/// Heads the allocation of an output. Its shape, its strides and any data not pooled follow.
struct OutputHeader {
  Allocator allocator;
  std::shared_ptr<void> pooled;
};

constexpr int64_t kLeastPooledBytes = 32 << 10;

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

}  // namespace

/// Its address is made odd, which tells it from an OutputHeader.
void* LibraryHold::share() {
  ++holders;
  return reinterpret_cast<char*>(this) + 1;
}

void LibraryHold::drop(LibraryHold* hold) {
  if (--hold->holders == 0) {
    delete hold;
  }
}

/// The Host's side of one call.
struct Context::Call {
  Context& context;
  Mode mode;
  const Entry& entry;
  const symtrace_value* inputs;
  symtrace_value* outputs;
  Stopper stopper;
  bool is_in_tasks = false;
  int64_t workspace_bytes = 0;
  size_t variant = 0;
  bool has_pooled = false;
  int64_t temporary_bytes = 0;
  /// Of what the context keeps for later calls: the most temporaries at once, and the outputs.
  int64_t most_temporary_bytes = 0;
  int64_t pooled_bytes = 0;

  bool computes() const { return mode == Mode::Run || mode == Mode::RunInto; }

  /// Adapts a method to the Host's plain function pointers.
  template <auto kMethod, class... Arguments>
  static auto thunk(void* self, Arguments... arguments) {
    return (static_cast<Call*>(self)->*kMethod)(arguments...);
  }

  Host host() {
    Host host{.self = this,
              .parallel_for = thunk<&Call::parallel_for>,
              .workspace = thunk<&Call::workspace>,
              .allocate = thunk<&Call::allocate>,
              .release = thunk<&Call::release>,
              .output = thunk<&Call::output>,
              .on_step = nullptr,
              .weights = context.gpu_ ? context.gpu_->weights() : context.module_->weights,
              .state = context.state(),
              .message = last_error(),
              .message_capacity = kMessageCapacity,
              .workers = context.options_.threads,
              .is_query = static_cast<int32_t>(!computes()),
              .variant = &variant,
              .explains = static_cast<int32_t>(mode == Mode::Explain),
              .random_state = context.random_state_,
              .device = context.gpu_ ? &context.gpu_->device() : nullptr,
              .may_stop = thunk<&Call::may_stop>,
              .progress = stopper.progress()};
    if (context.options_.on_step != nullptr || context.inspector_ != nullptr) {
      host.on_step = thunk<&Call::on_step>;
    }
    return host;
  }

  void may_stop() {
    if (!is_in_tasks) {
      stopper.stop_if_due();
    }
  }

  void parallel_for(int64_t count, symtrace_task task, void* closure) {
    const symtrace_context_options& options = context.options_;
    if (is_in_tasks) {
      return pool_parallel_for(1, count, task, closure);
    }
    symtrace_status status = SYMTRACE_OK;
    is_in_tasks = true;
    if (options.parallel_for != nullptr) {
      status = use_callers_threads(count, task, closure);
    } else {
      pool_parallel_for(options.threads, count, task, closure, &stopper.sign());
    }
    is_in_tasks = false;
    if (status != SYMTRACE_OK) {
      stopper.stop(status);
    }
    stopper.stop_if_due();  // tasks may have been left out
  }

  symtrace_status use_callers_threads(int64_t count, symtrace_task task, void* closure) const {
    struct Watched {
      const StopSign& sign;
      symtrace_task task;
      void* closure;
    } watched{stopper.sign(), task, closure};
    const symtrace_task unless_stopped = [](void* erased, int64_t index, int32_t worker) {
      if (const auto& self = *static_cast<Watched*>(erased); !self.sign.is_up()) {
        self.task(self.closure, index, worker);
      }
    };
    const symtrace_context_options& options = context.options_;
    return call_hook("parallel_for",
                     [&] { options.parallel_for(options.user, count, unless_stopped, &watched); });
  }

  [[gnu::cold]] void on_step(const symtrace_step* step) {
    const bool is_result = step != nullptr && step->operations == StepResult::kIsResult;
    if (is_result && context.inspector_ != nullptr) {
      context.inspector_(context.inspector_user_, reinterpret_cast<const StepResult*>(step));
    }
    if (is_result || context.options_.on_step == nullptr) {
      return;
    }
    if (context.gpu_) {
      context.gpu_->drain();
    }
    const symtrace_context_options& options = context.options_;
    if (const symtrace_status status =
            call_hook("on_step", [&] { options.on_step(options.user, step); })) {
      stopper.stop(status);
    }
  }

  symtrace_status check_limit(int64_t bytes) const {
    const int64_t limit = context.options_.workspace_limit;
    const int64_t held = workspace_bytes + temporary_bytes;
    return limit == 0 || !computes() || bytes <= limit - held
               ? SYMTRACE_OK
               : fail(SYMTRACE_OUT_OF_MEMORY,
                      {"the call needs at least ", std::min(bytes, INT64_MAX - held) + held,
                       " bytes of workspace, and the limit is ", limit});
  }

  symtrace_status workspace(int64_t bytes, void** memory) {
    if (const symtrace_status status = check_limit(bytes)) {
      return status;
    }
    workspace_bytes = bytes;
    if (context.gpu_ && computes()) {
      return guarded([&] { *memory = context.gpu_->workspace(bytes); });
    }
    if (computes() && (context.arena_ == nullptr || bytes > context.arena_bytes_)) {
      context.allocator_.give_back(std::exchange(context.arena_, nullptr));
      if (const symtrace_status status = context.allocate(bytes, "workspace", &context.arena_)) {
        return status;
      }
      context.arena_bytes_ = bytes;
      if (context.options_.allocate == nullptr) {
        ask_for_huge_pages(context.arena_, bytes);
      }
    }
    *memory = context.arena_;
    return SYMTRACE_OK;
  }

  symtrace_status allocate(int64_t bytes, void** memory) {
    return guarded([&] {
      if (const symtrace_status status = check_limit(bytes)) {
        return status;
      }
      Temporary& block = context.temporaries_.emplace_back();
      if (context.gpu_) {
        block.memory = context.gpu_->allocate(bytes);
      } else if (const symtrace_status status = place(bytes, block)) {
        return status;
      }
      temporary_bytes += block.bytes = bytes;
      most_temporary_bytes = larger(most_temporary_bytes, temporary_bytes);
      *memory = block.memory;
      return SYMTRACE_OK;
    });
  }

  symtrace_status place(int64_t bytes, Temporary& block) const {
    constexpr int64_t kMostBytes = int64_t{1} << 48;  // so that no offset overflows
    if (bytes < kMostBytes) {
      block.offset = context.late_.take(bytes);
      if (block.offset + larger(bytes, 1) <= context.late_bytes_) {
        block.memory = static_cast<char*>(context.late_memory_) + block.offset;
        return SYMTRACE_OK;
      }
    }
    block.is_own = true;
    return context.allocate(bytes, "workspace", &block.memory);
  }

  void release(void* memory) {
    auto& blocks = context.temporaries_;
    const auto found = std::find_if(blocks.rbegin(), blocks.rend(),
                                    [&](const Temporary& each) { return each.memory == memory; });
    if (found != blocks.rend()) {
      temporary_bytes -= found->bytes;
      context.late_.give_back(found->offset);
      context.gpu_ ? context.gpu_->release(memory)
                   : context.allocator_.give_back(found->is_own ? memory : nullptr);
      blocks.erase(std::prev(found.base()));
    }
  }

  symtrace_status output(size_t index, DLDataType dtype, int32_t rank, const int64_t* shape) {
    symtrace_value& value = outputs[index];
    if (value.kind == SYMTRACE_TENSOR) {
      return check_buffer(index, dtype, rank, shape);
    }
    const int64_t header_bytes =
        round_up(int64_t{sizeof(OutputHeader)} + 2 * rank * int64_t{sizeof(int64_t)}, kAlignment);
    const int64_t data_bytes = !computes() ? 0 : bytes_of(dtype, shape, rank);
    const bool is_on_gpu = context.gpu_ && context.gpu_->has_input_here();
    std::shared_ptr<void> pooled;
    if (is_on_gpu ? computes() : data_bytes >= kLeastPooledBytes && context.pool_) {
      if (const symtrace_status status = guarded([&] { pooled = take(data_bytes, is_on_gpu); })) {
        return status;
      }
    }
    void* memory = nullptr;
    const int64_t bytes =
        (pooled ? 0 : std::min(data_bytes, INT64_MAX - header_bytes)) + header_bytes;
    if (const symtrace_status status = context.allocate(bytes, "output", &memory)) {
      return status;
    }
    void* data = pooled || !computes() ? pooled.get() : static_cast<char*>(memory) + header_bytes;
    auto* sizes = reinterpret_cast<int64_t*>(
        new (memory) OutputHeader{context.allocator_, std::move(pooled)} + 1);
    std::copy_n(shape, rank, sizes);
    dense_strides(shape, rank, sizes + rank);
    const DLDevice device =
        is_on_gpu ? DLDevice{kDLCUDA, context.options_.device} : DLDevice{kDLCPU, 0};
    value = {SYMTRACE_TENSOR, {{data, device, rank, dtype, sizes, sizes + rank, 0}}, memory};
    return SYMTRACE_OK;
  }

  std::shared_ptr<void> take(int64_t bytes, bool is_on_gpu) {
    pooled_bytes += bytes;
    if (is_on_gpu) {
      return context.gpu_->take(bytes, "output");
    }
    if (!std::exchange(has_pooled, true)) {
      context.pool_->begin_call();
    }
    return context.pool_->take(bytes);
  }

  bool can_reach(DLDevice device) const {
    return device.device_type == kDLCPU || (context.gpu_ && device.device_type == kDLCUDA &&
                                            device.device_id == context.options_.device);
  }

  symtrace_status check_buffer(size_t index, DLDataType dtype, int32_t rank,
                               const int64_t* shape) const {
    const DLTensor& buffer = outputs[index].as.tensor;
    const auto refuse = [&](Pieces pieces) {
      return new_error().append({"output '", entry.output_names[index], "': "}).append(pieces);
    };
    if (buffer.ndim < 0 || buffer.ndim > kMaxRank || (buffer.ndim > 0 && buffer.shape == nullptr)) {
      refuse({"got a buffer with no valid shape"});
    } else if (!same_type(buffer.dtype, dtype) ||
               !std::equal(shape, shape + rank, buffer.shape, buffer.shape + buffer.ndim)) {
      refuse({"got a buffer of ", buffer.dtype})
          .append_shape(buffer.shape, buffer.ndim)
          .append({", expected ", dtype})
          .append_shape(shape, rank);
    } else if (!can_reach(buffer.device) || !is_dense(buffer) ||
               (buffer.data == nullptr && element_count(shape, rank) > 0)) {
      refuse({"the buffer must be dense, aligned for its type, and on the CPU",
              context.gpu_ ? " or the context's GPU" : ""});
    } else if (const char* other = overlapping(index)) {
      refuse({"the buffer overlaps '", other, "'"});
    } else {
      return SYMTRACE_OK;
    }
    return SYMTRACE_INVALID_INPUT;
  }

  const char* overlapping(size_t index) const {
    const auto overlaps = [&](const symtrace_value& other) {
      return other.kind == SYMTRACE_TENSOR &&
             (other.as.tensor.ndim <= 0 || other.as.tensor.shape != nullptr) &&
             spans_overlap(outputs[index].as.tensor, other.as.tensor);
    };
    for (size_t input = 0; input < entry.input_count; ++input) {
      if (overlaps(inputs[input])) {
        return entry.input_names[input];
      }
    }
    for (size_t earlier = 0; earlier < index; ++earlier) {
      if (overlaps(outputs[earlier])) {
        return entry.output_names[earlier];
      }
    }
    return nullptr;
  }
};

[[gnu::cold]] Context::Context(std::shared_ptr<const LoadedModule> module, const Entry& entry,
                               const symtrace_context_options& options)
    : module_(std::move(module)),
      hold_(new LibraryHold{module_}, LibraryHold::drop),
      entry_(&entry),
      options_(options),
      allocator_(options.allocate != nullptr
                     ? Allocator{options.user, options.allocate, options.deallocate}
                     : kSystemAllocator) {
  size_t most_outputs = 0;
  for (const Entry& each : std::span(module_->entries, module_->entry_count)) {
    most_outputs = std::max(most_outputs, each.output_count);
    most_variants_ = std::max(most_variants_, each.variant_count);
  }
  results_ = std::make_unique<symtrace_value[]>(most_outputs);
  hits_ = std::make_unique<std::atomic<uint64_t>[]>(module_->entry_count * most_variants_);
  if (options.allocate == nullptr) {
    pool_ = std::make_shared<BlockCache>(
        [](size_t bytes) { return kSystemAllocator.allocate(nullptr, bytes, kAlignment); },
        [](void* block) { kSystemAllocator.give_back(block); });
  }
  if (options.allocate != nullptr || options.parallel_for != nullptr ||
      options.on_step != nullptr) {
    prepare_for_hooks();
  }
  if (module_->gpu != nullptr) {
    gpu_ = std::make_unique<cuda::Session>(*module_, cuda::share_program(*module_, options.device),
                                           options.stream);
  }
  if (getentropy(random_state_, sizeof random_state_[0]) != 0) {
    random_state_[0] = reinterpret_cast<uintptr_t>(this);
  }
}

[[gnu::cold]] Context::~Context() {
  drop_workspace();
  allocator_.give_back(state_);
}

[[gnu::cold]] void Context::drop_workspace() {
  if (pool_) {
    pool_->empty();
  }
  if (gpu_) {
    gpu_->trim();
  }
  allocator_.give_back(std::exchange(arena_, nullptr));
  allocator_.give_back(std::exchange(late_memory_, nullptr));
  arena_bytes_ = late_bytes_ = most_needed_ = small_calls_ = 0;
}

void Context::note_need(int64_t bytes) {
  // Fresh pages cost about as much as one pass over them, so a large call that comes back after so
  // many small ones loses little.
  constexpr int64_t kAlwaysKept = 64 << 20;
  constexpr int64_t kMostSmallCalls = 8;
  most_needed_ = larger(most_needed_, bytes);
  const bool is_small = most_needed_ > kAlwaysKept && bytes < most_needed_ / 4;
  small_calls_ = is_small ? small_calls_ + 1 : 0;
  if (small_calls_ == kMostSmallCalls && options_.keeps_memory == 0) {
    drop_workspace();
  }
}

[[gnu::cold]] symtrace_status Context::trim() {
  const Claim claim(occupancy_);
  if (claim.status() == SYMTRACE_OK) {
    drop_workspace();
#if defined(__GLIBC__)
    if (options_.allocate == nullptr) {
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

symtrace_status Context::allocate(int64_t bytes, const char* purpose, void** memory) const {
  const auto alignment = static_cast<size_t>(kAlignment);
  const size_t rounded = (static_cast<size_t>(bytes) / alignment + 1) * alignment;
  if (const symtrace_status status = allocator_.take(rounded, memory)) {
    return status;
  }
  if (*memory == nullptr && pool_) {
    pool_->shed();
    allocator_.take(rounded, memory);
  }
  return *memory != nullptr
             ? SYMTRACE_OK
             : fail(SYMTRACE_OUT_OF_MEMORY, {"cannot allocate ", bytes, " bytes of ", purpose});
}

void Context::grow_late_arena() {
  // Sizes that depend on data vary a little from call to call.
  int64_t bytes = round_up(late_.reach() + late_.reach() / 8, kAlignment);
  if (options_.workspace_limit != 0) {
    bytes = smaller(bytes, options_.workspace_limit - arena_bytes_) & -kAlignment;
  }
  if (bytes > late_bytes_) {
    allocator_.give_back(late_memory_);
    allocator_.take(static_cast<size_t>(bytes), &late_memory_);
    late_bytes_ = late_memory_ != nullptr ? bytes : 0;
    if (options_.allocate == nullptr) {
      ask_for_huge_pages(late_memory_, late_bytes_);
    }
  }
}

[[gnu::cold]] symtrace_status Context::reset_state() {
  const Claim claim(occupancy_);
  symtrace_status status = claim.status();
  if (status == SYMTRACE_OK && gpu_) {
    return guarded([&] { gpu_->reset_state(); });
  }
  if (status == SYMTRACE_OK && state_ == nullptr) {
    status = allocate(module_->state_bytes, "state", &state_);
  }
  if (status == SYMTRACE_OK) {
    char* rest =
        std::copy_n(module_->weights, module_->stored_state_bytes(), static_cast<char*>(state_));
    if (module_->replaced_state != nullptr) {
      std::copy_n(module_->replaced_state, module_->zero_state_bytes, rest);
    } else {
      std::fill_n(rest, module_->zero_state_bytes, 0);
    }
  }
  return status;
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
  return claim.status() != SYMTRACE_OK || !gpu_ ? claim.status()
                                                : guarded([&] { gpu_->set_stream(stream); });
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
  // The model fills a copy, so that a failure leaves the caller's buffers described as they were.
  for (size_t index = 0; index < output_count; ++index) {
    const bool is_buffer = mode == Mode::RunInto && outputs[index].kind == SYMTRACE_TENSOR;
    results_[index] = is_buffer ? outputs[index] : symtrace_value{};
    results_[index].owner = nullptr;
  }
  const int64_t timeout = timeout_.load(std::memory_order_relaxed);
  const StopSign sign{occupancy_, timeout != 0 ? time_by(CLOCK_MONOTONIC) + timeout : 0};
  Call call{*this, mode, entry, inputs, results_.get(), {sign, module_->version >= 2}};
  const Host host = call.host();
  const uint64_t draws = random_state_[1];
  const symtrace_status status =
      gpu_ ? guarded([&] {
        return gpu_->call(call.stopper, entry, host, {inputs, input_count},
                          {results_.get(), output_count});
      })
           : call.stopper.run(entry, host, inputs, input_count, results_.get());
  random_state_[1] = status == SYMTRACE_OK ? random_state_[1] : draws;
  for (; !temporaries_.empty(); temporaries_.pop_back()) {
    // A GPU's session frees its own.
    allocator_.give_back(temporaries_.back().is_own ? temporaries_.back().memory : nullptr);
  }
  late_.clear();
  if (status == SYMTRACE_OK && late_.reach() > late_bytes_) {
    grow_late_arena();
  }
  late_.forget_reach();
  if (call.computes() && status != SYMTRACE_OUT_OF_MEMORY) {
    note_need(call.workspace_bytes + call.most_temporary_bytes + call.pooled_bytes);
  }
  for (size_t index = 0; index < output_count; ++index) {
    const symtrace_value& result = results_[index];
    if (status != SYMTRACE_OK) {
      release_output(result.owner);
    } else if (result.kind != SYMTRACE_TENSOR || result.owner != nullptr) {
      outputs[index] = result;
      outputs[index].owner = result.kind == SYMTRACE_STRING ? hold_->share() : result.owner;
    }
  }
  if (status != SYMTRACE_OK && mode != Mode::RunInto) {
    std::fill_n(outputs, output_count, symtrace_value{});
  }
  if (workspace_bytes != nullptr) {
    *workspace_bytes = call.workspace_bytes;
  }
  if (variant != nullptr) {
    *variant = call.variant;
  }
  if (status == SYMTRACE_OK && call.computes()) {  // no other thread writes, so this needs no lock
    hits_of(entry)[call.variant].store(hits(call.variant) + 1, std::memory_order_relaxed);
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

[[gnu::cold]] const Entry& find_entry(const Module& module, const char* name) {
  std::string names;
  for (const Entry& entry : std::span(module.entries, module.entry_count)) {
    if (std::strcmp(entry.name, name) == 0) {
      return entry;
    }
    names.append(names.empty() ? "" : ", ").append(entry.name);
  }
  throw Failure(SYMTRACE_INVALID_ARGUMENT,
                {"the model has no entry point '", name, "'; it has ", names.c_str()});
}

void release_output(void* owner) {
  if (owner == nullptr) {
    return;
  }
  if (reinterpret_cast<uintptr_t>(owner) % 2 == 1) {
    LibraryHold::drop(reinterpret_cast<LibraryHold*>(static_cast<char*>(owner) - 1));
    return;
  }
  auto* header = static_cast<OutputHeader*>(owner);
  const Allocator allocator = header->allocator;
  header->~OutputHeader();
  allocator.give_back(owner);
}

}  // namespace symtrace::rt
