// The GPU's part of the contract in module.h: a library's kernels, and the work that it can ask of
// NVIDIA's libraries. Requests have fields of eight bytes, so equal ones have equal bytes.
#pragma once

#include <cstdint>

namespace symtrace::rt::gpu {

struct Kernel {
  const char* name;
  uint32_t threads;
  uint32_t shared_bytes;
};

/// All the kernels, for one architecture. The driver can compile PTX for any later one.
struct Image {
  int32_t architecture;  // 80 for sm_80
  int32_t is_ptx;
  const void* data;
};

/// Where a kernel reports an element out of range. It lies in host memory.
struct Fault {
  int64_t has_failed;
  int64_t found;
};

struct Code {
  int64_t image_count;
  const Image* images;
  int64_t kernel_count;
  const Kernel* kernels;

  int64_t fault_count;
  int32_t uses_cublas;
  int32_t uses_cudnn;
};

/// Strides are in elements. Either the rows or the columns are contiguous.
struct Matrices {
  const void* data;
  int64_t batch_stride;
  int64_t row_stride;
  int64_t column_stride;
};

/// The result is dense. The bias has its type and an element for each column, or is null.
struct Gemm {
  void* result;
  const void* bias;
  Matrices left;
  Matrices right;
  int64_t batch;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  int64_t dtype;
  int64_t result_dtype;
  int64_t allows_tf32;
};

struct WindowAxis {
  int64_t input;
  int64_t output;
  int64_t kernel;
  int64_t stride;
  int64_t padding;
  int64_t dilation;
};

/// All three tensors are dense and channels-last, and have one type.
struct Filtering {
  void* result;
  const void* image;
  const void* weights;
  int64_t batch;
  int64_t channels;
  int64_t filters;
  int64_t groups;
  WindowAxis height;
  WindowAxis width;
  int64_t dtype;
  int64_t allows_tf32;
};

/// A context's cuDNN, for a model that makes graphs with it.
struct Dnn {
  void* handle;
  void* library;
  /// As dlsym.
  void* (*find)(void* library, const char* symbol);
  void* workspace;
  int64_t workspace_bytes;
  /// The model's. If it sets these, the loader calls `release(graphs)` once the GPU is done.
  void* graphs;
  int (*release)(void* graphs);
};

/// One run of such a graph. The loader gives the handle a stream, and calls `execute` for its
/// status.
struct Planned {
  static constexpr int kTensors = 5;
  static constexpr int kScalars = 2;

  int (*execute)(const Planned* self);
  const void* graph;
  /// Tells a graph from an earlier one at its address.
  int64_t serial;
  const void* tensors[kTensors];
  float scalars[kScalars];
};

}  // namespace symtrace::rt::gpu
