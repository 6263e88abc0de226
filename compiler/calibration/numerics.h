// Arithmetic on buffers, with all of this machine's cores and the kernels tuned for them. No result
// depends on the number of cores.
#pragma once

#include "compiler/calibration/buffer.h"
#include "runtime/calibration/kernels.h"
#include "runtime/reference/reference.h"

namespace symtrace::calibration {

/// What a product does to the matrix that it is given.
enum class Into : uint8_t { Replace, Add, Subtract };

class Numerics {
 public:
  /// Throws SystemError if symtrace has no kernels for this CPU.
  Numerics();

  const rt::calibration::Kernels& kernels() const { return *kernels_; }
  /// Each with so much scratch, until the next call of this.
  rt::Workers workers(int64_t scratch_bytes);
  /// The tasks must neither throw nor use this object.
  void for_each(int64_t count, const std::function<void(int64_t)>& task);

  /// Of f32, f16 or bf16, with up to kMostBatchAxes. The result is f32, and its rows are dense and
  /// evenly spaced.
  void multiply(const Buffer& left, const Buffer& right, const Buffer& result,
                Into how = Into::Replace);
  /// The operations of all products so far.
  double operations() const { return operations_; }

  /// It gives the buffer itself if that will do.
  Buffer dense(const Buffer& buffer, DType dtype);
  /// With f16 and bf16 as f32.
  Buffer dense(const Buffer& buffer) { return dense(buffer, compute_type(buffer.dtype)); }

  /// Runs a reference kernel that treats each position of the first `free_axes` alone, on parts
  /// that stay in the cache. Unless all axes are free, the operands must be dense and not narrow.
  void in_parts(rt::reference::Kernel kernel, const Sizes& attributes, const Buffer& result,
                const Buffers& operands, int free_axes);

 private:
  const rt::calibration::Kernels* kernels_ = nullptr;
  rt::Host host_{};
  Buffer scratch_;
  double operations_ = 0;
};

rt::Strided strided(const Buffer& buffer);
/// Of one that is dense.
rt::reference::Tensor plain_tensor(const Buffer& buffer);

}  // namespace symtrace::calibration
