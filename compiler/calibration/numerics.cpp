#include "compiler/calibration/numerics.h"

#include <dlfcn.h>

#include <algorithm>
#include <ranges>

#include "compiler/support/files.h"
#include "runtime/common/strided.h"
#include "runtime/loader/thread_pool.h"
#include "runtime/platform/cpu_count.h"

namespace symtrace::calibration {
namespace {

const rt::calibration::Kernels* open_kernels() {
  std::string fault = "there is none";
  for (size_t index = std::size(rt::kTargets); index-- > 0;) {
    const rt::Target target = rt::kTargets[index];
    const std::filesystem::path path =
        support_folder() / fmt::format("libsymtrace_calibration_{}.so", rt::name_of(target));
    if (!rt::runs_here(target) || !std::filesystem::exists(path)) {
      continue;
    }
    void* const module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (void* const found =
            module != nullptr ? dlsym(module, rt::calibration::kKernelsSymbol) : nullptr) {
      return static_cast<const rt::calibration::Kernels*>(found);
    }
    fault = dlerror();
  }
  throw SystemError(
      "--calibrate needs a libsymtrace_calibration for this CPU in '{}', and {}; build symtrace "
      "with this CPU among SYMTRACE_PREBUILT",
      support_folder().string(), fault);
}

struct Destination {
  float* data;
  int64_t row_step;
  Into how;
};

void store_block(const void* erased, const rt::Block& block) {
  const auto [data, row_step, how] = *static_cast<const Destination*>(erased);
  const float sign = how == Into::Add ? 1 : -1;
  for (int64_t row = 0; row < block.rows; ++row) {
    const float* const from = static_cast<const float*>(block.data) + row * block.stride;
    float* const to = data + (block.first_row + row) * row_step + block.first_column;
    if (how == Into::Replace) {
      std::copy_n(from, block.columns, to);
      continue;
    }
    for (int64_t column = 0; column < block.columns; ++column) {
      to[column] += sign * from[column];
    }
  }
}

constexpr int64_t kPartElements = 4096;
constexpr int64_t kPartBytes = kPartElements * sizeof(double);
constexpr int kMostOperands = 3;

/// Cuts a shape along one axis, and takes the axes before that a position at a time.
class Parts {
 public:
  Parts(const Sizes& shape, int free_axes) : shape_(shape), axis_(free_axes - 1) {
    int64_t inner = rt::element_count(shape.data() + free_axes, std::ssize(shape) - free_axes);
    for (; axis_ > 0 && inner * shape[axis_] <= kPartElements; --axis_) {
      inner *= shape[axis_];
    }
    length_ = std::max<int64_t>(1, kPartElements / std::max<int64_t>(inner, 1));
    cuts_ = axis_ < 0 ? 1 : rt::ceil_div(shape[axis_], length_);
  }

  int64_t count() const { return cuts_ * rt::element_count(shape_.data(), std::max(axis_, 0)); }

  /// With the strides of `buffer`.
  rt::reference::Tensor of(const Buffer& buffer, int64_t index) const {
    rt::reference::Tensor part = plain_tensor(buffer);
    if (axis_ >= 0) {
      const int64_t start = index % cuts_ * length_;
      const int64_t offset =
          rt::Odometer(shape_.data(), axis_, index / cuts_).offset(buffer.strides.data()) +
          start * buffer.strides[axis_];
      part.data = buffer.data + offset * rt::size_of(buffer.dtype);
      std::fill_n(part.shape, axis_, 1);
      part.shape[axis_] = std::min(length_, shape_[axis_] - start);
    }
    return part;
  }

 private:
  const Sizes& shape_;
  int axis_;
  int64_t length_;
  int64_t cuts_;
};

rt::reference::Tensor copied(rt::reference::Tensor part, const Buffer& whole, void* to) {
  rt::copy_strided(to, nullptr, part.data, whole.strides.data(), part.shape, part.rank,
                   rt::size_of(part.dtype));
  part.data = to;
  return part;
}

rt::reference::Tensor widened(const rt::reference::Tensor& part, void* to) {
  rt::reference::Tensor tensors[] = {part, part};
  tensors[0].data = to;
  tensors[0].dtype = DType::F32;
  rt::reference::convert({tensors, 2, nullptr, 0});
  return tensors[0];
}

}  // namespace

rt::Strided strided(const Buffer& buffer) {
  rt::Strided operand{buffer.data, buffer.dtype, {}};
  std::ranges::copy(buffer.strides, operand.strides);
  return operand;
}

rt::reference::Tensor plain_tensor(const Buffer& buffer) {
  rt::reference::Tensor tensor{buffer.data, buffer.dtype, buffer.rank(), {}};
  std::ranges::copy(buffer.shape, tensor.shape);
  return tensor;
}

Numerics::Numerics() : kernels_(open_kernels()), scratch_(Buffer::make(DType::U8, {0})) {
  host_.workers = std::min<int32_t>(rt::available_cpus(), rt::kMostThreads);
  host_.run_job = [](void* /*self*/, int32_t threads, int64_t count, symtrace_task task,
                     void* closure) { rt::pool_parallel_for(threads, count, task, closure); };
}

rt::Workers Numerics::workers(int64_t scratch_bytes) {
  const int64_t each = rt::round_up(scratch_bytes + 1, rt::kAlignment);
  if (const int64_t needed = each * host_.workers + rt::kAlignment; scratch_.count() < needed) {
    scratch_ = Buffer::make(DType::U8, {needed});
  }
  const auto address = reinterpret_cast<intptr_t>(scratch_.data);
  return {host_, scratch_.elements<char>() + (rt::round_up(address, rt::kAlignment) - address),
          each};
}

void Numerics::for_each(int64_t count, const std::function<void(int64_t)>& task) {
  workers(0).run(host_.workers, count, [&](int64_t index, void* /*scratch*/) { task(index); });
}

void Numerics::multiply(const Buffer& left, const Buffer& right, const Buffer& result, Into how) {
  if (result.count() == 0) {
    return;
  }
  const int batch_axes = result.rank() - 2;
  const Destination destination{result.elements<float>(), result.strides[batch_axes], how};
  rt::MatMulArguments arguments{.batch_axes = batch_axes,
                                .rows = result.shape[batch_axes],
                                .depth = left.shape.back(),
                                .columns = result.shape.back(),
                                .left = strided(left),
                                .right = strided(right),
                                .epilogue = {store_block, &destination}};
  std::copy_n(result.shape.begin(), batch_axes, arguments.batch);
  kernels_->multiply(workers(rt::kProductScratchBytes), arguments);
  operations_ += 2 * static_cast<double>(result.count()) * static_cast<double>(arguments.depth);
}

Buffer Numerics::dense(const Buffer& buffer, DType dtype) {
  if (buffer.dtype == dtype && buffer.is_dense()) {
    return buffer;
  }
  Buffer result = Buffer::make(dtype, buffer.shape);
  if (buffer.dtype != dtype) {
    in_parts(rt::reference::convert, {}, result, {buffer}, buffer.rank());
    return result;
  }
  const Parts parts(buffer.shape, buffer.rank());
  rt::for_each_unit(workers(0), parts.count(), 8.0 * buffer.count(), [&](int64_t index) {
    copied(parts.of(buffer, index), buffer, const_cast<void*>(parts.of(result, index).data));
  });
  return result;
}

void Numerics::in_parts(rt::reference::Kernel kernel, const Sizes& attributes, const Buffer& result,
                        const Buffers& operands, int free_axes) {
  if (result.count() == 0) {
    return;
  }
  const Parts parts(operands[0].shape, free_axes);
  const rt::Workers team = workers(2 * kMostOperands * kPartBytes);
  const auto task = [&](int64_t index, void* scratch) {
    rt::reference::Tensor tensors[1 + kMostOperands] = {parts.of(result, index)};
    char* spare = static_cast<char*>(scratch);
    int count = 1;
    for (const Buffer& operand : operands) {
      rt::reference::Tensor& part = tensors[count++] = parts.of(operand, index);
      if (!operand.is_dense()) {
        part = copied(part, operand, spare);
      }
      if (is_half(part.dtype) && kernel != rt::reference::convert) {
        part = widened(part, spare + kPartBytes);
      }
      spare += 2 * kPartBytes;
    }
    kernel({tensors, count, attributes.data(), 0});
  };
  team.run(team.useful(8.0 * operands[0].count()), parts.count(), task);
}

}  // namespace symtrace::calibration
