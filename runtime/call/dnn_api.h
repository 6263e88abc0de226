// What a model calls of cuDNN's graph interface. It is declared here so that compiling needs no
// headers of NVIDIA's; tests/emulator holds it against them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace symtrace::rt::dnn {

using Descriptor = void*;

// X(name, symbol, parameter types...). Each returns a status, which is 0 for success.
// clang-format off
#define SYMTRACE_GRAPH_FUNCTIONS(X) \
  X(create, cudnnBackendCreateDescriptor, int, void**) \
  X(destroy, cudnnBackendDestroyDescriptor, void*) \
  X(set, cudnnBackendSetAttribute, void*, int, int, int64_t, const void*) \
  X(get, cudnnBackendGetAttribute, void*, int, int, int64_t, int64_t*, void*) \
  X(finalize, cudnnBackendFinalize, void*) \
  X(execute, cudnnBackendExecute, void*, void*, void*)

// X(name, NVIDIA's name after CUDNN_, value)
#define SYMTRACE_GRAPH_CONSTANTS(X) \
  X(kBadParameter, STATUS_BAD_PARAM, 2000) \
  X(kPointwise, BACKEND_POINTWISE_DESCRIPTOR, 0) \
  X(kConvolution, BACKEND_CONVOLUTION_DESCRIPTOR, 1) \
  X(kEngine, BACKEND_ENGINE_DESCRIPTOR, 2) \
  X(kConfiguration, BACKEND_ENGINECFG_DESCRIPTOR, 3) \
  X(kHeuristics, BACKEND_ENGINEHEUR_DESCRIPTOR, 4) \
  X(kPlan, BACKEND_EXECUTION_PLAN_DESCRIPTOR, 5) \
  X(kConvolutionNode, BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, 10) \
  X(kPointwiseNode, BACKEND_OPERATION_POINTWISE_DESCRIPTOR, 13) \
  X(kGraph, BACKEND_OPERATIONGRAPH_DESCRIPTOR, 15) \
  X(kBindings, BACKEND_VARIANT_PACK_DESCRIPTOR, 16) \
  X(kTensor, BACKEND_TENSOR_DESCRIPTOR, 17) \
  X(kProduct, BACKEND_MATMUL_DESCRIPTOR, 18) \
  X(kProductNode, BACKEND_OPERATION_MATMUL_DESCRIPTOR, 19) \
  X(kReduction, BACKEND_REDUCTION_DESCRIPTOR, 21) \
  X(kReductionNode, BACKEND_OPERATION_REDUCTION_DESCRIPTOR, 22) \
  X(kKernelCache, BACKEND_KERNEL_CACHE_DESCRIPTOR, 34) \
  X(kF32, DATA_FLOAT, 0) \
  X(kF16, DATA_HALF, 2) \
  X(kI32, DATA_INT32, 4) \
  X(kBF16, DATA_BFLOAT16, 9) \
  X(kBoolean, DATA_BOOLEAN, 11) \
  X(kAdd, POINTWISE_ADD, 0) \
  X(kMultiply, POINTWISE_MUL, 1) \
  X(kDivide, POINTWISE_DIV, 6) \
  X(kSubtract, POINTWISE_SUB, 9) \
  X(kExp, POINTWISE_EXP, 13) \
  X(kLog, POINTWISE_LOG, 15) \
  X(kRelu, POINTWISE_RELU_FWD, 100) \
  X(kAtLeast, POINTWISE_CMP_GE, 303) \
  X(kPosition, POINTWISE_GEN_INDEX, 501) \
  X(kSelect, POINTWISE_BINARY_SELECT, 601) \
  X(kSum, REDUCE_TENSOR_ADD, 0) \
  X(kGreatest, REDUCE_TENSOR_MAX, 3) \
  X(kCorrelation, CROSS_CORRELATION, 1) \
  X(kPropagate, PROPAGATE_NAN, 1) \
  X(kQuickHeuristics, HEUR_MODE_A, 3) \
  X(kUsesTensorCores, NUMERICAL_NOTE_TENSOR_CORE, 0) \
  X(kNarrowsInputs, NUMERICAL_NOTE_DOWN_CONVERT_INPUTS, 1) \
  X(kNarrowsSums, NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, 2) \
  X(kUsesFourier, NUMERICAL_NOTE_FFT, 3) \
  X(kVaries, NUMERICAL_NOTE_NONDETERMINISTIC, 4) \
  X(kUsesWinograd, NUMERICAL_NOTE_WINOGRAD, 5) \
  X(kKeepsNan, NUMERICAL_NOTE_STRICT_NAN_PROP, 9) \
  X(kCompiles, BEHAVIOR_NOTE_RUNTIME_COMPILATION, 0)

// X(name, NVIDIA's name after CUDNN_ATTR_, value, its type after CUDNN_TYPE_, value)
#define SYMTRACE_GRAPH_ATTRIBUTES(X) \
  X(kFunction, POINTWISE_MODE, 0, POINTWISE_MODE, 14) \
  X(kFunctionType, POINTWISE_MATH_PREC, 1, DATA_TYPE, 1) \
  X(kNanRule, POINTWISE_NAN_PROPAGATION, 2, NAN_PROPOGATION, 10) \
  X(kAxis, POINTWISE_AXIS, 9, INT64, 3) \
  X(kConvolutionType, CONVOLUTION_COMP_TYPE, 100, DATA_TYPE, 1) \
  X(kConvolutionMode, CONVOLUTION_CONV_MODE, 101, CONVOLUTION_MODE, 7) \
  X(kDilations, CONVOLUTION_DILATIONS, 102, INT64, 3) \
  X(kSteps, CONVOLUTION_FILTER_STRIDES, 103, INT64, 3) \
  X(kPaddingAfter, CONVOLUTION_POST_PADDINGS, 104, INT64, 3) \
  X(kPaddingBefore, CONVOLUTION_PRE_PADDINGS, 105, INT64, 3) \
  X(kSpatialAxes, CONVOLUTION_SPATIAL_DIMS, 106, INT64, 3) \
  X(kHeuristicsMode, ENGINEHEUR_MODE, 200, HEUR_MODE, 8) \
  X(kHeuristicsGraph, ENGINEHEUR_OPERATION_GRAPH, 201, BACKEND_DESCRIPTOR, 15) \
  X(kCandidates, ENGINEHEUR_RESULTS, 202, BACKEND_DESCRIPTOR, 15) \
  X(kItsEngine, ENGINECFG_ENGINE, 300, BACKEND_DESCRIPTOR, 15) \
  X(kPlanHandle, EXECUTION_PLAN_HANDLE, 400, HANDLE, 0) \
  X(kPlanConfiguration, EXECUTION_PLAN_ENGINE_CONFIG, 401, BACKEND_DESCRIPTOR, 15) \
  X(kWorkspaceBytes, EXECUTION_PLAN_WORKSPACE_SIZE, 402, INT64, 3) \
  X(kPlanCache, EXECUTION_PLAN_KERNEL_CACHE, 406, BACKEND_DESCRIPTOR, 15) \
  X(kAlpha, OPERATION_CONVOLUTION_FORWARD_ALPHA, 700, FLOAT, 4) \
  X(kBeta, OPERATION_CONVOLUTION_FORWARD_BETA, 701, FLOAT, 4) \
  X(kItsConvolution, OPERATION_CONVOLUTION_FORWARD_CONV_DESC, 702, BACKEND_DESCRIPTOR, 15) \
  X(kFilters, OPERATION_CONVOLUTION_FORWARD_W, 703, BACKEND_DESCRIPTOR, 15) \
  X(kImage, OPERATION_CONVOLUTION_FORWARD_X, 704, BACKEND_DESCRIPTOR, 15) \
  X(kFiltered, OPERATION_CONVOLUTION_FORWARD_Y, 705, BACKEND_DESCRIPTOR, 15) \
  X(kItsPointwise, OPERATION_POINTWISE_PW_DESCRIPTOR, 750, BACKEND_DESCRIPTOR, 15) \
  X(kFirst, OPERATION_POINTWISE_XDESC, 751, BACKEND_DESCRIPTOR, 15) \
  X(kSecond, OPERATION_POINTWISE_BDESC, 752, BACKEND_DESCRIPTOR, 15) \
  X(kMapped, OPERATION_POINTWISE_YDESC, 753, BACKEND_DESCRIPTOR, 15) \
  X(kCondition, OPERATION_POINTWISE_TDESC, 758, BACKEND_DESCRIPTOR, 15) \
  X(kGraphHandle, OPERATIONGRAPH_HANDLE, 800, HANDLE, 0) \
  X(kNodes, OPERATIONGRAPH_OPS, 801, BACKEND_DESCRIPTOR, 15) \
  X(kHasDynamicShapes, OPERATIONGRAPH_IS_DYNAMIC_SHAPE_ENABLED, 803, BOOLEAN, 2) \
  X(kByteAlignment, TENSOR_BYTE_ALIGNMENT, 900, INT64, 3) \
  X(kElementType, TENSOR_DATA_TYPE, 901, DATA_TYPE, 1) \
  X(kShape, TENSOR_DIMENSIONS, 902, INT64, 3) \
  X(kStrides, TENSOR_STRIDES, 903, INT64, 3) \
  X(kNumber, TENSOR_UNIQUE_ID, 906, INT64, 3) \
  X(kIsVirtual, TENSOR_IS_VIRTUAL, 907, BOOLEAN, 2) \
  X(kIsByValue, TENSOR_IS_BY_VALUE, 908, BOOLEAN, 2) \
  X(kNumbers, VARIANT_PACK_UNIQUE_IDS, 1000, INT64, 3) \
  X(kAddresses, VARIANT_PACK_DATA_POINTERS, 1001, VOID_PTR, 6) \
  X(kWorkspace, VARIANT_PACK_WORKSPACE, 1003, VOID_PTR, 6) \
  X(kEngineNumber, ENGINE_GLOBAL_INDEX, 1301, INT64, 3) \
  X(kNumericalNotes, ENGINE_NUMERICAL_NOTE, 1303, NUMERICAL_NOTE, 11) \
  X(kBehaviorNotes, ENGINE_BEHAVIOR_NOTE, 1305, BEHAVIOR_NOTE, 19) \
  X(kProductType, MATMUL_COMP_TYPE, 1500, DATA_TYPE, 1) \
  X(kLeft, OPERATION_MATMUL_ADESC, 1520, BACKEND_DESCRIPTOR, 15) \
  X(kRight, OPERATION_MATMUL_BDESC, 1521, BACKEND_DESCRIPTOR, 15) \
  X(kMultiplied, OPERATION_MATMUL_CDESC, 1522, BACKEND_DESCRIPTOR, 15) \
  X(kItsProduct, OPERATION_MATMUL_DESC, 1523, BACKEND_DESCRIPTOR, 15) \
  X(kCombiner, REDUCTION_OPERATOR, 1600, REDUCTION_OPERATOR_TYPE, 18) \
  X(kReductionType, REDUCTION_COMP_TYPE, 1601, DATA_TYPE, 1) \
  X(kTerms, OPERATION_REDUCTION_XDESC, 1610, BACKEND_DESCRIPTOR, 15) \
  X(kReduced, OPERATION_REDUCTION_YDESC, 1611, BACKEND_DESCRIPTOR, 15) \
  X(kItsReduction, OPERATION_REDUCTION_DESC, 1612, BACKEND_DESCRIPTOR, 15) \
  X(kCacheGraph, KERNEL_CACHE_OPERATION_GRAPH, 2400, BACKEND_DESCRIPTOR, 15)
// clang-format on

#define X(name, theirs, value) inline constexpr int name = value;
SYMTRACE_GRAPH_CONSTANTS(X)
#undef X

struct Attribute {
  int name;
  int type;
};

#define X(name, theirs, value, their_type, type) inline constexpr Attribute name{value, type};
SYMTRACE_GRAPH_ATTRIBUTES(X)
#undef X

struct Functions {
#define X(name, symbol, ...) int (*name)(__VA_ARGS__);
  SYMTRACE_GRAPH_FUNCTIONS(X)
#undef X
  size_t (*version)();
};

}  // namespace symtrace::rt::dnn
