#include "compiler/backends/node_writer.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "compiler/loops/coordinates.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

using Kind = LoopNode::Kind;

/// A constant that is written where it is used.
std::optional<std::string> literal(const LoopNode& node) {
  const double value = node.expr.number().value_or(NAN);
  // Other reals need the conversion that rounds them, or have no literal.
  if (node.kind != Kind::Scalar || node.symbol || !(std::abs(value) < FLT_MAX)) {
    return std::nullopt;
  }
  if (node.expr.is_real() && (node.dtype == DType::F32 || node.dtype == DType::F64)) {
    return node.dtype == DType::F64 ? real_literal(value)
                                    : fmt::format("float({})", real_literal(value));
  }
  return !node.expr.is_real() && is_integer(node.dtype)
             ? std::optional(
                   fmt::format("{}({})", HostCode::storage(node.dtype), to_cpp(node.expr, {})))
             : std::nullopt;
}

}  // namespace

NodeWriter::NodeWriter(HostCode& host, const LoopNest& nest, bool with_names)
    : host_(host),
      nest_(nest),
      variables_(nest.nodes.size()),
      skipped_(nest.nodes.size()),
      with_names_(with_names) {
  buffer(nest.output, true);
  for (size_t index = 0; index < nest.nodes.size(); ++index) {
    variables_[index] = literal(nest.nodes[index]).value_or("");
  }
}

std::string NodeWriter::parameter(const std::string& type, const std::string& wanted,
                                  const std::string& value) {
  for (const Parameter& existing : parameters_) {
    if (existing.value == value) {
      return existing.name;
    }
  }
  parameters_.push_back({type, pool_.take(with_names_ ? wanted : "parameter"), value});
  return parameters_.back().name;
}

std::string NodeWriter::buffer(Value value, bool is_output) {
  const std::string name = host_.buffer(value);
  return parameter((is_output ? "" : "const ") + host_.element_type(value) + "*", name, name);
}

std::string NodeWriter::variable_for(size_t index, std::string_view suffix) {
  return pool_.take(fmt::format(
      "{}{}", with_names_ ? "v_" + host_.names()[nest_.nodes[index].source] : "node", suffix));
}

std::optional<size_t> NodeWriter::node_of(Expr symbol) const {
  for (size_t index = 0; symbol.is_symbol() && index < nest_.nodes.size(); ++index) {
    if (nest_.nodes[index].symbol == symbol) {
      return index;
    }
  }
  return std::nullopt;
}

std::optional<std::string> NodeWriter::name_of(Expr expr) {
  if (expr.is_symbol() && IndexSpace::is_local(expr)) {
    const std::optional<size_t> node = node_of(expr);
    return node ? variables_[*node] : expr.name().substr(1);
  }
  if (expr.is_static() || expr.kind() == ExprKind::Sum ||
      std::any_of(expr.symbols().begin(), expr.symbols().end(), IndexSpace::is_local)) {
    return std::nullopt;
  }
  const std::string value = host_.scalar(expr);
  return parameter(expr.is_real() ? "double" : "int64_t",
                   identifier(value) == value ? value : "n_derived", value);
}

std::string NodeWriter::scalar(Expr expr, const Namer& special) {
  const auto namer = [&](Expr part) {
    const std::optional<std::string> name = special ? special(part) : std::nullopt;
    return name ? name : name_of(part);
  };
  return to_cpp(expr, {namer, {}});
}

bool NodeWriter::is_bound(Expr counter) const {
  return std::find(bound_.begin(), bound_.end(), counter) != bound_.end();
}

void NodeWriter::enter_outer(const std::vector<Loop>& loops) {
  for (const Loop& loop : loops) {
    bound_.push_back(loop.counter);
  }
  write_ready(std::nullopt);
}

void NodeWriter::enter(Expr counter) {
  bound_.push_back(counter);
  write_ready(counter);
}

void NodeWriter::open_loop(const Loop& loop, std::string_view type) {
  out_.open("for ({0} {1} = 0; {1} < {2}; ++{1})", type, scalar(loop.counter), scalar(loop.extent));
  enter(loop.counter);
}

void NodeWriter::close_loop() {
  leave();
  out_.close();
}

void NodeWriter::write_ready(std::optional<Expr> counter) {
  for (size_t index = 0; index < nest_.nodes.size(); ++index) {
    const LoopNode& node = nest_.nodes[index];
    if (!variables_[index].empty() || skipped_[index] || (counter && !node.varies_with(*counter)) ||
        !std::all_of(node.counters.begin(), node.counters.end(),
                     [&](Expr each) { return is_bound(each); })) {
      continue;
    }
    variables_[index] = variable_for(index);
    const std::string value = value_of(index);
    out_.line("const auto {} = {};", variables_[index], value);
  }
}

std::string NodeWriter::converted(const LoopNode& node, const std::string& expr) {
  const std::string value = fmt::format("{}({})", node.expr.is_real() ? "double" : "int64_t", expr);
  return node.dtype == (node.expr.is_real() ? DType::F64 : DType::I64)
             ? value
             : fmt::format("fn::convert<{}>({})", HostCode::storage(node.dtype), value);
}

std::string NodeWriter::value_of(size_t index) {
  const LoopNode& node = nest_.nodes[index];
  const std::string operands =
      join(node.operands, ", ", [&](size_t each) { return variables_[each]; });
  switch (node.kind) {
    case Kind::Load: {
      const std::string from = buffer(node.buffer, false);
      return fmt::format("widen({}[{}])", from, scalar(node.expr));
    }
    case Kind::Scalar:
      return converted(node, scalar(node.expr));
    case Kind::Map:
      return fmt::format("fn::{}({})", rt::info(node.function).name, operands);
    case Kind::Convert:
      return fmt::format("fn::convert<{}>({})", HostCode::storage(node.dtype), operands);
    default:
      throw InternalError("a loop node that has no plain form");
  }
}

void write_arguments(CodeWriter& out, const std::string& name, const std::vector<Parameter>& fields,
                     std::string_view head) {
  out.open("struct {}_arguments", name);
  out.lines(head);
  for (const Parameter& field : fields) {
    out.line("{} {};", field.type, field.name);
  }
  out.close("};");
}

}  // namespace symtrace
