#include "compiler/trace/meta.h"

#include <algorithm>
#include <utility>

#include "compiler/trace/meta_rules.h"

namespace symtrace {
namespace {

class MetaRules : ProductRules {
 public:
  using ProductRules::ProductRules;

  Inference run() {
    const size_t regions = operation_.is<prim::For>() ? 1 : 2;
    insist(operation_.regions.size() ==
               (operation_.is<prim::Branch, prim::For, prim::While>() ? regions : 0),
           "the wrong number of regions");
    Types types = std::visit([&](const auto& typed) { return rule(typed); }, operation_.primitive);
    for (TensorType& type : types) {
      insist(type.rank() <= rt::kMaxRank, fmt::format("more than {} dimensions", rt::kMaxRank));
      for (Expr& size : type.shape) {
        size = facts_.simplify(size);
      }
    }
    return {std::move(types), std::move(conditions_)};
  }

 private:
  using ProductRules::rule;

  /// The shape that indexing `source` from `axis` on by operands `first`... gives.
  Shape indexed(const TensorType& source, int axis, size_t first) {
    operands(first + 1, SIZE_MAX);
    const int end =
        axis_of(source, axis_of(source, axis) + static_cast<int>(in_.size() - first) - 1) + 1;
    for (size_t index = first; index < in_.size(); ++index) {
      insist(in_[index].dtype == DType::I64, "an index that is not i64");
      same_shape(in_[index].shape, in_[first].shape);
    }
    for (const Expr extent : sublist(source.shape, axis, end)) {
      // There must be something to index, or no index.
      if (extent == 0 || divide(in_[first].count(), extent).remainder != 0) {
        require(either(less(0, extent), equal(in_[first].count(), 0)));
      }
    }
    return joined(joined(sublist(source.shape, 0, axis), in_[first].shape),
                  sublist(source.shape, end));
  }

  Types rule(const prim::Scalar& /*scalar*/) const {
    operands(0, 0);
    return {};
  }

  Types rule(const prim::Check& /*check*/) const {
    operands(0, 0);
    return {};
  }

  Types rule(const prim::Item& item) const {
    const TensorType wanted{item.symbol.is_real() ? DType::F64 : DType::I64, {}};
    insist(item.symbol.is_symbol() && only_operand() == wanted,
           "no symbol, or no " + to_string(wanted));
    return {};
  }

  Types rule(const prim::Seed& seed) const {
    operands(0, 0);
    insist(seed.symbol.kind() == ExprKind::Symbol, "no symbol");
    return {};
  }

  Types rule(const prim::Expect& expect) const {
    insist(!is_float(only_operand().dtype) && !expect.low.is_real() && !expect.high.is_real(),
           "real numbers");
    return {};
  }

  Types rule(const prim::Weight& weight) {
    operands(0, 0);
    insist(product(weight.shape).is_static(), "a size that is not constant");
    return {{weight.dtype, sizes(weight.shape)}};
  }

  Types rule(const prim::State& /*state*/) const {
    only_operand();
    const Operation* initial = trace_.producer(operation_.operands[0]);
    insist(initial != nullptr && initial->is<prim::Weight>(), "an initial value that is no weight");
    return in_;
  }

  Types rule(const prim::Fill& fill) {
    operands(0, 0);
    return {{fill.dtype, sizes(fill.shape)}};
  }

  Types rule(const prim::Iota& iota) {
    operands(0, 0);
    return {{DType::I64, sizes({iota.extent})}};
  }

  Types rule(const prim::Map& map) {
    const rt::FunctionInfo& info = rt::info(map.function);
    operands(info.arity, info.arity);
    const DType dtype = in_.back().dtype;
    for (size_t index = 0; index < in_.size(); ++index) {
      const bool chooses = info.domain == rt::Domain::Choice && index == 0;
      insist(in_[index].dtype == (chooses ? DType::B8 : dtype), "element types that differ");
      same_shape(in_[index].shape, in_[0].shape);
    }
    if (info.domain != rt::Domain::Choice && info.domain != rt::Domain::Bits) {
      arithmetic(dtype);
    }
    const bool integral = info.domain == rt::Domain::Bits || info.domain == rt::Domain::Integer;
    insist(is_float(dtype) ? !integral : info.domain != rt::Domain::Float,
           fmt::format("a type that '{}' does not take", info.name));
    return {{info.domain == rt::Domain::Comparison ? DType::B8 : dtype, in_[0].shape}};
  }

  Types rule(const prim::Convert& convert) const {
    insist(only_operand().dtype != DType::B8 && convert.dtype != DType::B8, "a bool to convert");
    return {{convert.dtype, in_[0].shape}};
  }

  Types rule(const prim::Reshape& reshape) {
    require(equal(only_operand().count(), product(sizes(reshape.shape))));
    return {{in_[0].dtype, reshape.shape}};
  }

  Types rule(const prim::Permute& permute) const {
    distinct_axes(only_operand(), permute.order);
    insist(permute.order.size() == in_[0].shape.size(), "an order that leaves out an axis");
    return {{in_[0].dtype, permuted(in_[0].shape, permute.order)}};
  }

  Types rule(const prim::Broadcast& broadcast) {
    const Shape& from = only_operand().shape;
    insist(from.size() == sizes(broadcast.shape).size(), "ranks that differ");
    for (size_t axis = 0; axis < from.size(); ++axis) {
      require(from[axis] == 1 ? 1 : equal(from[axis], broadcast.shape[axis]));
    }
    return {{in_[0].dtype, broadcast.shape}};
  }

  Types rule(const prim::Slice& slice) {
    const TensorType& source = only_operand();
    within(source.shape[axis_of(source, slice.axis)], slice.start, slice.length, slice.step);
    return {{source.dtype, replaced(source.shape, slice.axis, slice.length)}};
  }

  Types rule(const prim::Unpack& unpack) {
    const Shape& shape = only_operand().shape;
    insist(shape.size() == 3, "no [panels, rows, width]");
    require(less_equal(at_least(0, unpack.columns), shape[0] * shape[2]));
    return {{in_[0].dtype, {shape[1], unpack.columns}}};
  }

  Types rule(const prim::Concat& concat) {
    operands(1, SIZE_MAX);
    Expr length = 0;
    for (const TensorType& piece : in_) {
      same_dtype(piece, in_[0]);
      length = length + piece.shape[axis_of(piece, concat.axis)];
      same_shape(replaced(piece.shape, concat.axis, 0), replaced(in_[0].shape, concat.axis, 0));
    }
    return {{in_[0].dtype, replaced(in_[0].shape, concat.axis, length)}};
  }

  Types rule(const prim::Update& update) {
    operands(2, 2);
    same_dtype(in_[0], in_[1]);
    const Expr length = in_[1].shape[axis_of(in_[1], update.axis)];
    same_shape(replaced(in_[0].shape, axis_of(in_[0], update.axis), length), in_[1].shape);
    within(in_[0].shape[update.axis], update.start, length, update.step);
    return {in_[0]};
  }

  Types rule(const prim::Gather& gather) {
    operands(2, SIZE_MAX);
    return {{in_[0].dtype, indexed(in_[0], gather.axis, 1)}};
  }

  Types rule(const prim::Scatter& scatter) {
    operands(3, SIZE_MAX);
    insist(scatter.how != Combiner::LogSumExp, "a way to combine elements that it does not take");
    same_dtype(in_[0], in_[1]);
    same_shape(indexed(in_[0], scatter.axis, 2), in_[1].shape);
    return {in_[0]};
  }

  Types rule(const prim::TruePositions& positions) {
    insist(only_operand().rank() == 1 && in_[0].dtype == DType::B8, "no vector of bools");
    return {{DType::I64, sizes({positions.count})}};
  }

  Types rule(const prim::Reduce& reduce) const {
    TensorType result = only_operand();
    arithmetic(result.dtype);
    insist(reduce.how <= Combiner::Min, "a way to combine elements that it does not take");
    distinct_axes(result, reduce.axes);
    for (const int axis : reduce.axes) {
      result.shape[axis] = 1;
    }
    return {result};
  }

  Types rule(const prim::ReduceAlong& reduce) {
    const TensorType source = rule(prim::Reduce{reduce.how, {}})[0];
    insist(reduce.axes.size() <= source.shape.size(), "more axes than dimensions");
    for (size_t index = 0; index < reduce.axes.size(); ++index) {
      require(less(at_least(0, reduce.axes[index]), source.rank()));
      for (size_t earlier = 0; earlier < index; ++earlier) {
        require(not_equal(reduce.axes[earlier], reduce.axes[index]));
      }
    }
    Shape shape(source.shape.size() - (reduce.keeps_axes ? 0 : reduce.axes.size()), 0);
    Expr removed = 0;
    for (int axis = 0; axis < source.rank(); ++axis) {
      const Expr reduced = is_among(axis, reduce.axes);
      if (reduce.keeps_axes) {
        shape[axis] = select(reduced, 1, source.shape[axis]);
        continue;
      }
      for (int to = 0; to <= axis && to < std::ssize(shape); ++to) {
        const Expr lands_here = both(negate(reduced), equal(removed, axis - to));
        shape[to] = shape[to] + lands_here * source.shape[axis];
      }
      removed = removed + reduced;
    }
    return {{source.dtype, shape}};
  }

  Types rule(const prim::Scan& scan) const {
    axis_of(only_operand(), scan.axis);
    arithmetic(in_[0].dtype);
    insist(scan.how <= Combiner::Min || (scan.how == Combiner::LogSumExp && is_float(in_[0].dtype)),
           "a way to combine elements that it does not take");
    return in_;
  }

  Types rule(const prim::ArgSort& sort) {
    const int last = axis_of(only_operand(), in_[0].rank() - 1);
    require(less_equal(at_least(0, sort.count), in_[0].shape[last]));
    return {{DType::I64, replaced(in_[0].shape, last, sort.count)}};
  }

  Types rule(const prim::Fourier& /*fourier*/) {
    operands(2, 2);
    same_dtype(in_[0], in_[1]);
    insist(in_[0].rank() >= 2 && in_[0].shape.back() == 2 && in_[0].dtype <= DType::F32,
           "no complex numbers");
    same_shape(sublist(in_[0].shape, -2), in_[1].shape);
    return {in_[0]};
  }

  Types rule(const prim::Resample& resample) {
    const size_t tables = resample.how == Combiner::Sum ? 2 : 1;
    operands(1 + tables, SIZE_MAX);
    insist((in_.size() - 1) % tables == 0 &&
               (tables == 2 || resample.how == Combiner::Max || resample.how == Combiner::Replace),
           "a way to combine elements that it does not take, or weights missing");
    TensorType result = in_[0];
    if (resample.how != Combiner::Replace) {
      arithmetic(result.dtype);
    }
    const size_t axes = (in_.size() - 1) / tables;
    for (size_t index = 0; index < axes; ++index) {
      const TensorType& positions = in_[1 + index];
      insist(positions.dtype == DType::I64 && positions.rank() == 2 &&
                 (resample.how != Combiner::Replace || positions.shape[1] == 1),
             "no i64[count, taps] of positions");
      if (tables == 2) {
        same_types({in_[1 + axes + index]}, {{result.dtype, positions.shape}});
      }
      const int axis = axis_of(result, axis_of(result, resample.axis) + static_cast<int>(index));
      at_least(1, std::exchange(result.shape[axis], positions.shape[0]));
    }
    return {result};
  }

  Types rule(const prim::Sort& sort) {
    at_least(0, sort.count);
    const TensorType places = rule(prim::ArgSort{false, at_least(0, sort.first) + sort.count})[0];
    const Shape shape = replaced(places.shape, places.rank() - 1, sort.count);
    return {{in_[0].dtype, shape}, {DType::I64, shape}};
  }

  Types rule(const prim::Search& /*search*/) {
    operands(2, 2);
    same_dtype(in_[0], in_[1]);
    arithmetic(in_[0].dtype);
    if (axis_of(in_[0], in_[0].rank() - 1) > 0) {
      same_shape(sublist(in_[0].shape, 0, -1),
                 sublist(in_[1].shape, 0, axis_of(in_[1], in_[1].rank() - 1)));
    }
    return {{DType::I64, in_[1].shape}};
  }

  Types rule(const prim::Bag& bag) {
    operands(3, 4);
    insist(in_[0].rank() == 2 && is_float(in_[0].dtype) && in_[1].rank() == 1 &&
               in_[2].rank() == 1 && in_[2].dtype == DType::I64 &&
               (bag.how == Combiner::Sum || bag.how == Combiner::Max),
           "no table, indices and bounds, or neither a sum nor a maximum");
    insist(in_[1].dtype == DType::I64, "an index that is not i64");
    require(either(less(0, in_[0].shape[0]), equal(in_[1].shape[0], 0)));
    if (in_.size() == 4) {
      same_types({in_[3]}, {{compute_type(in_[0].dtype), in_[1].shape}});
    }
    return {{compute_type(in_[0].dtype), {at_least(1, in_[2].shape[0]) - 1, in_[0].shape[1]}}};
  }

  /// (signal, the sign of the exponent, weights [length][, the starts of frames]).
  Types rule(const prim::Spectrum& spectrum) {
    operands(3, spectrum.to_real ? 3 : 4);
    TensorType result = in_[0];
    same_types({in_[1]}, {{result.dtype, {}}});
    same_dtype(in_[2], result);
    insist(result.dtype <= DType::F32 && in_[2].rank() == 1 &&
               (spectrum.from_real ? !spectrum.to_real
                                   : result.rank() > 0 && result.shape.back() == 2),
           "no complex numbers, or no vector of weights");
    result.shape.resize(result.shape.size() - (spectrum.from_real ? 0 : 1));
    const Expr length = at_least(1, in_[2].shape[0]);
    const Expr half = floor_div(length, 2) + 1;
    const Expr extent = std::exchange(result.shape[axis_of(result, spectrum.axis)],
                                      spectrum.from_real ? half : length);
    if (in_.size() == 4) {
      insist(in_[3].dtype == DType::I64 && in_[3].rank() == 1 && spectrum.axis == result.rank() - 1,
             "no vector of starts along the last axis");
      require(less_equal(length, extent));
      result.shape.push_back(in_[3].shape[0]);
    } else {
      require(equal(extent, spectrum.to_real ? half : length));
    }
    return {{result.dtype, joined(result.shape, spectrum.to_real ? Shape() : Shape{2})}};
  }

  Types rule(const prim::Softmax& softmax) const {
    return rule(prim::Normalize{{softmax.axis}, 0});
  }

  Types rule(const prim::Normalize& normalize) const {
    distinct_axes(only_operand(), normalize.axes);
    insist(is_float(in_[0].dtype), "a type that is not floating point");
    return in_;
  }

  Types rule(const prim::Branch& branch) const {
    operands(0, 0);
    // A region's own facts shaped its results, so they are taken as they stand.
    const Region& first = operation_.regions[0];
    const Region& second = operation_.regions[1];
    insist(first.arguments.empty() && second.arguments.empty() &&
               first.results.size() == second.results.size(),
           "regions that take arguments, or differ in their number of results");
    Types types = types_of(first.results);
    const Types others = types_of(second.results);
    Facts if_true = facts_;
    Facts if_false = facts_;
    if_true.assume(operation_.assumption(0));
    if_false.assume(operation_.assumption(1));
    for (size_t index = 0; index < types.size(); ++index) {
      same_dtype(types[index], others[index]);
      insist(types[index].rank() == others[index].rank(), "results whose ranks differ");
      for (int axis = 0; axis < types[index].rank(); ++axis) {
        Expr& size = types[index].shape[axis];
        const Expr other = others[index].shape[axis];
        if (!if_false.proves_equal(size, other)) {
          size = if_true.proves_equal(size, other) ? other : select(branch.condition, size, other);
        }
      }
    }
    return with_varying_sizes(types);
  }

  Types with_varying_sizes(Types types) const {
    for (const VaryingSize& size : operation_.varying_sizes(types)) {
      insist(size.symbol.kind() == ExprKind::Symbol, "a varying size that is no symbol");
      types[size.result].shape[size.axis] = size.symbol;
    }
    return types;
  }

  Types rule(const prim::For& loop) {
    const Region& body = operation_.regions[0];
    insist(loop.counter.kind() == ExprKind::Symbol && body.results.size() >= in_.size(),
           "no counter, or too few results");
    in_ = with_varying_sizes(in_);
    same_types(types_of(body.arguments), in_);
    Types types = types_of(body.results);
    carried(sublist(types, 0, static_cast<int>(in_.size())));
    for (size_t index = 0; index < types.size(); ++index) {
      for (const Expr symbol : index < in_.size() ? Shape() : operation_.region_symbols()) {
        insist(!types[index].count().mentions(symbol), "rows whose sizes change between trips");
      }
      types[index].shape = index < in_.size()
                               ? in_[index].shape
                               : joined({at_least(0, loop.trips)}, types[index].shape);
    }
    return types;
  }

  Types rule(const prim::While& /*loop*/) {
    in_ = with_varying_sizes(in_);
    for (const Region& region : operation_.regions) {
      same_types(types_of(region.arguments), in_);
    }
    same_types(types_of(operation_.regions[0].results), {{DType::B8, {}}});
    carried(types_of(operation_.regions[1].results));
    return in_;
  }

  /// What a trip hands to the next must be like what it got.
  void carried(const Types& results) {
    const size_t before = conditions_.size();
    same_types(with_varying_sizes(results), in_);
    // Inside the region more is known, such as that it runs at all.
    Facts inside = facts_;
    inside.assume(operation_.assumption(0));
    for (const auto& inner : operation_.regions.back().operations) {
      if (const auto* check = inner->as<prim::Check>()) {
        inside.assume(check->condition);
      }
    }
    conditions_.erase(
        std::remove_if(conditions_.begin() + static_cast<int>(before), conditions_.end(),
                       [&](Expr condition) { return inside.proves(condition); }),
        conditions_.end());
  }

  Types rule(const prim::Copy& /*copy*/) const { return {only_operand()}; }

  Types rule(const prim::DoubtfulCopy& /*copy*/) {
    operands(2, 2);
    return {in_[0]};
  }

  Types rule(const prim::Write& /*write*/) {
    operands(2, 2);
    same_types({in_[0]}, {in_[1]});
    return {};
  }

  Types rule(const prim::GatherView& view) { return rule(prim::Gather{view.axis}); }

  Types rule(const prim::EnterBatch& enter) const {
    TensorType result = only_operand();
    result.shape.erase(result.shape.begin() + axis_of(result, enter.axis));
    return {result};
  }

  Types rule(const prim::LeaveBatch& leave) {
    TensorType result = only_operand();
    insist(leave.axis >= 0 && leave.axis <= result.rank(), "an axis out of range");
    result.shape.insert(result.shape.begin() + leave.axis, at_least(0, leave.extent));
    return {result};
  }

  static Types rule(const prim::External& /*external*/) { return {}; }
};

}  // namespace

Inference infer(const Trace& trace, const Facts& facts, const Operation& operation) {
  return MetaRules(trace, facts, operation).run();
}

Expr is_among(int axis, const Shape& axes) {
  Expr found = 0;
  for (const Expr each : axes) {
    found = either(found, equal(each, axis));
  }
  return found;
}

Expr window_count(Expr padded_extent, Expr kernel, Expr stride, Expr dilation) {
  return floor_div(padded_extent - dilation * (kernel - 1) - 1, stride) + 1;
}

}  // namespace symtrace
