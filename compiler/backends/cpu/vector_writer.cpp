#include "compiler/backends/cpu/vector_writer.h"

#include <algorithm>

#include "compiler/backends/cpu/lane_access.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

using Kind = LoopNode::Kind;

}  // namespace

std::string VectorWriter::in_lane(Expr expr) {
  return scalar(expr, [&](Expr part) -> std::optional<std::string> {
    if (const std::optional<size_t> node = node_of(part); node && is_vector(*node)) {
      return variables_[*node] + "[lane]";
    }
    return part == vector_loops_.back().counter ? std::optional("(" + scalar(part) + " + lane)")
                                                : std::nullopt;
  });
}

bool VectorWriter::is_vector(size_t node) const {
  return std::any_of(vector_loops_.begin(), vector_loops_.end(),
                     [&](const Loop& loop) { return nest_.nodes[node].varies_with(loop.counter); });
}

bool VectorWriter::is_vector(Expr expr) const {
  const Expr counter = vector_loops_.back().counter;
  return expr.mentions(counter) || nest_.depends_on_data(expr, counter);
}

std::string VectorWriter::lanes_where(Expr condition) {
  if (!is_vector(condition) || !condition.is_condition() || condition.operands()[0].is_real()) {
    return fmt::format("(-{})", offsets(condition));
  }
  const std::vector<Expr>& parts = condition.operands();
  switch (condition.kind()) {
    case ExprKind::NonNegative:
      return fmt::format("~negative_lanes({})", offsets(parts[0]));
    case ExprKind::Zero:
      return fmt::format("zero_lanes({})", offsets(parts[0]));
    case ExprKind::NonZero:
      return fmt::format("~zero_lanes({})", offsets(parts[0]));
    default:
      return fmt::format("({} {} {})", lanes_where(parts[0]),
                         condition.kind() == ExprKind::And ? '&' : '|', lanes_where(parts[1]));
  }
}

std::string VectorWriter::offsets_of_term(const Term& term) {
  Term fixed{term.coefficient, {}};
  std::vector<std::string> factors;
  std::string masks;
  for (const Expr factor : term.factors) {
    if (!is_vector(factor)) {
      fixed.factors.push_back(factor);
    } else if (factor.is_condition()) {
      masks += " & " + lanes_where(factor);
    } else {
      factors.push_back(offsets(factor));
    }
  }
  if (const Expr scale = Expr::sum({fixed}); scale != 1 || factors.empty()) {
    factors.push_back(fmt::format("int64_t({})", scalar(scale)));
  }
  return masks.empty() ? join(factors, " * ") : fmt::format("({}{})", join(factors, " * "), masks);
}

std::string VectorWriter::offsets(Expr expr) {
  if (!is_vector(expr)) {
    return fmt::format("splat<int64_t>({})", scalar(expr));
  }
  if (const std::optional<Expr> step = nest_.stride(expr, vector_loops_.back().counter)) {
    return fmt::format("ramp<int64_t>({}, {})", scalar(expr), scalar(*step));
  }
  if (const std::optional<size_t> node = node_of(expr)) {
    return nest_.nodes[*node].dtype == DType::I64
               ? variables_[*node]
               : fmt::format("fn::convert<int64_t>({})", variables_[*node]);
  }
  if (expr.kind() == ExprKind::Sum) {
    return "(" +
           join(expr.terms(), " + ", [&](const Term& term) { return offsets_of_term(term); }) + ")";
  }
  const std::vector<Expr>& parts = expr.operands();
  if (parts[0].is_real()) {
    return fmt::format("from_lanes(AllLanes(), [&](int lane) {{ return int64_t({}); }})",
                       in_lane(expr));
  }
  if (expr.is_condition()) {
    return fmt::format("(-{})", lanes_where(expr));
  }
  if (expr.kind() == ExprKind::Min || expr.kind() == ExprKind::Max) {
    return fmt::format("fn::{}({}, {})", expr.kind() == ExprKind::Min ? "minimum" : "maximum",
                       offsets(parts[0]), offsets(parts[1]));
  }
  return fmt::format(
      "floor_{}({}, {})", expr.kind() == ExprKind::Mod ? "mod" : "div", offsets(parts[0]),
      is_vector(parts[1]) ? offsets(parts[1]) : fmt::format("int64_t({})", scalar(parts[1])));
}

std::string VectorWriter::positions(const LoopNode& node) {
  const std::optional<Expr> step = nest_.stride(node.expr, vector_loops_.back().counter);
  if (step && node.dtype == DType::I32) {
    return fmt::format("ramp(int32_t({}), int32_t({}))", scalar(node.expr), scalar(*step));
  }
  return node.dtype == DType::I64 ? offsets(node.expr)
                                  : fmt::format("fn::convert<{}>({})",
                                                HostCode::storage(node.dtype), offsets(node.expr));
}

std::string VectorWriter::gather(const std::string& from, Expr offset) {
  const Expr base = shared_by_lanes(nest_, offset, vector_loops_.back());
  return fmt::format("load_at({} + ({}), {}, lanes)", from, scalar(base), offsets(offset - base));
}

std::string VectorWriter::load(size_t index) {
  const LoopNode& node = nest_.nodes[index];
  const std::string from = buffer(node.buffer, false);
  if (const auto ahead = schedule_.prefetches.find(index); ahead != schedule_.prefetches.end()) {
    out_.line("__builtin_prefetch({} + ({}));", from, scalar(ahead->second));
  }
  const LaneAccess& access = schedule_.accesses.at(index);
  if (!access.stride) {
    return gather(from, node.expr);
  }
  const std::string first = fmt::format("{} + ({})", from, scalar(node.expr));
  std::string regular;
  if (*access.stride == 0) {
    regular = fmt::format("splat(widen(*({})))", first);
  } else if (*access.stride == 1) {
    regular = fmt::format("load({}, lanes)", first);
  } else if (access.is_shuffled()) {
    regular = fmt::format("load_every<{}>({}, lanes)", scalar(*access.stride), first);
  } else {
    regular = fmt::format("load_strided({}, {}, lanes)", first, scalar(*access.stride));
  }
  return access.condition == 1 ? regular
                               : fmt::format("({})\n    ? {}\n    : {}", scalar(access.condition),
                                             regular, gather(from, node.expr));
}

std::string VectorWriter::operand(size_t node, bool as_vector) const {
  return as_vector && !is_vector(node) ? "splat(" + variables_[node] + ")" : variables_[node];
}

void VectorWriter::open_vector_loop(const Loop& loop, const std::string& begin,
                                    const std::string& end, bool is_ragged) {
  const bool is_whole = !is_ragged && known_divisor(loop.extent) % kMostLanes == 0;
  out_.open("for_{}vectors({}, {}, [&](int64_t {}, auto lanes)", is_whole ? "whole_" : "", begin,
            end, scalar(loop.counter));
  vector_loops_.push_back(loop);
  enter(loop.counter);
}

void VectorWriter::close_vector_loop() {
  vector_loops_.pop_back();
  leave();
  out_.close("});");
}

std::string VectorWriter::value_of(size_t index) {
  const LoopNode& node = nest_.nodes[index];
  if (node.kind == Kind::Reduce) {
    return reduce(index);
  }
  if (node.kind == Kind::Product) {
    const std::string column = scalar(nest_.loops[1].counter) + " - begin";
    return nest_.reads_pairs ? fmt::format("load(product + place_in_pairs({}, {}), lanes)", column,
                                           scalar(node.expr))
                             : fmt::format("load(product + ({}), lanes)", column);
  }
  if (node.kind == Kind::Map && node.function == Function::Power && is_float(node.dtype) &&
      nest_.nodes[node.operands[0]].kind == Kind::Scalar &&
      nest_.nodes[node.operands[0]].expr.number() == 2) {
    return fmt::format("fn::exp2({})", variables_[node.operands[1]]);
  }
  if (!is_vector(index) || node.kind == Kind::Convert) {
    return NodeWriter::value_of(index);
  }
  if (node.kind == Kind::Scalar) {
    return positions(node);
  }
  if (node.kind == Kind::Map) {
    return fmt::format("fn::{}({})", rt::info(node.function).name,
                       join(node.operands, ", ", [&](size_t each) { return operand(each, true); }));
  }
  return load(index);
}

std::string VectorWriter::reduce(size_t index) {
  const LoopNode& node = nest_.nodes[index];
  const bool by_lane = is_vector(index);
  const bool across = schedule_.across_lanes.contains(index);
  const std::string total = pool_.take(variables_[index] + "_total");
  out_.line("{}Accumulator<{}, {}> {};", by_lane || across ? "Vector" : "",
            HostCode::combiner(node.how), HostCode::storage(node.dtype), total);
  const std::vector<Loop> plain = across ? sublist(node.loops, 0, -1) : node.loops;
  for (const Loop& loop : plain) {
    open_loop(loop, "int64_t");
  }
  if (across) {
    open_vector_loop(node.loops.back(), "0", scalar(node.loops.back().extent));
  }
  out_.line("{}.add({}{});", total, operand(node.operands[0], by_lane || across),
            across ? ", lanes" : "");
  if (across) {
    close_vector_loop();
  }
  for (size_t depth = 0; depth < plain.size(); ++depth) {
    close_loop();
  }
  return total + (across ? ".across_lanes()" : ".result()");
}

void VectorWriter::store_in_block() {
  out_.line("store((float*)product + ({} - begin), {}, lanes);", scalar(nest_.loops[1].counter),
            operand(nest_.result, true));
}

void VectorWriter::store() {
  const std::string to = buffer(nest_.output, true);
  const Expr offset = nest_.output_offset;
  if (vector_loops_.empty()) {
    out_.line("{}[{}] = narrow<{}>({});", to, scalar(offset), host_.element_type(nest_.output),
              variables_[nest_.result]);
    return;
  }
  const std::optional<Expr> stride = nest_.stride(offset, vector_loops_.back().counter);
  const std::string value = operand(nest_.result, true);
  if (stride == Expr(1)) {
    out_.line("store({} + ({}), {}, lanes);", to, scalar(offset), value);
  } else if (LaneAccess{stride}.is_shuffled()) {
    out_.line("store_every<{}>({} + ({}), {}, lanes);", scalar(*stride), to, scalar(offset), value);
  } else if (stride) {
    out_.line("store_strided({} + ({}), {}, {}, lanes);", to, scalar(offset), scalar(*stride),
              value);
  } else {
    out_.line("store_lanes({}, {}, lanes, [&](int lane) {{ return {}; }});", to, value,
              in_lane(offset));
  }
}

}  // namespace symtrace
