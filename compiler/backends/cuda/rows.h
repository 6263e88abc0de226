// The rows of the kernel table for a GPU, besides that of generated loops, and what they share.
#pragma once

#include "compiler/backends/cuda/layers.h"
#include "compiler/loops/fusion.h"

namespace symtrace {

KernelRows cublas_rows();
KernelRows cudnn_rows();
/// Those of runtime/device.
KernelRows tile_rows();
KernelRows packed_rows();
KernelRow attention_row();
KernelRows gpu_page_rows();
KernelRows sequential_rows();

/// The layer that a row makes of its operation, if it has a fixed tail. The row's `use` gives the
/// factors, and the tail's operands follow them.
std::optional<Layer> layer_for(const KernelRow& row, const Problem& problem, LayerFinder& finder);

/// Cycles are those of one multiprocessor. Nothing has been measured, so the shares of its peak
/// say only that NVIDIA's tuned kernels are expected to beat ours.
Cost library_cost(const Problem& problem);
Cost own_cost(const Problem& problem);

/// Any strides will do, except for indices.
LibraryUse strided_use(const Problem& problem);
/// That each of the sizes fits in an int.
std::vector<Expr> each_fits_int(const Shape& sizes);
/// The one stride that walks the first `axes` as if they were one, if there is such.
std::optional<Expr> merged_stride(const Shape& shape, const Shape& strides, int axes);

/// Calls `method` of DeviceCall with our kernels, the arguments, and then `more`.
void write_attention(HostCode& host, const Step& step, std::string_view method,
                     std::string_view more);

/// Writes the arguments of a step's kernel.
class Fields {
 public:
  Fields(HostCode& host, const Step& step)
      : host_(host), kernel_(step.kernel()), operation_(*kernel_.library_call) {}

  const Shape& shape(size_t operand) const {
    return host_.trace().type(operation_.operands[operand]).shape;
  }
  const Shape& result() const { return host_.trace().type(operation_.results[0]).shape; }
  const Shape& strides(size_t operand) const { return kernel_.operands[operand].strides; }
  DType dtype() const { return host_.trace().type(operation_.operands[0]).dtype; }

  /// "nullptr" if there is no such operand.
  std::string pointer(size_t operand) const;
  std::string list(const Shape& sizes) const { return "{" + host_.scalars(sizes) + "}"; }
  /// These initialise the structs of runtime/device/arguments.h that have their names.
  std::string window(int axis) const;
  std::string factor(size_t operand, const Shape& batch_strides, Expr line, Expr depth) const;
  std::string product(const Shape& matrices, const Shape& sizes, const std::string& left,
                      const std::string& right) const;

 private:
  std::string batch(const Shape& given, Expr filler) const;

  HostCode& host_;
  const Kernel& kernel_;
  const Operation& operation_;
};

}  // namespace symtrace
