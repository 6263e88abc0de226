// The functions of the driver, cuBLASLt and cuDNN that the loader calls. They are declared here so
// that building needs no CUDA Toolkit; tests/emulator holds them against NVIDIA's headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "runtime/loader/last_error.h"

namespace symtrace::rt::cuda {

using Handle = void*;

// X(name, symbol, parameter types...). Each returns a status, which is 0 for success.
// clang-format off
#define SYMTRACE_DRIVER_FUNCTIONS(X) \
  X(initialize, cuInit, unsigned) \
  X(get_version, cuDriverGetVersion, int*) \
  X(count_devices, cuDeviceGetCount, int*) \
  X(get_device, cuDeviceGet, int*, int) \
  X(get_attribute, cuDeviceGetAttribute, int*, int, int) \
  X(retain_context, cuDevicePrimaryCtxRetain, Handle*, int) \
  X(release_context, cuDevicePrimaryCtxRelease_v2, int) \
  X(push_context, cuCtxPushCurrent_v2, Handle) \
  X(pop_context, cuCtxPopCurrent_v2, Handle*) \
  X(wait_for_context, cuCtxSynchronize) \
  X(load_module, cuModuleLoadData, Handle*, const void*) \
  X(unload_module, cuModuleUnload, Handle) \
  X(get_function, cuModuleGetFunction, Handle*, Handle, const char*) \
  X(set_attribute, cuFuncSetAttribute, Handle, int, int) \
  X(allocate, cuMemAlloc_v2, uint64_t*, size_t) \
  X(free, cuMemFree_v2, uint64_t) \
  X(allocate_mapped, cuMemHostAlloc, void**, size_t, unsigned) \
  X(free_mapped, cuMemFreeHost, void*) \
  X(copy, cuMemcpyAsync, uint64_t, uint64_t, size_t, Handle) \
  X(fill, cuMemsetD8Async, uint64_t, unsigned char, size_t, Handle) \
  X(launch, cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, Handle, void**, void**) \
  X(create_stream, cuStreamCreate, Handle*, unsigned) \
  X(destroy_stream, cuStreamDestroy_v2, Handle) \
  X(wait_for_stream, cuStreamSynchronize, Handle) \
  X(follow_event, cuStreamWaitEvent, Handle, Handle, unsigned) \
  X(is_capturing, cuStreamIsCapturing, Handle, int*) \
  X(begin_capture, cuStreamBeginCapture_v2, Handle, int) \
  X(end_capture, cuStreamEndCapture, Handle, Handle*) \
  X(create_event, cuEventCreate, Handle*, unsigned) \
  X(destroy_event, cuEventDestroy_v2, Handle) \
  X(record_event, cuEventRecord, Handle, Handle) \
  X(wait_for_event, cuEventSynchronize, Handle) \
  X(instantiate, cuGraphInstantiateWithFlags, Handle*, Handle, uint64_t) \
  X(replay, cuGraphLaunch, Handle, Handle) \
  X(destroy_graph, cuGraphDestroy, Handle) \
  X(destroy_instance, cuGraphExecDestroy, Handle)

#define SYMTRACE_CUBLAS_FUNCTIONS(X) \
  X(create, cublasLtCreate, Handle*) \
  X(destroy, cublasLtDestroy, Handle) \
  X(create_product, cublasLtMatmulDescCreate, Handle*, int, int) \
  X(destroy_product, cublasLtMatmulDescDestroy, Handle) \
  X(set_product, cublasLtMatmulDescSetAttribute, Handle, int, const void*, size_t) \
  X(create_layout, cublasLtMatrixLayoutCreate, Handle*, int, uint64_t, uint64_t, int64_t) \
  X(destroy_layout, cublasLtMatrixLayoutDestroy, Handle) \
  X(set_layout, cublasLtMatrixLayoutSetAttribute, Handle, int, const void*, size_t) \
  X(create_preference, cublasLtMatmulPreferenceCreate, Handle*) \
  X(destroy_preference, cublasLtMatmulPreferenceDestroy, Handle) \
  X(set_preference, cublasLtMatmulPreferenceSetAttribute, Handle, int, const void*, size_t) \
  X(choose, cublasLtMatmulAlgoGetHeuristic, Handle, Handle, Handle, Handle, Handle, Handle, Handle, \
    int, void*, int*) \
  X(multiply, cublasLtMatmul, Handle, Handle, const void*, const void*, Handle, const void*, Handle, \
    const void*, const void*, Handle, void*, Handle, const void*, void*, size_t, Handle)

#define SYMTRACE_CUDNN_FUNCTIONS(X) \
  X(create, cudnnCreate, Handle*) \
  X(destroy, cudnnDestroy, Handle) \
  X(set_stream, cudnnSetStream, Handle, Handle) \
  X(create_tensor, cudnnCreateTensorDescriptor, Handle*) \
  X(destroy_tensor, cudnnDestroyTensorDescriptor, Handle) \
  X(set_tensor, cudnnSetTensor4dDescriptor, Handle, int, int, int, int, int, int) \
  X(create_filter, cudnnCreateFilterDescriptor, Handle*) \
  X(destroy_filter, cudnnDestroyFilterDescriptor, Handle) \
  X(set_filter, cudnnSetFilter4dDescriptor, Handle, int, int, int, int, int, int) \
  X(create_convolution, cudnnCreateConvolutionDescriptor, Handle*) \
  X(destroy_convolution, cudnnDestroyConvolutionDescriptor, Handle) \
  X(set_convolution, cudnnSetConvolution2dDescriptor, Handle, int, int, int, int, int, int, int, int) \
  X(set_groups, cudnnSetConvolutionGroupCount, Handle, int) \
  X(set_math, cudnnSetConvolutionMathType, Handle, int) \
  X(get_workspace, cudnnGetConvolutionForwardWorkspaceSize, Handle, Handle, Handle, Handle, Handle, \
    int, size_t*) \
  X(convolve, cudnnConvolutionForward, Handle, const void*, Handle, const void*, Handle, const void*, \
    Handle, int, void*, size_t, const void*, Handle, void*)

// X(name, NVIDIA's name, value)
#define SYMTRACE_CUDA_CONSTANTS(X) \
  X(kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY, 2) \
  X(kNotInitialized, CUDA_ERROR_NOT_INITIALIZED, 3) \
  X(kMajorVersion, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
  X(kMinorVersion, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
  X(kDynamicSharedBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
  X(kMapped, CU_MEMHOSTALLOC_DEVICEMAP, 2) \
  X(kNonBlocking, CU_STREAM_NON_BLOCKING, 1) \
  X(kRelaxedCapture, CU_STREAM_CAPTURE_MODE_RELAXED, 2) \
  X(kUntimed, CU_EVENT_DISABLE_TIMING, 2) \
  X(kBlasF32, CUDA_R_32F, 0) \
  X(kBlasF64, CUDA_R_64F, 1) \
  X(kBlasF16, CUDA_R_16F, 2) \
  X(kBlasBF16, CUDA_R_16BF, 14) \
  X(kComputeF32, CUBLAS_COMPUTE_32F, 68) \
  X(kComputeF64, CUBLAS_COMPUTE_64F, 70) \
  X(kComputeTF32, CUBLAS_COMPUTE_32F_FAST_TF32, 77) \
  X(kTransposed, CUBLAS_OP_T, 1) \
  X(kFirstTransposition, CUBLASLT_MATMUL_DESC_TRANSA, 3) \
  X(kSecondTransposition, CUBLASLT_MATMUL_DESC_TRANSB, 4) \
  X(kEpilogue, CUBLASLT_MATMUL_DESC_EPILOGUE, 7) \
  X(kBiasPointer, CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8) \
  X(kAddsBias, CUBLASLT_EPILOGUE_BIAS, 4) \
  X(kBatchCount, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5) \
  X(kBatchStride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6) \
  X(kMostWorkspace, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1) \
  X(kReductions, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3) \
  X(kReducesWide, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2) \
  X(kAlignmentOfA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5) \
  X(kAlignmentOfB, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6) \
  X(kAlignmentOfC, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7) \
  X(kAlignmentOfD, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8) \
  X(kDnnF32, CUDNN_DATA_FLOAT, 0) \
  X(kDnnF16, CUDNN_DATA_HALF, 2) \
  X(kDnnBF16, CUDNN_DATA_BFLOAT16, 9) \
  X(kChannelsLast, CUDNN_TENSOR_NHWC, 1) \
  X(kCorrelation, CUDNN_CROSS_CORRELATION, 1) \
  X(kTensorCoreMath, CUDNN_TENSOR_OP_MATH, 1) \
  X(kPlainMath, CUDNN_FMA_MATH, 3) \
  X(kImplicitGemm, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, 0) \
  X(kPrecomputedGemm, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, 1)
// clang-format on

#define X(name, theirs, value) inline constexpr int name = value;
SYMTRACE_CUDA_CONSTANTS(X)
#undef X

/// cublasLtMatmulHeuristicResult_t
struct Heuristic {
  uint64_t algorithm[8];
  size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
};

/// Throws Failure unless `status` is 0.
void check_status(int status, const char* symbol, const char* (*describe)(int status));

/// Calling it throws Failure unless it succeeds.
template <class... Parameters>
struct Function {
  int (*unchecked)(Parameters...);
  const char* symbol;
  const char* (*describe)(int status);

  void operator()(Parameters... arguments) const {
    check_status(unchecked(arguments...), symbol, describe);
  }
};

#define X(name, symbol, ...) Function<__VA_ARGS__> name;
struct Driver {
  SYMTRACE_DRIVER_FUNCTIONS(X)
};
struct Cublas {
  SYMTRACE_CUBLAS_FUNCTIONS(X)
};
struct Cudnn {
  SYMTRACE_CUDNN_FUNCTIONS(X)
  void* library;
};
#undef X

/// Each opens its library at the first call, and throws Failure if it cannot.
const Driver& driver();
const Cublas& cublas();
const Cudnn& cudnn();

/// The newest CUDA that the driver supports, with 12040 for 12.4.
int driver_version();

/// Whether this process was forked after the driver had started. Its threads and its mappings
/// stayed with the parent, so nothing of NVIDIA's may be called here, even to clean up.
bool is_forked();
/// Throws Failure if so.
void refuse_if_forked();

/// Destroys an object of one of the libraries. A failure to do so has nobody to be told to, and
/// the driver reports it again at the next call.
struct Destroy {
  int (*function)(Handle) = nullptr;
  void operator()(Handle handle) const {
    if (!is_forked()) {
      function(handle);
    }
  }
};
using Owned = std::unique_ptr<void, Destroy>;

template <class Create, class... Arguments>
Owned create(const Create& function, const Function<Handle>& destroy, Arguments... arguments) {
  Handle handle = nullptr;
  function(&handle, arguments...);
  return {handle, {destroy.unchecked}};
}

inline uint64_t address_of(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

}  // namespace symtrace::rt::cuda
