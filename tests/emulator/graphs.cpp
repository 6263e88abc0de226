// Runs the operations of a cuDNN graph one by one, in double.
#include "tests/emulator/graphs.h"

#include <array>
#include <cmath>

#include "tests/emulator/elements.h"

namespace emulator {
namespace {

using Index = std::array<int64_t, 4>;

Index four(const Description& tensor, int attribute) {
  const std::vector<int64_t>& given = tensor.numbers.at(attribute);
  insist(given.size() == 4, "a rank that is not emulated");
  return {given[0], given[1], given[2], given[3]};
}

template <class Body>
void for_each_index(const Index& shape, const Body& body) {
  for (int64_t flat = 0; flat < shape[0] * shape[1] * shape[2] * shape[3]; ++flat) {
    body(Index{flat / shape[3] / shape[2] / shape[1], flat / shape[3] / shape[2] % shape[1],
               flat / shape[3] % shape[2], flat % shape[3]});
  }
}

struct Tensor {
  explicit Tensor(const Description& tensor)
      : shape(four(tensor, CUDNN_ATTR_TENSOR_DIMENSIONS)),
        strides(four(tensor, CUDNN_ATTR_TENSOR_STRIDES)),
        type(tensor.number(CUDNN_ATTR_TENSOR_DATA_TYPE)) {}

  /// An axis of size 1 is broadcast.
  int64_t offset(const Index& at) const {
    int64_t sum = 0;
    for (int axis = 0; axis < 4; ++axis) {
      insist(shape[axis] == 1 || at[axis] < shape[axis], "the tensors of a graph do not match");
      sum += shape[axis] == 1 ? 0 : at[axis] * strides[axis];
    }
    return sum;
  }
  int64_t span() const {
    return offset({shape[0] - 1, shape[1] - 1, shape[2] - 1, shape[3] - 1}) + 1;
  }
  DType dtype() const {
    return type == CUDNN_DATA_HALF ? DType::F16
                                   : (type == CUDNN_DATA_BFLOAT16 ? DType::BF16 : DType::F32);
  }
  double operator[](const Index& at) const { return elements[offset(at)]; }

  Index shape;
  Index strides;
  int64_t type;
  /// Null if it is virtual, or passed by value.
  void* address = nullptr;
  std::vector<double> elements;
};

class Run {
 public:
  Run(const Description& graph, const Description& bindings, bool drops_nan)
      : nodes_(graph.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)), drops_nan_(drops_nan) {
    std::map<int64_t, void*> addresses;
    const std::vector<int64_t>& numbers = bindings.numbers.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    for (size_t index = 0; index < numbers.size(); ++index) {
      addresses[numbers[index]] = reinterpret_cast<void*>(
          bindings.numbers.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(index));
    }
    for (const Description& node : nodes_) {
      for (const auto& [attribute, parts] : node.parts) {
        if (parts[0].kind == CUDNN_BACKEND_TENSOR_DESCRIPTOR) {
          bind(parts[0], addresses[parts[0].number(CUDNN_ATTR_TENSOR_UNIQUE_ID)]);
        }
      }
    }
  }

  void operator()() {
    ++value("kernels_run");
    for (auto& [number, tensor] : tensors_) {
      if (tensor.address != nullptr) {
        tensor.elements = read_elements(tensor.address, tensor.dtype(), tensor.span());
      }
    }
    for (const Description& node : nodes_) {
      node_ = &node;
      switch (node.kind) {
        case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
          convolve();
          break;
        case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
          multiply();
          break;
        case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
          reduce();
          break;
        default:
          fill(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, pointwise());
      }
    }
  }

 private:
  using Formula = std::function<double(const Index&)>;

  void bind(const Description& described, void* address) {
    Tensor tensor(described);
    if (described.number(CUDNN_ATTR_TENSOR_IS_BY_VALUE) != 0) {
      tensor.elements = read_elements(address, tensor.dtype(), 1);
    } else if (described.number(CUDNN_ATTR_TENSOR_IS_VIRTUAL) == 0) {
      const int64_t alignment = described.number(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT);
      insist(is_on_device(address, tensor.span() * size_of(tensor.dtype())) &&
                 reinterpret_cast<intptr_t>(address) % alignment == 0,
             "a tensor is off the device, or less aligned than was promised");
      tensor.address = address;
    }
    tensors_.emplace(described.number(CUDNN_ATTR_TENSOR_UNIQUE_ID), std::move(tensor));
  }

  Tensor& tensor(int attribute) {
    return tensors_.at(node_->part(attribute).number(CUDNN_ATTR_TENSOR_UNIQUE_ID));
  }

  void fill(int attribute, const Formula& formula) {
    Tensor& result = tensor(attribute);
    result.elements.resize(result.span());
    for_each_index(result.shape, [&](const Index& at) {
      const double element = result.elements[result.offset(at)] = formula(at);
      if (result.address != nullptr) {
        write_element(result.address, result.dtype(), result.offset(at), element);
      }
    });
  }

  void convolve() {
    const Tensor& image = tensor(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X);
    const Tensor& filters = tensor(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W);
    const auto& geometry = node_->part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC).numbers;
    const std::vector<int64_t>& steps = geometry.at(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
    const std::vector<int64_t>& padding = geometry.at(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
    const std::vector<int64_t>& dilations = geometry.at(CUDNN_ATTR_CONVOLUTION_DILATIONS);
    const int64_t in_group = filters.shape[0] / (image.shape[1] / filters.shape[1]);
    fill(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, [&](const Index& at) {
      double sum = 0;
      for_each_index({1, filters.shape[1], filters.shape[2], filters.shape[3]},
                     [&](const Index& tap) {
                       const int64_t y = at[2] * steps[0] - padding[0] + tap[2] * dilations[0];
                       const int64_t x = at[3] * steps[1] - padding[1] + tap[3] * dilations[1];
                       if (y >= 0 && y < image.shape[2] && x >= 0 && x < image.shape[3]) {
                         sum += image[{at[0], at[1] / in_group * filters.shape[1] + tap[1], y, x}] *
                                filters[{at[1], tap[1], tap[2], tap[3]}];
                       }
                     });
      return sum;
    });
  }

  /// As in attention, whose kernels load 16 bytes at a time, and whose keys may have fewer heads.
  void multiply() {
    const Tensor& left = tensor(CUDNN_ATTR_OPERATION_MATMUL_ADESC);
    const Tensor& right = tensor(CUDNN_ATTR_OPERATION_MATMUL_BDESC);
    for (const Tensor* factor : {&left, &right}) {
      for (const int64_t stride : factor->strides) {
        insist(factor->address == nullptr || stride == 1 || (stride > 0 && stride % 8 == 0),
               "attention has a stride that is not aligned");
      }
    }
    fill(CUDNN_ATTR_OPERATION_MATMUL_CDESC, [&](const Index& at) {
      const int64_t head = at[1] / (left.shape[1] / right.shape[1]);
      double sum = 0;
      for (int64_t depth = 0; depth < left.shape[3]; ++depth) {
        sum += left[{at[0], at[1], at[2], depth}] * right[{at[0], head, depth, at[3]}];
      }
      return sum;
    });
  }

  void reduce() {
    const Tensor& terms = tensor(CUDNN_ATTR_OPERATION_REDUCTION_XDESC);
    const bool sums =
        node_->part(CUDNN_ATTR_OPERATION_REDUCTION_DESC).number(CUDNN_ATTR_REDUCTION_OPERATOR) ==
        CUDNN_REDUCE_TENSOR_ADD;
    fill(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, [&](Index at) {
      double total = terms[at];
      while (++at[3] < terms.shape[3]) {
        total = sums ? total + terms[at] : std::max(total, terms[at]);
      }
      return total;
    });
  }

  Formula pointwise() {
    const Description& kind = node_->part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const auto operand = [&](int attribute) {
      return node_->parts.contains(attribute) ? &tensor(attribute) : nullptr;
    };
    return [this, &kind, function = kind.number(CUDNN_ATTR_POINTWISE_MODE),
            first = operand(CUDNN_ATTR_OPERATION_POINTWISE_XDESC),
            second = operand(CUDNN_ATTR_OPERATION_POINTWISE_BDESC),
            condition = operand(CUDNN_ATTR_OPERATION_POINTWISE_TDESC)](const Index& at) -> double {
      const double x = (*first)[at];
      const double y = second != nullptr ? (*second)[at] : 0;
      switch (function) {
        case CUDNN_POINTWISE_ADD:
          return x + y;
        case CUDNN_POINTWISE_SUB:
          return x - y;
        case CUDNN_POINTWISE_MUL:
          return x * y;
        case CUDNN_POINTWISE_DIV:
          return x / y;
        case CUDNN_POINTWISE_EXP:
          return std::exp(x);
        case CUDNN_POINTWISE_LOG:
          return std::log(x);
        case CUDNN_POINTWISE_RELU_FWD:
          return x < 0 || (drops_nan_ && std::isnan(x)) ? 0 : x;
        case CUDNN_POINTWISE_CMP_GE:
          return x >= y ? 1 : 0;
        case CUDNN_POINTWISE_GEN_INDEX:
          return static_cast<double>(at.at(kind.number(CUDNN_ATTR_POINTWISE_AXIS)));
        default:
          insist(function == CUDNN_POINTWISE_BINARY_SELECT, "a function that is not emulated");
          return (*condition)[at] != 0 ? x : y;
      }
    };
  }

  std::vector<Description> nodes_;
  bool drops_nan_;
  std::map<int64_t, Tensor> tensors_;
  const Description* node_ = nullptr;
};

}  // namespace

std::function<void()> bind_graph(const Description& graph, const Description& bindings,
                                 bool drops_nan) {
  return Run(graph, bindings, drops_nan);
}

}  // namespace emulator
