#include "compiler/backends/cpu/planar_images.h"

#include <algorithm>
#include <cmath>

#include "compiler/backends/cpu/pack_weights.h"
#include "compiler/trace/rewriter.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

/// The nearest thing, one way along the trace, that has a layout of its own.
enum class Neighbour : uint8_t { Caller, Product, Convolution };

using Neighbours = std::unordered_map<Value, Neighbour>;

std::optional<Neighbour> kind_of(const Operation& operation) {
  if (operation.is<prim::MatMul, prim::Attention, prim::RaggedAttention, prim::PagedAttention,
                   prim::Quantize, prim::QuantizedMatMul, prim::QuantizedConvolution,
                   prim::RoundToBytes, prim::FitToBytes, prim::ByteConvolution>()) {
    return Neighbour::Product;
  }
  return operation.is<prim::Convolution>() ? std::optional(Neighbour::Convolution) : std::nullopt;
}

/// A broadcast carries no layout.
void find_neighbours(const std::vector<const Operation*>& operations, Neighbours& before,
                     Neighbours& after) {
  const auto spread = [](const Operation& operation, const std::vector<Value>& from,
                         const std::vector<Value>& to, Neighbours& neighbours) {
    Neighbour nearest = Neighbour::Caller;
    for (const Value value : operation.is<prim::Broadcast>() ? std::vector<Value>() : from) {
      nearest = std::max(nearest, neighbours[value]);
    }
    for (const Value value : to) {
      neighbours[value] = std::max(neighbours[value], kind_of(operation).value_or(nearest));
    }
  };
  for (const Operation* operation : operations) {
    spread(*operation, operation->operands, operation->results, before);
  }
  for (auto at = operations.rbegin(); at != operations.rend(); ++at) {
    spread(**at, (*at)->results, (*at)->operands, after);
  }
}

Trace with_planes(const Trace& trace, const std::set<const Operation*>& convolutions) {
  return rewrite(trace, "planar images",
                 [&](Builder& builder, const Operation& operation,
                     const Tensors& operands) -> std::optional<Tensor> {
                   if (!convolutions.contains(&operation)) {
                     return std::nullopt;
                   }
                   const auto& [strides, before, after, dilations, groups] =
                       *operation.as<prim::Convolution>();
                   const int last = operands[0].rank() - 1;
                   return move_axis(builder.emit(prim::PlanarConvolution{strides, before, after,
                                                                         dilations, groups},
                                                 {move_axis(operands[0], last, 1), operands[1]}),
                                    1, last);
                 });
}

/// For the convolutions that `counts` picks: how many miss the rows that were asked for, and then
/// their cycles. Those are infinite if one has no row.
std::pair<int, double> cost_of(const Trace& trace, std::span<const KernelRow> rows,
                               const Tuning& tuning, double transposing,
                               const std::function<bool(const Operation&)>& counts) {
  const std::set<Value> constants = constant_values(trace);
  std::pair<int, double> cost{0, transposing};
  for_each_operation(trace.computation, [&](const Operation& operation) {
    if (counts(operation)) {
      const Problem problem{trace, operation, tuning};
      const Selection best = select_kernel(rows, problem, possible_encodings(problem, constants));
      const bool is_preferred =
          best.row != nullptr &&
          std::count(tuning.preferred.begin(), tuning.preferred.end(), best.row->name) != 0;
      cost.first += is_preferred ? 0 : 1;
      cost.second += best.row == nullptr ? INFINITY : best.cost.cycles;
    }
  });
  return cost;
}

}  // namespace

Trace choose_planar_images(Trace trace, std::span<const KernelRow> rows, const Tuning& tuning,
                           const std::function<bool(const Operation&)>& is_mine) {
  // A transposition is a pass of its own through the last cache.
  constexpr double kCyclesPerElement = 1.4;
  std::vector<const Operation*> operations;
  std::set<const Operation*> convolutions;
  for_each_operation(trace.computation, [&](const Operation& operation) {
    operations.push_back(&operation);
    if (operation.is<prim::Convolution>() && !stored_weight(trace, operation) &&
        is_mine(operation)) {
      convolutions.insert(&operation);
    }
  });
  if (convolutions.empty()) {
    return trace;
  }
  Neighbours before;
  Neighbours after;
  find_neighbours(operations, before, after);
  // Callers hold images in planes, and products want the channels last.
  std::map<Neighbour, double> transposing;
  for (const Operation* convolution : convolutions) {
    for (const auto& [value, neighbours] :
         {std::pair(convolution->operands[0], &before), {convolution->results[0], &after}}) {
      transposing[(*neighbours)[value]] +=
          kCyclesPerElement * trace.estimate(trace.type(value).count());
    }
  }
  const auto channels_last =
      cost_of(trace, rows, tuning, transposing[Neighbour::Caller],
              [&](const Operation& each) { return convolutions.contains(&each); });
  Trace planar = with_planes(trace, convolutions);
  const auto in_planes =
      cost_of(planar, rows, tuning, transposing[Neighbour::Product],
              [](const Operation& each) { return each.is<prim::PlanarConvolution>(); });
  return in_planes < channels_last ? std::move(planar) : std::move(trace);
}

}  // namespace symtrace
