// cuBLASLt's column-major product, with the rules that its header and manual state.
#include <cublasLt.h>

#include <cstring>

#include "tests/emulator/elements.h"
#include "tests/emulator/emulator.h"

using namespace emulator;

namespace {

struct Attributes : Object {
  std::map<int, uint64_t> values;
  uint64_t get(int attribute, uint64_t otherwise) const {
    return values.contains(attribute) ? values.at(attribute) : otherwise;
  }
};

/// Its batch is among the attributes.
struct Layout : Attributes {
  DType dtype{};
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t step = 0;
};

struct Matrices {
  Matrices(cublasLtMatrixLayout_t handle, bool transposes) {
    const auto& layout = *reinterpret_cast<const Layout*>(handle);
    dtype = layout.dtype;
    batch = static_cast<int64_t>(layout.get(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1));
    batch_step = static_cast<int64_t>(layout.get(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 0));
    rows = transposes ? layout.columns : layout.rows;
    columns = transposes ? layout.rows : layout.columns;
    row_step = transposes ? layout.step : 1;
    column_step = transposes ? 1 : layout.step;
  }

  int64_t at(int64_t matrix, int64_t row, int64_t column) const {
    return matrix * batch_step + row * row_step + column * column_step;
  }
  int64_t span() const { return at(batch - 1, rows - 1, columns - 1) + 1; }

  DType dtype;
  int64_t batch, batch_step, rows, columns, row_step, column_step;
};

cublasStatus_t call(const char* name, const std::function<void()>& body) {
  return enter(name, body) == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t set(const char* name, void* object, int attribute, const void* value, size_t bytes,
                   bool is_long) {
  return call(name, [&] {
    insist(bytes == (is_long ? 8 : 4), "an attribute has the wrong size");
    std::memcpy(&(static_cast<Attributes*>(object)->values[attribute] = 0), value, bytes);
  });
}

constexpr int kComputeType = -1;

}  // namespace

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) {
  return "an invalid value";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return call(__func__, [&] { *handle = reinterpret_cast<cublasLtHandle_t>(new Object); });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return call(__func__, [&] { delete reinterpret_cast<Object*>(handle); });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  return call(__func__, [&] {
    insist(scale == (compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F),
           "the scale's type does not suit the compute type");
    value("tf32") = compute == CUBLAS_COMPUTE_32F_FAST_TF32 ? 1 : 0;
    *product =
        reinterpret_cast<cublasLtMatmulDesc_t>(new Attributes{{}, {{kComputeType, compute}}});
  });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) {
  return call(__func__, [&] { delete reinterpret_cast<Attributes*>(product); });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  return set(__func__, product, attribute, value, bytes,
             attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t step) {
  return call(__func__, [&] {
    const std::map<cudaDataType, DType> types = {{CUDA_R_64F, DType::F64},
                                                 {CUDA_R_32F, DType::F32},
                                                 {CUDA_R_16F, DType::F16},
                                                 {CUDA_R_16BF, DType::BF16}};
    insist(rows > 0 && columns > 0 && step >= static_cast<int64_t>(rows),
           "a matrix is empty, or its columns overlap");
    *handle = reinterpret_cast<cublasLtMatrixLayout_t>(new Layout{
        {}, types.at(type), static_cast<int64_t>(rows), static_cast<int64_t>(columns), step});
  });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return call(__func__, [&] { delete reinterpret_cast<Layout*>(layout); });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, size_t bytes) {
  return set(__func__, layout, attribute, value, bytes,
             attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return call(__func__,
              [&] { *preference = reinterpret_cast<cublasLtMatmulPreference_t>(new Attributes); });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return call(__func__, [&] { delete reinterpret_cast<Attributes*>(preference); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  return set(__func__, preference, attribute, value, bytes,
             attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
}

/// The method that it gives relies on all the alignment and workspace that was promised.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t product, cublasLtMatrixLayout_t /*a*/,
    cublasLtMatrixLayout_t /*b*/, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
    cublasLtMatmulPreference_t preference, int /*wanted*/,
    cublasLtMatmulHeuristicResult_t results[], int* found) {
  return call(__func__, [&] {
    const auto& attributes = *reinterpret_cast<const Attributes*>(product);
    insist(attributes.get(CUBLASLT_MATMUL_DESC_EPILOGUE, 0) != CUBLASLT_EPILOGUE_BIAS ||
               attributes.get(CUBLASLT_MATMUL_DESC_BIAS_POINTER, 0) != 0,
           "the heuristic cannot see how the bias is aligned");
    const auto& promised = *reinterpret_cast<const Attributes*>(preference);
    const size_t workspace = promised.get(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 0);
    results[0] = {{{promised.get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 256),
                    promised.get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 256),
                    promised.get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 256), workspace}},
                  workspace};
    *found = 1;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t product,
                              const void* alpha, const void* first,
                              cublasLtMatrixLayout_t first_layout, const void* second,
                              cublasLtMatrixLayout_t second_layout, const void* beta,
                              const void* /*addend*/, cublasLtMatrixLayout_t /*addend_layout*/,
                              void* result, cublasLtMatrixLayout_t result_layout,
                              const cublasLtMatmulAlgo_t* method, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  return call(__func__, [&] {
    const auto& attributes = *reinterpret_cast<const Attributes*>(product);
    const Matrices a(first_layout,
                     attributes.get(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N) == CUBLAS_OP_T);
    const Matrices b(second_layout,
                     attributes.get(CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_N) == CUBLAS_OP_T);
    const Matrices d(result_layout, false);
    const DType scale =
        attributes.get(kComputeType, 0) == CUBLAS_COMPUTE_64F ? DType::F64 : DType::F32;
    insist(a.rows == d.rows && a.columns == b.rows && b.columns == d.columns &&
               a.batch == d.batch && b.batch == d.batch,
           "the sizes of a product do not match");
    insist(d.batch <= 65535 && (d.batch > 1 || d.columns <= 32 * 65535),
           "a product has more parts than an axis of a grid");
    insist(a.dtype == b.dtype && (d.dtype == a.dtype || d.dtype == scale) &&
               (a.dtype == DType::F64) == (scale == DType::F64),
           "the types of a product do not match");
    insist(read_elements(alpha, scale, 1)[0] == 1 && read_elements(beta, scale, 1)[0] == 0,
           "scaling is not emulated");
    const auto fits = [&](const void* data, const Matrices& matrices, uint64_t alignment) {
      return is_on_device(data, matrices.span() * size_of(matrices.dtype)) &&
             reinterpret_cast<uintptr_t>(data) % alignment == 0;
    };
    insist(fits(first, a, method->data[0]) && fits(second, b, method->data[1]) &&
               fits(result, d, method->data[2]),
           "a matrix is off the device, or less aligned than was promised");
    insist(workspace_bytes >= method->data[3] && is_on_device(workspace, workspace_bytes),
           "the workspace is too small");
    const bool adds_bias = attributes.get(CUBLASLT_MATMUL_DESC_EPILOGUE,
                                          CUBLASLT_EPILOGUE_DEFAULT) == CUBLASLT_EPILOGUE_BIAS;
    const auto* bias =
        reinterpret_cast<const void*>(attributes.get(CUBLASLT_MATMUL_DESC_BIAS_POINTER, 0));
    insist(!adds_bias || is_on_device(bias, d.rows * size_of(d.dtype)),
           "the bias is off the device");
    enqueue(stream, [=] {
      ++value("kernels_run");
      const std::vector<double> left = read_elements(first, a.dtype, a.span());
      const std::vector<double> right = read_elements(second, b.dtype, b.span());
      const std::vector<double> start =
          adds_bias ? read_elements(bias, d.dtype, d.rows) : std::vector<double>(d.rows);
      for (int64_t index = 0; index < d.batch * d.columns * d.rows; ++index) {
        const int64_t row = index % d.rows;
        const int64_t column = index / d.rows % d.columns;
        const int64_t matrix = index / d.rows / d.columns;
        double sum = start[row];
        for (int64_t depth = 0; depth < a.columns; ++depth) {
          sum += left[a.at(matrix, row, depth)] * right[b.at(matrix, depth, column)];
        }
        write_element(result, d.dtype, d.at(matrix, row, column), sum);
      }
    });
  });
}
