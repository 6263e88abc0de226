#include "runtime/loader/cuda/libraries.h"

#include <dlfcn.h>

#include "runtime/common/dtype.h"

namespace symtrace::rt::cuda {
namespace {

/// What NVIDIA advises for cuBLASLt on Hopper.
constexpr size_t kWorkspaceBytes = 32 << 20;
constexpr size_t kMostPlansInBucket = 16;

/// The largest power of two, up to what the libraries care for, that divides both.
uint32_t alignment_of(const void* pointer, int64_t step = 0) {
  constexpr uint64_t kEnough = 256;
  const uint64_t bits = address_of(pointer) | static_cast<uint64_t>(step) | kEnough;
  return static_cast<uint32_t>(bits & -bits);
}

/// A plan depends on a pointer only through its alignment.
template <class T>
void keep_alignment(T*& pointer) {
  pointer = pointer != nullptr ? reinterpret_cast<T*>(uintptr_t{alignment_of(pointer)}) : nullptr;
}

int blas_type(int64_t dtype) {
  constexpr int kTypes[] = {kBlasF64, kBlasF32, kBlasF16, kBlasBF16};  // in the order of DType
  return kTypes[dtype];
}

template <class T>
void set(const Function<Handle, int, const void*, size_t>& setter, const Owned& object,
         int attribute, T value) {
  setter(object.get(), attribute, &value, sizeof value);
}

}  // namespace

Libraries::Libraries(const gpu::Code& code, const Gpu& gpu) {
  if (code.uses_cublas != 0) {
    cublas_ = create(cublas().create, cublas().destroy);
  }
  if (code.uses_cudnn != 0) {
    cudnn_ = create(cudnn().create, cudnn().destroy);
  }
  if (cublas_ || cudnn_) {
    workspace_ = gpu.allocate(kWorkspaceBytes, "workspace");
  }
  if (cudnn_) {
    dnn_ = {cudnn_.get(), cudnn().library, dlsym, workspace_.get(), kWorkspaceBytes};
  }
}

Libraries::~Libraries() {
  const Owned graphs(dnn_.graphs, {dnn_.release});
}

void Libraries::run(const gpu::Planned& planned, Handle stream) const {
  const auto& set_stream = cudnn().set_stream;
  set_stream(cudnn_.get(), stream);
  check_status(planned.execute(&planned), "cudnnBackendExecute", set_stream.describe);
}

template <class Request>
const Libraries::Plan& Libraries::plan_for(const Request& key) {
  const std::string_view request(reinterpret_cast<const char*>(&key), sizeof key);
  std::forward_list<Plan>& bucket = plans_[std::hash<std::string_view>()(request) % kBuckets];
  size_t count = 0;
  for (const Plan& each : bucket) {
    if (each.request == request) {
      return each;
    }
    ++count;
  }
  if (count == kMostPlansInBucket) {
    bucket.clear();
  }
  Plan made = plan(key);
  made.request = request;
  return bucket.emplace_front(std::move(made));
}

/// cuBLASLt is column-major, so it computes the transposed result, with the factors exchanged.
Libraries::Plan Libraries::plan(const gpu::Gemm& gemm) const {
  const Cublas& blas = cublas();
  const auto dtype = static_cast<DType>(gemm.dtype);
  const int compute =
      dtype == DType::F64
          ? kComputeF64
          : (dtype == DType::F32 && gemm.allows_tf32 != 0 ? kComputeTF32 : kComputeF32);
  Plan plan{create(blas.create_product, blas.destroy_product, compute,
                   dtype == DType::F64 ? kBlasF64 : kBlasF32)};
  const Owned preference = create(blas.create_preference, blas.destroy_preference);
  set(blas.set_preference, preference, kMostWorkspace, uint64_t{kWorkspaceBytes});
  set(blas.set_preference, preference, kReductions, uint32_t{kReducesWide});
  const auto layout = [&](gpu::Matrices matrices, int64_t type, int64_t rows, int64_t columns,
                          int transposition, std::initializer_list<int> alignments) {
    const bool by_rows = (matrices.column_stride == 1 || columns == 1) &&
                         (rows == 1 || matrices.row_stride >= columns);
    const int64_t length = by_rows ? columns : rows;
    const int64_t lines = by_rows ? rows : columns;
    const int64_t step =
        lines == 1 ? length : (by_rows ? matrices.row_stride : matrices.column_stride);
    Owned made =
        create(blas.create_layout, blas.destroy_layout, blas_type(type), length, lines, step);
    if (!by_rows) {
      set(blas.set_product, plan.operation, transposition, int32_t{kTransposed});
    }
    if (gemm.batch > 1) {
      set(blas.set_layout, made, kBatchCount, static_cast<int32_t>(gemm.batch));
      set(blas.set_layout, made, kBatchStride, matrices.batch_stride);
    }
    const int64_t steps =
        (step | (gemm.batch > 1 ? matrices.batch_stride : 0)) * size_of(static_cast<DType>(type));
    for (const int alignment : alignments) {
      set(blas.set_preference, preference, alignment, alignment_of(matrices.data, steps));
    }
    return made;
  };
  plan.first = layout(gemm.right, gemm.dtype, gemm.depth, gemm.columns, kFirstTransposition,
                      {kAlignmentOfA});
  plan.second =
      layout(gemm.left, gemm.dtype, gemm.rows, gemm.depth, kSecondTransposition, {kAlignmentOfB});
  // The bias has no preference of its own, and is read as the result is written.
  const auto* both = reinterpret_cast<const void*>(address_of(gemm.result) | address_of(gemm.bias));
  plan.result = layout({both, gemm.rows * gemm.columns, gemm.columns, 1}, gemm.result_dtype,
                       gemm.rows, gemm.columns, 0, {kAlignmentOfC, kAlignmentOfD});
  if (gemm.bias != nullptr) {
    set(blas.set_product, plan.operation, kEpilogue, uint32_t{kAddsBias});
    // The heuristic reads the alignment of this pointer. Each call sets the real one.
    set(blas.set_product, plan.operation, kBiasPointer, gemm.bias);
  }
  int found = 0;
  blas.choose(cublas_.get(), plan.operation.get(), plan.first.get(), plan.second.get(),
              plan.result.get(), plan.result.get(), preference.get(), 1, &plan.heuristic, &found);
  if (found == 0 || plan.heuristic.status != 0) {
    throw Failure(SYMTRACE_SYSTEM_ERROR, {"cuBLASLt has no method for a product of [", gemm.rows,
                                          ", ", gemm.depth, "] and [", gemm.depth, ", ",
                                          gemm.columns, "]; compile with --executors cudnn,cuda"});
  }
  return plan;
}

/// Some of cuBLASLt's kernels give a grid's second or third axis, which end at 65,535, to the batch
/// or to tiles of 32 rows.
void Libraries::multiply(const gpu::Gemm& gemm, Handle stream) {
  constexpr int64_t kMostMatrices = 65535;
  const bool is_batch = gemm.batch > 1;
  const int64_t most = is_batch ? kMostMatrices : 32 * kMostMatrices;
  const int64_t factor = size_of(static_cast<DType>(gemm.dtype));
  const int64_t row_bytes = gemm.columns * size_of(static_cast<DType>(gemm.result_dtype));
  const auto advance = [&](auto& pointer, int64_t bytes) {
    pointer = reinterpret_cast<void*>(address_of(pointer) + most * bytes);
  };
  gpu::Gemm part = gemm;
  int64_t& count = is_batch ? part.batch : part.rows;
  for (int64_t rest = count; rest > 0; rest -= most) {
    count = std::min(rest, most);
    multiply_at_once(part, stream);
    advance(part.result, is_batch ? gemm.rows * row_bytes : row_bytes);
    advance(part.left.data, factor * (is_batch ? gemm.left.batch_stride : gemm.left.row_stride));
    advance(part.right.data, is_batch ? factor * gemm.right.batch_stride : 0);
  }
}

void Libraries::multiply_at_once(const gpu::Gemm& gemm, Handle stream) {
  gpu::Gemm key = gemm;
  keep_alignment(key.result);
  keep_alignment(key.bias);
  keep_alignment(key.left.data);
  keep_alignment(key.right.data);
  const Plan& plan = plan_for(key);
  if (gemm.bias != nullptr) {
    set(cublas().set_product, plan.operation, kBiasPointer, gemm.bias);
  }
  constexpr float kOne = 1;
  constexpr double kWideOne = 1;
  constexpr double kZero = 0;  // of either type
  const void* one =
      static_cast<DType>(gemm.dtype) == DType::F64 ? static_cast<const void*>(&kWideOne) : &kOne;
  cublas().multiply(cublas_.get(), plan.operation.get(), one, gemm.right.data, plan.first.get(),
                    gemm.left.data, plan.second.get(), &kZero, gemm.result, plan.result.get(),
                    gemm.result, plan.result.get(), plan.heuristic.algorithm, workspace_.get(),
                    kWorkspaceBytes, stream);
}

/// Only the two direct methods are used, so a NaN spreads no further than its windows.
Libraries::Plan Libraries::plan(const gpu::Filtering& filtering) const {
  const Cudnn& dnn = cudnn();
  const auto dtype = static_cast<DType>(filtering.dtype);
  const int type = dtype == DType::F32 ? kDnnF32 : (dtype == DType::F16 ? kDnnF16 : kDnnBF16);
  const gpu::WindowAxis& down = filtering.height;
  const gpu::WindowAxis& across = filtering.width;
  Plan plan{create(dnn.create_convolution, dnn.destroy_convolution),
            create(dnn.create_tensor, dnn.destroy_tensor),
            create(dnn.create_filter, dnn.destroy_filter),
            create(dnn.create_tensor, dnn.destroy_tensor)};
  // The executor's checks keep each of these sizes within an int.
  dnn.set_tensor(plan.first.get(), kChannelsLast, type, filtering.batch, filtering.channels,
                 down.input, across.input);
  dnn.set_filter(plan.second.get(), type, kChannelsLast, filtering.filters,
                 filtering.channels / filtering.groups, down.kernel, across.kernel);
  dnn.set_tensor(plan.result.get(), kChannelsLast, type, filtering.batch, filtering.filters,
                 down.output, across.output);
  dnn.set_convolution(plan.operation.get(), down.padding, across.padding, down.stride,
                      across.stride, down.dilation, across.dilation, kCorrelation, kDnnF32);
  dnn.set_groups(plan.operation.get(), filtering.groups);
  dnn.set_math(plan.operation.get(),
               dtype == DType::F32 && filtering.allows_tf32 == 0 ? kPlainMath : kTensorCoreMath);
  const auto query = [&](const auto& function) {
    return function(cudnn_.get(), plan.first.get(), plan.second.get(), plan.operation.get(),
                    plan.result.get(), plan.algorithm, &plan.heuristic.workspace_bytes);
  };
  plan.algorithm = kPrecomputedGemm;
  if (query(dnn.get_workspace.unchecked) != 0 || plan.heuristic.workspace_bytes > kWorkspaceBytes) {
    plan.algorithm = kImplicitGemm;
    query(dnn.get_workspace);
  }
  return plan;
}

void Libraries::convolve(const gpu::Filtering& filtering, Handle stream) {
  gpu::Filtering key = filtering;
  key.image = key.weights = key.result = nullptr;
  const Plan& plan = plan_for(key);
  constexpr float kOne = 1;
  constexpr float kZero = 0;
  cudnn().set_stream(cudnn_.get(), stream);
  cudnn().convolve(cudnn_.get(), &kOne, plan.first.get(), filtering.image, plan.second.get(),
                   filtering.weights, plan.operation.get(), plan.algorithm, workspace_.get(),
                   kWorkspaceBytes, &kZero, plan.result.get(), filtering.result);
}

}  // namespace symtrace::rt::cuda
