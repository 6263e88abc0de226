#include "runtime/loader/cuda/session.h"

#include <algorithm>
#include <utility>

#include "runtime/common/strided.h"

namespace symtrace::rt::cuda {
namespace {

/// Bounds the memory of a long loop's commands.
constexpr size_t kMostQueued = 4096;

bool is_on_gpu(const symtrace_value& value) {
  return value.kind == SYMTRACE_TENSOR && value.as.tensor.device.device_type == kDLCUDA;
}

}  // namespace

template <class Work>
symtrace_status Session::attempt(void* self, const Work& work) {
  Session& session = *static_cast<Session*>(self);
  if (session.status_ == SYMTRACE_OK) {
    session.status_ = guarded([&] { work(session); });
  }
  return session.status_;
}

void Session::add_request(void* self, Queue::Kind kind, Queue::Bytes bytes) {
  attempt(self, [&](Session& session) { session.add(kind, {bytes}); });
}

Session::Session(const LoadedModule& module, std::shared_ptr<const Program> program, Handle stream)
    : module_(module), program_(std::move(program)), stream_(stream) {
  const std::shared_ptr<const Gpu> gpu = program_->gpu();
  const Gpu::Current current(*gpu);
  current.check();
  pool_ = std::make_shared<BlockCache>(
      [](const void* from, size_t bytes) {
        return static_cast<const Gpu*>(from)->try_allocate(bytes);
      },
      [](const void* from, void* memory) { static_cast<const Gpu*>(from)->free(memory); }, gpu);
  state_ = gpu->allocate(module.state_bytes, "state");
  // Addresses are unified, so kernels use the host's pointer. Until the last member is made, these
  // are locals, so that a failure destroys them while the context is current.
  Owned faults = create(driver().allocate_mapped, driver().free_mapped,
                        (module.gpu->fault_count + 1) * sizeof(gpu::Fault), kMapped);
  Owned last_work = create(driver().create_event, driver().destroy_event, kUntimed);
  queue_.emplace(*program_, *module.gpu);
  faults_ = std::move(faults);
  last_work_ = std::move(last_work);
  using Kind = Queue::Kind;
  device_ = {.self = this,
             .ordinal = gpu->ordinal(),
             .faults = static_cast<gpu::Fault*>(faults_.get()),
             .launch =
                 [](void* self, uint32_t kernel, int64_t blocks, const void* head,
                    size_t head_bytes, const void* tail, size_t tail_bytes) {
                   attempt(self, [&](Session& session) {
                     session.add(Kind::Launch, {Queue::bytes_of(Queue::Launch{kernel, blocks}),
                                                {static_cast<const char*>(head), head_bytes},
                                                {static_cast<const char*>(tail), tail_bytes}});
                   });
                 },
             .multiply = request<Kind::Gemm>,
             .convolve = request<Kind::Filtering>,
             .upload =
                 [](void* self, void* to, const DLTensor* from) {
                   attempt(self, [&](Session& session) { session.transfer(*from, to, true); });
                 },
             .download =
                 [](void* self, const DLTensor* to, const void* from) {
                   attempt(self, [&](Session& session) {
                     session.transfer(*to, const_cast<void*>(from), false);
                   });
                 },
             .mark = [](void* self) { static_cast<Session*>(self)->queue_->mark(); },
             .wait =
                 [](void* self) {
                   return attempt(self, [](Session& session) {
                     const bool covers_all = session.queue_->is_marked_at_end();
                     session.submit();
                     session.queue_->wait_for_mark();
                     session.touches_host_ = session.touches_host_ && !covers_all;
                   });
                 },
             .dnn = queue_->dnn(),
             .run_planned = request<Kind::Planned>};
}

Session::~Session() {
  const Gpu::Current current(*program_->gpu());
  state_.reset();  // which waits for the GPU
  pool_->empty();
  queue_.reset();
  last_work_.reset();
  faults_.reset();
}

void Session::reset_state() {
  const Gpu::Current current(*program_->gpu());
  current.check();
  const int64_t stored = module_.stored_state_bytes();
  if (stored > 0) {
    driver().copy(address_of(state()), address_of(program_->weights()), stored, stream_);
  }
  if (module_.replaced_state != nullptr) {
    driver().copy(address_of(state()) + stored, address_of(module_.replaced_state),
                  module_.zero_state_bytes, stream_);
  } else if (module_.zero_state_bytes > 0) {
    driver().fill(address_of(state()) + stored, 0, module_.zero_state_bytes, stream_);
  }
  if (module_.state_bytes > 0) {
    driver().record_event(last_work_.get(), stream_);
  }
}

void Session::trim() {
  arena_.reset();
  pool_->empty();
}

void Session::set_stream(Handle stream) {
  if (stream != stream_) {
    const Gpu::Current current(*program_->gpu());
    current.check();
    driver().follow_event(stream, last_work_.get(), 0);
    stream_ = stream;
  }
}

symtrace_status Session::call(Stopper& stopper, const Entry& entry, const Host& host,
                              std::span<const symtrace_value> inputs,
                              std::span<symtrace_value> outputs) {
  const Gpu::Current current(*program_->gpu());
  current.check();
  int is_capturing = 0;
  driver().is_capturing(stream_, &is_capturing);
  if (is_capturing != 0) {
    throw Failure(SYMTRACE_INVALID_ARGUMENT,
                  {"the stream is capturing a graph, which the model's memory would not outlast; "
                   "it replays graphs by itself"});
  }
  inputs_ = inputs;
  outputs_ = outputs;
  status_ = SYMTRACE_OK;
  touches_host_ = has_submitted_ = false;
  pool_->begin_call();
  symtrace_status status = stopper.run(entry, host, inputs.data(), inputs.size(), outputs.data());
  if (status == SYMTRACE_OK && host.is_query == 0) {
    status = attempt(this, [](Session& session) { session.finish(); });
  }
  if (status != SYMTRACE_OK && has_submitted_) {  // nothing may touch the caller's memory later
    driver().wait_for_stream.unchecked(stream_);
  }
  queue_->clear();
  temporaries_.clear();
  staged_.clear();
  return status;
}

bool Session::has_input_here() const {
  return std::any_of(inputs_.begin(), inputs_.end(), is_on_gpu);
}

void* Session::workspace(int64_t bytes) {
  if (!arena_ || bytes > arena_bytes_) {
    arena_.reset();
    arena_ = program_->gpu()->allocate(bytes, "workspace");
    arena_bytes_ = bytes;
  }
  return arena_.get();
}

std::shared_ptr<void> Session::take(int64_t bytes, const char* purpose) {
  std::shared_ptr<void> block = pool_->take(bytes, stream_);
  if (!block) {
    throw_out_of_memory(bytes, purpose);
  }
  return block;
}

void* Session::allocate(int64_t bytes) {
  return temporaries_.emplace_back(take(bytes, "workspace")).get();
}

void Session::release(void* memory) {
  std::erase_if(temporaries_, [&](const auto& block) { return block.get() == memory; });
}

void Session::drain() {
  queue_->mark();
  device_.wait(this);
}

void Session::add(Queue::Kind kind, std::initializer_list<Queue::Bytes> parts) {
  if (queue_->size() == kMostQueued) {
    submit();
  }
  queue_->add(kind, parts);
}

void Session::transfer(const DLTensor& on_host, void* on_gpu, bool is_upload) {
  const int64_t bytes = bytes_of(on_host);
  if (bytes == 0) {
    return;
  }
  void* dense = first_element(on_host);
  if (!is_dense(on_host)) {
    dense = staged_
                .emplace_front(Staged{std::vector<char>(bytes),
                                      is_upload ? std::nullopt : std::optional(on_host)})
                .dense.data();
    if (is_upload) {
      copy_strided(dense, nullptr, first_element(on_host), on_host.strides, on_host.shape,
                   on_host.ndim, on_host.dtype.bits / 8);
    }
  }
  touches_host_ = true;
  add(Queue::Kind::Transfer, {Queue::bytes_of(is_upload ? Queue::Transfer{on_gpu, dense, bytes}
                                                        : Queue::Transfer{dense, on_gpu, bytes})});
}

void Session::submit() {
  callers_.clear();
  for (const std::span<const symtrace_value> values : {inputs_, outputs_}) {
    for (const symtrace_value& value : values) {
      // A buffer for an output may not have been checked yet.
      const DLTensor& tensor = value.as.tensor;
      if (is_on_gpu(value) && tensor.ndim <= kMaxRank &&
          (tensor.ndim == 0 || tensor.shape != nullptr)) {
        const uint64_t start = address_of(first_element(tensor));
        const std::pair<uint64_t, uint64_t> range(start, start + bytes_of(tensor));
        callers_.insert(std::upper_bound(callers_.begin(), callers_.end(), range), range);
      }
    }
  }
  has_submitted_ = true;
  queue_->submit(stream_, callers_);
}

void Session::finish() {
  submit();
  driver().record_event(last_work_.get(), stream_);
  if (touches_host_) {
    driver().wait_for_event(last_work_.get());
  }
  for (const auto& [dense, target] : staged_) {
    if (target) {
      copy_strided(first_element(*target), target->strides, dense.data(), nullptr, target->shape,
                   target->ndim, target->dtype.bits / 8);
    }
  }
}

}  // namespace symtrace::rt::cuda
