#include "compiler/frontend/input_layouts.h"

#include <algorithm>

#include "compiler/support/text.h"
#include "compiler/trace/layout.h"

namespace symtrace {
namespace {

/// The operand that the result shares memory with in eager, at some strides or at all.
std::optional<Value> viewed_by(const Operation* operation) {
  if (operation != nullptr && operation->is<prim::DoubtfulCopy>()) {
    return operation->operands[1];
  }
  return operation != nullptr && operation->is_view() ? std::optional(operation->operands[0])
                                                      : std::nullopt;
}

/// An export spells a target "aten.reshape.default", and TorchScript "aten::reshape".
bool comes_from(const Operation& operation, const std::set<std::string>& operators) {
  std::string target = operation.origin->target;
  std::replace(target.begin(), target.end(), ':', '.');
  const std::vector<std::string> parts = split(target, '.');
  return std::any_of(parts.begin(), parts.end(),
                     [&](const std::string& part) { return operators.contains(part); });
}

class Aliases {
 public:
  explicit Aliases(const Trace& trace) : trace_(trace) {
    for_each_operation(trace.computation, [&](const Operation& operation) {
      if (viewed_by(&operation)) {
        uses_[base_of(operation.results[0])].push_back({operation.results[0], Use::Kind::Taken});
        return;
      }
      for (size_t index = 0; index < operation.operands.size(); ++index) {
        const bool writes = index == 0 && operation.is<prim::Write>();
        note(operation.operands[index], writes ? Use::Kind::Written : Use::Kind::Read);
      }
    });
    for (const Value value : trace.returned()) {
      note(value, Use::Kind::Read);
    }
    for (const Port& input : trace.inputs) {
      if (input.kind == Port::Kind::Tensor) {
        note(input.tensor, Use::Kind::Read);  // by the caller
      }
    }
  }

  /// Whether `view` or what it was taken from is written, and the other one is read afterwards.
  bool would_differ_as_a_copy(Value view) const {
    bool is_taken = false;
    std::set<bool> written_sides;
    for (const Use& use : uses_.at(base_of(view))) {
      is_taken = is_taken || use.value == view;
      if (is_taken && use.kind == Use::Kind::Written) {
        written_sides.insert(goes_through(use.value, view));
      } else if (use.kind == Use::Kind::Read && !written_sides.empty() &&
                 written_sides.contains(!goes_through(use.value, view))) {
        return true;
      }
    }
    return false;
  }

 private:
  struct Use {
    Value value;
    enum class Kind : uint8_t { Taken, Read, Written } kind;
  };

  void note(Value value, Use::Kind kind) { uses_[base_of(value)].push_back({value, kind}); }

  Value base_of(Value value) const {
    while (const std::optional<Value> next = viewed_by(trace_.producer(value))) {
      value = *next;
    }
    return value;
  }

  bool goes_through(Value value, Value view) const {
    std::optional<Value> at = value;
    while (at && at != view) {
      at = viewed_by(trace_.producer(*at));
    }
    return at.has_value();
  }

  const Trace& trace_;
  /// By base, in order.
  std::map<Value, std::vector<Use>> uses_;
};

/// A reshape that merges no axes is a view at any strides.
bool may_copy(const Trace& trace, const Operation& operation) {
  if (!operation.is<prim::Reshape, prim::DoubtfulCopy>() ||
      !comes_from(operation, {"reshape", "reshape_as", "flatten", "ravel", "contiguous"})) {
    return false;
  }
  if (operation.is<prim::DoubtfulCopy>()) {
    return true;
  }
  const std::vector<AxisGroup> groups = reshape_groups(trace.type(operation.operands[0]).shape,
                                                       trace.type(operation.results[0]).shape);
  return std::any_of(groups.begin(), groups.end(),
                     [](const AxisGroup& group) { return group.from.size() > 1; });
}

/// Most results are laid out like their operands, but a product's is always dense.
void blame_sources(const Trace& trace, Value value, const Operation& reader,
                   std::map<Value, const Operation*>& readers) {
  for (std::vector<Value> pending = {value}; !pending.empty();) {
    const Value next = pending.back();
    pending.pop_back();
    const Operation* producer = trace.producer(next);
    if (readers.emplace(next, &reader).second && producer != nullptr &&
        !producer->is<prim::MatMul>()) {
      pending = joined(std::move(pending), producer->reads());
    }
  }
}

}  // namespace

void insist_on_layouts(Trace& trace, const std::function<Shape(size_t input)>& strides_of) {
  const Aliases aliases(trace);
  std::map<Value, const Operation*> readers;
  for_each_operation(trace.computation, [&](const Operation& operation) {
    if (operation.is<prim::GatherView>() && comes_from(operation, {"as_strided", "as_strided_"})) {
      blame_sources(trace, operation.operands[0], operation, readers);
    } else if (may_copy(trace, operation) && aliases.would_differ_as_a_copy(operation.results[0])) {
      blame_sources(trace, operation.operands.back(), operation, readers);
    }
  });
  for (size_t input = 0; input < trace.inputs.size(); ++input) {
    const Port& port = trace.inputs[input];
    if (port.kind != Port::Kind::Tensor || port.is_complex || !readers.contains(port.tensor)) {
      continue;
    }
    const TensorType& type = trace.type(port.tensor);
    const Shape strides = strides_of(input);
    for (const int axis : significant_axes(type.shape)) {
      const Expr is_moot = either(equal(type.shape[axis], 1), equal(type.count(), 0));
      const Expr holds =
          either(is_moot, equal(stride_of(trace, port.tensor, axis), strides.at(axis)));
      if (holds != 1) {
        trace.preferences.push_back(
            {holds, "program",
             fmt::format("the effect of {} depends on the strides, so '{}' must be laid out as at "
                         "the export",
                         readers.at(port.tensor)->origin->describe(), one_line(port.name))});
      }
    }
  }
}

}  // namespace symtrace
