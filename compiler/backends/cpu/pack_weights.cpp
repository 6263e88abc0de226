#include "compiler/backends/cpu/pack_weights.h"

#include <algorithm>
#include <cfloat>
#include <set>

#include "compiler/trace/rewriter.h"
#include "compiler/trace/tensor_ops.h"
#include "runtime/kernels/attention/attention.h"
#include "runtime/kernels/conv/conv.h"

namespace symtrace {
namespace {

Tensor packed(Tensor factor) {
  const Shape shape = factor.shape();
  const int last = factor.rank() - 1;
  const Expr panels = ceil_div(shape[last], rt::kPanel);
  // Cutting the columns where they lie in the file makes the packing a single copy.
  const auto* permutation = factor.from<prim::Permute>();
  const Axes order = permutation != nullptr ? permutation->order : axis_range(0, factor.rank());
  const int axis = order[last];
  const Tensor padded = pad(permutation != nullptr ? factor.operand() : factor, axis, 0,
                            panels * rt::kPanel - shape[last]);
  Shape cut = replaced(padded.shape(), axis, rt::kPanel);
  cut.insert(cut.begin() + axis, panels);
  Axes layout = {axis};
  for (const int each : order) {
    layout.push_back(each < axis ? each : each + 1);
  }
  const Tensor stored = reshape(permute(reshape(padded, cut), layout),
                                {panels, product(sublist(shape, 0, last)), rt::kPanel});
  return reshape(factor.builder->emit(prim::Unpack{shape[last]}, {stored}), shape);
}

/// A matrix as it is stored, and the factor for each column that makes up for that.
struct Compressed {
  Tensor matrix;
  std::optional<Tensor> scales;
};

Compressed compressed(Tensor factor, WeightFormat format) {
  constexpr int kLargest = INT8_MAX;
  if (format == WeightFormat::AsSaved || factor.dtype() != DType::F32) {
    return {packed(factor)};
  }
  const bool is_transposed = factor.from<prim::Permute>() != nullptr;
  const auto as_factor = [&](Tensor x) { return transpose(x, 0, is_transposed ? 1 : 0); };
  const Tensor saved = is_transposed ? factor.operand() : factor;
  if (format == WeightFormat::BFloat16) {
    return {widen(packed(as_factor(convert(saved, DType::BF16))))};
  }
  const Tensor scales =
      maximum(reduce(abs(saved), Combiner::Max, {is_transposed ? 1 : 0}) / kLargest, FLT_MIN);
  const Tensor whole = convert(map(Function::Rint, {saved / scales}), DType::I8);
  return {convert(packed(as_factor(whole)), DType::F32), reshape(scales, {factor.size(1)})};
}

/// The tile for which Winograd's method is quickest, or 0. A larger tile saves more arithmetic, but
/// has four times the weights to read, and deep layers have too few pixels to make up for that.
int winograd_tile(const prim::Convolution& geometry, Tensor weights) {
  constexpr int64_t kFewest = 32;
  constexpr int64_t kMostForLargeTiles = 256 * 256;
  constexpr int64_t kMostChannels = 1024;
  const int64_t channels = *weights.size(-2).constant();
  const int64_t filters = *weights.size(-1).constant();
  if (geometry.strides != Shape{1, 1} || geometry.dilations != Shape{1, 1} ||
      sublist(weights.shape(), 0, 2) != Shape{3, 3} || weights.dtype() != DType::F32 ||
      channels % rt::kPanel != 0 || std::min(channels, filters) < kFewest ||
      std::max(channels, filters) > kMostChannels) {
    return 0;
  }
  return channels * filters <= kMostForLargeTiles ? 4 : 2;
}

/// Each 3 by 3 filter as a polynomial in two variables, evaluated at the points of runtime/kernels.
Tensor winograd_weights(Tensor weights, int tile) {
  Builder& builder = *weights.builder;
  const auto [near, far] = rt::kWinogradPoints;
  const std::vector<double> points =
      tile == 2 ? std::vector<double>{0, 1, -1} : std::vector<double>{0, near, -near, far, -far};
  Tensors entries;
  for (const double point : points) {
    double divisor = 1;
    for (const double other : points) {
      divisor *= other == point ? 1 : point - other;
    }
    for (const double power : {1.0, point, point * point}) {
      entries.push_back(fill(builder, Expr::real(power / divisor), DType::F64, {1}));
    }
  }
  for (const int at_infinity : {0, 0, 1}) {
    entries.push_back(fill(builder, at_infinity, DType::F64, {1}));
  }
  const Expr side = tile + 2;
  const Tensor line = concat(entries, 0);
  const Tensor both = convert(
      reshape(reshape(line, {side, 1, 3, 1}) * reshape(line, {1, side, 1, 3}), {side * side, 9}),
      DType::F32);
  const Tensor padded = pad(weights, 3, 0, mod(-weights.size(3), rt::kPanel));
  const Tensor values =
      builder.emit(prim::MatMul{}, {both, reshape(padded, {9, padded.size(2) * padded.size(3)})});
  return reshape(transpose(reshape(values, {side * side, padded.size(2), padded.size(3)}), 0, 1),
                 {padded.size(2), side * side * padded.size(3)});
}

class WeightPacker {
 public:
  WeightPacker(const Trace& trace, Precision precision,
               const std::function<bool(const Operation&)>& uses_tuned_kernel)
      : trace_(trace), precision_(precision), constants_(constant_values(trace)) {
    for_each_operation(trace.computation, [&](const Operation& operation) {
      if (has_constant_factor(operation) && uses_tuned_kernel(operation)) {
        products_.insert(&operation);
        const Operation* producer = trace.producer(operation.operands[1]);
        if (operation.is<prim::MatMul>() && producer->is<prim::Permute>()) {
          transposed_.insert(producer->operands[0]);
        }
      }
    });
  }

  std::optional<Tensor> operator()(Builder& builder, const Operation& operation,
                                   const Tensors& operands) const {
    const auto* lookup = operation.as<prim::Gather>();
    if (lookup != nullptr && lookup->axis == 0 && operands.size() == 2 &&
        transposed_.contains(operation.operands[0])) {
      // An embedding that is tied to a product reads its packed form, so that it is stored once.
      const Compressed table = compressed(transpose(operands[0], 0, 1), precision_.weights);
      const Tensor rows = gather(transpose(table.matrix, 0, 1), 0, {operands[1]});
      return table.scales ? rows * gather(insert_axis(*table.scales, 1), 0, {operands[1]}) : rows;
    }
    if (!products_.contains(&operation)) {
      return std::nullopt;
    }
    if (const auto* geometry = operation.as<prim::Convolution>()) {
      const int tile = precision_.is_strict ? 0 : winograd_tile(*geometry, operands[1]);
      return tile == 0 ? builder.emit(*geometry, {operands[0], packed(operands[1])})
                       : builder.emit(prim::Winograd{tile, geometry->padding_before,
                                                     geometry->padding_after, operands[1].size(3)},
                                      {operands[0], packed(winograd_weights(operands[1], tile))});
    }
    // A group's columns would each need the scales of that group.
    const bool takes_format =
        operation.is<prim::MatMul>() || precision_.weights != WeightFormat::Int8;
    const Compressed factor =
        compressed(operands[1], takes_format ? precision_.weights : WeightFormat::AsSaved);
    const Tensor product = builder.emit(operation.primitive, replaced(operands, 1, factor.matrix));
    return factor.scales ? product * *factor.scales : product;
  }

 private:
  bool has_constant_factor(const Operation& operation) const {
    const auto* convolution = operation.as<prim::Convolution>();
    const bool has_matrix =
        (convolution != nullptr && convolution->groups == 1) ||
        (operation.is<prim::GroupedMatMul>() &&
         mod(trace_.type(operation.results[0]).shape[1], rt::kPanel) == 0) ||
        (operation.is<prim::MatMul>() && trace_.type(operation.operands[1]).rank() == 2 &&
         !constants_.contains(operation.operands[0]));
    return has_matrix && constants_.contains(operation.operands[1]) &&
           !packed_factor(trace_, operation);
  }

  const Trace& trace_;
  Precision precision_;
  std::set<Value> constants_;
  std::set<const Operation*> products_;
  std::set<Value> transposed_;  // the weights whose transposes are packed
};

}  // namespace

std::optional<Value> packed_factor(const Trace& trace, const Operation& product) {
  const Value factor = product.operands[1];
  const Operation* producer = trace.producer(factor);
  if (producer != nullptr && producer->is<prim::Convert>() && !product.is<prim::Convolution>()) {
    const DType stored = trace.type(producer->operands[0]).dtype;
    const bool widens =
        trace.type(factor).dtype == DType::F32 && (is_half(stored) || stored == DType::I8);
    producer = widens ? trace.producer(producer->operands[0]) : nullptr;
  }
  if (producer != nullptr && producer->is<prim::Reshape>() && product.is<prim::Convolution>()) {
    producer = trace.producer(producer->operands[0]);
  }
  const auto* unpack = producer != nullptr ? producer->as<prim::Unpack>() : nullptr;
  if (product.is<prim::GroupedMatMul>() &&
      mod(trace.type(product.results[0]).shape[1], rt::kPanel) != 0) {
    return std::nullopt;
  }
  if (unpack == nullptr || unpack->columns != trace.type(factor).shape.back() ||
      trace.type(producer->operands[0]).shape[2] != rt::kPanel) {
    return std::nullopt;
  }
  return producer->operands[0];
}

Trace pack_weights(const Trace& trace, Precision precision,
                   const std::function<bool(const Operation&)>& uses_tuned_kernel) {
  return rewrite(trace, "pack weights", WeightPacker(trace, precision, uses_tuned_kernel));
}

}  // namespace symtrace
