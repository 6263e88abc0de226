// cuDNN's forward convolution of channels-last images.
#include <cudnn.h>

#include "tests/emulator/elements.h"
#include "tests/emulator/graphs.h"

using namespace emulator;

namespace {

struct Sizes {
  DType dtype;
  int64_t outer, channels, height, width;

  int64_t count() const { return outer * channels * height * width; }
  int64_t at(int64_t index, int64_t y, int64_t x) const {
    return ((index * height + y) * width + x) * channels;
  }
};

struct Geometry {
  int padding[2], strides[2], dilations[2];
  int groups = 1;
};

cudnnStatus_t call(const char* name, const std::function<void()>& body) {
  return enter(name, body) == CUDA_SUCCESS ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

Sizes describe(cudnnTensorFormat_t format, cudnnDataType_t type, int outer, int channels,
               int height, int width) {
  const std::map<cudnnDataType_t, DType> types = {{CUDNN_DATA_FLOAT, DType::F32},
                                                  {CUDNN_DATA_HALF, DType::F16},
                                                  {CUDNN_DATA_BFLOAT16, DType::BF16}};
  insist(format == CUDNN_TENSOR_NHWC && types.contains(type),
         "a layout or a type that is not emulated");
  insist(outer > 0 && channels > 0 && height > 0 && width > 0, "a tensor is empty");
  return {types.at(type), outer, channels, height, width};
}

void convolve(const Geometry& geometry, const Sizes& in, const void* image, const Sizes& filter,
              const void* weights, const Sizes& out, void* result) {
  const std::vector<double> pixels = read_elements(image, in.dtype, in.count());
  const std::vector<double> taps = read_elements(weights, filter.dtype, filter.count());
  for (int64_t index = 0; index < out.count(); ++index) {
    const int64_t channel = index % out.channels;
    const int64_t pixel = index / out.channels;
    const int64_t first = channel / (out.channels / geometry.groups) * filter.channels;
    double sum = 0;
    for (int64_t tap = 0; tap < filter.height * filter.width; ++tap) {
      const int64_t y = pixel / out.width % out.height * geometry.strides[0] - geometry.padding[0] +
                        tap / filter.width * geometry.dilations[0];
      const int64_t x = pixel % out.width * geometry.strides[1] - geometry.padding[1] +
                        tap % filter.width * geometry.dilations[1];
      const int64_t from = in.at(pixel / out.width / out.height, y, x) + first;
      for (int64_t each = 0;
           y >= 0 && y < in.height && x >= 0 && x < in.width && each < filter.channels; ++each) {
        sum += pixels[from + each] * taps[filter.at(channel, 0, tap) + each];
      }
    }
    write_element(result, out.dtype, index, sum);
  }
}

}  // namespace

struct cudnnContext : Object {
  cudaStream_t stream = nullptr;
};
struct cudnnTensorStruct : Object {
  Sizes sizes;
};
struct cudnnFilterStruct : cudnnTensorStruct {};
struct cudnnConvolutionStruct : Object {
  Geometry geometry;
};

cudaStream_t emulator::stream_of(cudnnHandle_t handle) {
  return handle->stream;
}

#define EMULATE_LIFE(kind, Struct)                      \
  cudnnStatus_t cudnnCreate##kind(Struct** made) {      \
    return call(__func__, [&] { *made = new Struct; }); \
  }                                                     \
  cudnnStatus_t cudnnDestroy##kind(Struct* made) {      \
    return call(__func__, [&] { delete made; });        \
  }
EMULATE_LIFE(, cudnnContext)
EMULATE_LIFE(TensorDescriptor, cudnnTensorStruct)
EMULATE_LIFE(FilterDescriptor, cudnnFilterStruct)
EMULATE_LIFE(ConvolutionDescriptor, cudnnConvolutionStruct)

const char* cudnnGetErrorString(cudnnStatus_t /*status*/) {
  return "CUDNN_STATUS_BAD_PARAM";
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return call(__func__, [&] { handle->stream = stream; });
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensor, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int n, int c, int h, int w) {
  return call(__func__, [&] { tensor->sizes = describe(format, type, n, c, h, w); });
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w) {
  return call(__func__, [&] { filter->sizes = describe(format, type, k, c, h, w); });
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t convolution, int pad_h,
                                              int pad_w, int u, int v, int dilation_h,
                                              int dilation_w, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t compute) {
  return call(__func__, [&] {
    insist(mode == CUDNN_CROSS_CORRELATION && compute == CUDNN_DATA_FLOAT,
           "a mode that is not emulated");
    convolution->geometry = {{pad_h, pad_w}, {u, v}, {dilation_h, dilation_w}};
  });
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t convolution, int groups) {
  return call(__func__, [&] { convolution->geometry.groups = groups; });
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t /*convolution*/,
                                          cudnnMathType_t math) {
  return call(__func__, [&] { value("tf32") = math != CUDNN_FMA_MATH ? 1 : 0; });
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t /*handle*/, cudnnTensorDescriptor_t /*image*/, cudnnFilterDescriptor_t filter,
    cudnnConvolutionDescriptor_t /*convolution*/, cudnnTensorDescriptor_t /*result*/,
    cudnnConvolutionFwdAlgo_t method, size_t* bytes) {
  return call(__func__, [&] {
    *bytes = method == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM ? 0 : filter->sizes.count();
  });
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha,
                                      cudnnTensorDescriptor_t image_type, const void* image,
                                      cudnnFilterDescriptor_t filter_type, const void* weights,
                                      cudnnConvolutionDescriptor_t convolution,
                                      cudnnConvolutionFwdAlgo_t /*method*/, void* workspace,
                                      size_t workspace_bytes, const void* beta,
                                      cudnnTensorDescriptor_t result_type, void* result) {
  return call(__func__, [&] {
    const Geometry geometry = convolution->geometry;
    const Sizes in = image_type->sizes;
    const Sizes filter = filter_type->sizes;
    const Sizes out = result_type->sizes;
    const auto length = [&](int axis, int64_t input, int64_t kernel) {
      return (input + 2 * geometry.padding[axis] - (kernel - 1) * geometry.dilations[axis] - 1) /
                 geometry.strides[axis] +
             1;
    };
    insist(in.dtype == filter.dtype && in.dtype == out.dtype && in.outer == out.outer &&
               in.channels == filter.channels * geometry.groups && out.channels == filter.outer &&
               out.height == length(0, in.height, filter.height) &&
               out.width == length(1, in.width, filter.width),
           "the tensors of a convolution do not match");
    insist(*static_cast<const float*>(alpha) == 1 && *static_cast<const float*>(beta) == 0,
           "scaling is not emulated");
    const int64_t element = size_of(in.dtype);
    insist(is_on_device(image, in.count() * element) &&
               is_on_device(weights, filter.count() * element) &&
               is_on_device(result, out.count() * element) &&
               is_on_device(workspace, workspace_bytes),
           "a tensor is off the device");
    enqueue(handle->stream, [=] {
      ++value("kernels_run");
      convolve(geometry, in, image, filter, weights, out, result);
    });
  });
}
