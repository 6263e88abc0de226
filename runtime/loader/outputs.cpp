#include "runtime/loader/outputs.h"

#include <algorithm>

#include "runtime/common/sizes.h"
#include "runtime/common/strided.h"
#include "runtime/loader/last_error.h"

namespace symtrace::rt {
namespace {

/// Heads the allocation of an output. Its shape, its strides and any data not pooled follow.
struct OutputHeader {
  Allocator allocator;
  std::shared_ptr<void> pooled;
};

constexpr int64_t kLeastPooledBytes = 32 << 10;

}  // namespace

/// Its address is made odd, which tells it from an OutputHeader.
void* LibraryHold::share() {
  ++holders;
  return reinterpret_cast<char*>(this) + 1;
}

[[gnu::cold]] void LibraryHold::drop(LibraryHold* hold) {
  if (--hold->holders == 0) {
    delete hold;
  }
}

[[gnu::cold]] Outputs::Outputs(const std::shared_ptr<const LoadedModule>& module,
                               const HostMemory& memory, cuda::Session* gpu, int32_t device)
    : memory_(memory),
      gpu_(gpu),
      device_(device),
      hold_(new LibraryHold{module}, LibraryHold::drop) {
  size_t most = 0;
  for (const Entry& entry : std::span(module->entries, module->entry_count)) {
    most = std::max(most, entry.output_count);
  }
  results_ = std::make_unique<symtrace_value[]>(most);
}

symtrace_value* Outputs::begin_call(const Entry& entry, const symtrace_value* inputs,
                                    const symtrace_value* buffers, bool computes) {
  call_ = {&entry, inputs, buffers != nullptr, computes};
  for (size_t index = 0; index < entry.output_count; ++index) {
    const bool is_buffer = buffers != nullptr && buffers[index].kind == SYMTRACE_TENSOR;
    results_[index] = is_buffer ? buffers[index] : symtrace_value{};
    results_[index].owner = nullptr;
  }
  return results_.get();
}

symtrace_status Outputs::make(size_t index, DLDataType dtype, int32_t rank, const int64_t* shape) {
  symtrace_value& value = results_[index];
  if (value.kind == SYMTRACE_TENSOR) {
    return check_buffer(index, dtype, rank, shape);
  }
  const bool computes = call_.computes;
  const int64_t header_bytes =
      round_up(int64_t{sizeof(OutputHeader)} + 2 * rank * int64_t{sizeof(int64_t)}, kAlignment);
  const int64_t data_bytes = !computes ? 0 : bytes_of(dtype, shape, rank);
  const bool is_on_gpu = gpu_ != nullptr && gpu_->has_input_here();
  std::shared_ptr<void> pooled;
  if (is_on_gpu ? computes : data_bytes >= kLeastPooledBytes && memory_.pool) {
    if (const symtrace_status status =
            guarded([&] { pooled = take_pooled(data_bytes, is_on_gpu); })) {
      return status;
    }
  }
  void* memory = nullptr;
  const int64_t bytes =
      (pooled ? 0 : std::min(data_bytes, INT64_MAX - header_bytes)) + header_bytes;
  if (const symtrace_status status = memory_.allocate(bytes, "output", &memory)) {
    return status;
  }
  void* data = pooled || !computes ? pooled.get() : static_cast<char*>(memory) + header_bytes;
  auto* sizes = reinterpret_cast<int64_t*>(
      new (memory) OutputHeader{memory_.allocator, std::move(pooled)} + 1);
  std::copy_n(shape, rank, sizes);
  dense_strides(shape, rank, sizes + rank);
  const DLDevice device = is_on_gpu ? DLDevice{kDLCUDA, device_} : DLDevice{kDLCPU, 0};
  value = {SYMTRACE_TENSOR, {{data, device, rank, dtype, sizes, sizes + rank, 0}}, memory};
  return SYMTRACE_OK;
}

std::shared_ptr<void> Outputs::take_pooled(int64_t bytes, bool is_on_gpu) {
  const bool is_first = call_.pooled_bytes == 0;
  call_.pooled_bytes += bytes;
  if (is_on_gpu) {
    return gpu_->take(bytes, "output");
  }
  if (is_first) {
    memory_.pool->begin_call();
  }
  return memory_.pool->take(bytes);
}

symtrace_status Outputs::check_buffer(size_t index, DLDataType dtype, int32_t rank,
                                      const int64_t* shape) const {
  const DLTensor& buffer = results_[index].as.tensor;
  const auto refuse = [&](Pieces pieces) {
    return new_error().append({"output '", call_.entry->output_names[index], "': "}).append(pieces);
  };
  const DLDevice place = buffer.device;
  const bool can_reach =
      place.device_type == kDLCPU ||
      (gpu_ != nullptr && place.device_type == kDLCUDA && place.device_id == device_);
  if (buffer.ndim < 0 || buffer.ndim > kMaxRank || (buffer.ndim > 0 && buffer.shape == nullptr)) {
    refuse({"got a buffer with no valid shape"});
  } else if (!same_type(buffer.dtype, dtype) ||
             !std::equal(shape, shape + rank, buffer.shape, buffer.shape + buffer.ndim)) {
    refuse({"got a buffer of ", buffer.dtype})
        .append_shape(buffer.shape, buffer.ndim)
        .append({", expected ", dtype})
        .append_shape(shape, rank);
  } else if (!can_reach || !is_dense(buffer) ||
             (buffer.data == nullptr && element_count(shape, rank) > 0)) {
    refuse({"the buffer must be dense, aligned for its type, and on the CPU",
            gpu_ != nullptr ? " or the context's GPU" : ""});
  } else if (const char* other = overlapping(index)) {
    refuse({"the buffer overlaps '", other, "'"});
  } else {
    return SYMTRACE_OK;
  }
  return SYMTRACE_INVALID_INPUT;
}

const char* Outputs::overlapping(size_t index) const {
  const auto overlaps = [&](const symtrace_value& other) {
    return other.kind == SYMTRACE_TENSOR &&
           (other.as.tensor.ndim <= 0 || other.as.tensor.shape != nullptr) &&
           spans_overlap(results_[index].as.tensor, other.as.tensor);
  };
  const Entry& entry = *call_.entry;
  for (size_t input = 0; input < entry.input_count; ++input) {
    if (overlaps(call_.inputs[input])) {
      return entry.input_names[input];
    }
  }
  for (size_t earlier = 0; earlier < index; ++earlier) {
    if (overlaps(results_[earlier])) {
      return entry.output_names[earlier];
    }
  }
  return nullptr;
}

void Outputs::end_call(symtrace_status status, symtrace_value* outputs) {
  for (size_t index = 0; index < call_.entry->output_count; ++index) {
    const symtrace_value& result = results_[index];
    if (status != SYMTRACE_OK) {
      release_output(result.owner);
      outputs[index] = call_.has_buffers ? outputs[index] : symtrace_value{};
    } else if (result.kind != SYMTRACE_TENSOR || result.owner != nullptr) {
      outputs[index] = result;
      outputs[index].owner = result.kind == SYMTRACE_STRING ? hold_->share() : result.owner;
    }
  }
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
