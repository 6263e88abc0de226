#include "compiler/backends/cpu/vector_writer.h"

#include <algorithm>

#include "compiler/support/text.h"

namespace symtrace {
namespace {

using Kind = LoopNode::Kind;

/// The lane count of the widest target.
constexpr int64_t kMostLanes = 16;

}  // namespace

std::string VectorWriter::in_lane(Expr expr) {
  return scalar(expr, [&](Expr part) -> std::optional<std::string> {
    if (const std::optional<size_t> node = node_of(part); node && is_vector(*node)) {
      return variables_[*node] + "[lane]";
    }
    return part == vector_counters_.back() ? std::optional("(" + scalar(part) + " + lane)")
                                           : std::nullopt;
  });
}

bool VectorWriter::is_vector(size_t node) const {
  return std::any_of(vector_counters_.begin(), vector_counters_.end(),
                     [&](Expr counter) { return nest_.nodes[node].varies_with(counter); });
}

std::string VectorWriter::operand(size_t node, bool as_vector) const {
  return as_vector && !is_vector(node) ? "splat(" + variables_[node] + ")" : variables_[node];
}

void VectorWriter::open_vector_loop(const Loop& loop, const std::string& begin,
                                    const std::string& end) {
  out_.open("for_{}vectors({}, {}, [&](int64_t {}, auto lanes)",
            known_divisor(loop.extent) % kMostLanes == 0 ? "whole_" : "", begin, end,
            scalar(loop.counter));
  vector_counters_.push_back(loop.counter);
  enter(loop.counter);
}

void VectorWriter::close_vector_loop() {
  vector_counters_.pop_back();
  leave();
  out_.close("});");
}

std::string VectorWriter::value_of(size_t index) {
  const LoopNode& node = nest_.nodes[index];
  if (node.kind == Kind::Reduce) {
    return reduce(index);
  }
  if (node.kind == Kind::Product) {
    return fmt::format("load(product + ({} - begin), lanes)", scalar(nest_.loops[1].counter));
  }
  if (!is_vector(index) || node.kind == Kind::Convert) {
    return NodeWriter::value_of(index);
  }
  if (node.kind == Kind::Scalar) {
    return fmt::format("from_lanes(AllLanes(), [&](int lane) {{ return {}; }})",
                       converted(node, in_lane(node.expr)));
  }
  if (node.kind == Kind::Map) {
    return fmt::format("fn::{}({})", rt::info(node.function).name,
                       join(node.operands, ", ", [&](size_t each) { return operand(each, true); }));
  }
  const std::string from = buffer(node.buffer, false);
  return nest_.stride(node.expr, vector_counters_.back()) == Expr(1)
             ? fmt::format("load({} + ({}), lanes)", from, scalar(node.expr))
             : fmt::format("from_lanes(lanes, [&](int lane) {{ return widen({}[{}]); }})", from,
                           in_lane(node.expr));
}

std::string VectorWriter::reduce(size_t index) {
  constexpr double kShortestVector = 4;
  const LoopNode& node = nest_.nodes[index];
  const bool by_lane = is_vector(index);
  const bool across =
      !by_lane && host_.trace().estimate(node.loops.back().extent) >= kShortestVector;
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

void VectorWriter::store() {
  const std::string to = buffer(nest_.output, true);
  const Expr offset = nest_.output_offset;
  if (vector_counters_.empty()) {
    out_.line("{}[{}] = narrow<{}>({});", to, scalar(offset), host_.element_type(nest_.output),
              variables_[nest_.result]);
  } else if (nest_.stride(offset, vector_counters_.back()) == Expr(1)) {
    out_.line("store({} + ({}), {}, lanes);", to, scalar(offset), operand(nest_.result, true));
  } else {
    out_.line("store_lanes({}, {}, lanes, [&](int lane) {{ return {}; }});", to,
              operand(nest_.result, true), in_lane(offset));
  }
}

}  // namespace symtrace
