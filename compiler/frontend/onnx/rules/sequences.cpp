// Sequences and optionals. Both exist only while compiling, as the tensors that they hold.
#include "compiler/frontend/onnx/rules.h"

namespace symtrace::from_onnx {
namespace {

constexpr int64_t kLongestSequence = 4096;

/// `end` is one past the last position that may be named.
size_t position_in(Node& node, size_t input, size_t end) {
  const std::optional<int64_t> given = node.size(input).constant();
  if (!given) {
    throw Unsupported("a position that is known only at run time is not supported");
  }
  const int64_t position = *given < 0 ? *given + std::ssize(node.sequence()) : *given;
  if (position < 0 || position >= static_cast<int64_t>(end)) {
    throw InvalidTrace("position {} is not in a sequence of {}", *given, node.sequence().size());
  }
  return position;
}

Tensor joined_up(Node& node, int axis, bool stacks) {
  return invoke_each(node.builder(), stacks ? "stack" : "cat",
                     {{"tensors", node.sequence()}, {"dim", Expr(axis)}})[0];
}

std::optional<Tensor> stack_in(Node& node) {
  return node.wire(0).kind == Wire::Kind::Stacked ? std::optional(node.wire(0).tensor)
                                                  : std::nullopt;
}

Wires concatenate(Node& node) {
  const bool stacks = node.flag("new_axis");
  const std::optional<Tensor> stack = stack_in(node);
  const int axis =
      node.axis("axis", (stack ? stack->rank() - 1 : node.sequence().at(0).rank()) + stacks);
  if (!stack) {
    return joined_up(node, axis, stacks);
  }
  const Tensor moved = move_axis(*stack, 0, axis);
  return stacks
             ? moved
             : invoke("flatten", moved, {{"start_dim", Expr(axis)}, {"end_dim", Expr(axis + 1)}});
}

Wires insert_item(Node& node) {
  Wire result = node.wire(0);
  Tensors items =
      result.kind == Wire::Kind::Appended && !node.has(2) ? *result.items : node.sequence();
  if (std::ssize(items) >= kLongestSequence) {
    throw Unsupported("a sequence of over {} tensors is not supported", kLongestSequence);
  }
  items.insert(node.has(2) ? items.begin() + position_in(node, 2, items.size() + 1) : items.end(),
               node.tensor(1));
  result.items = std::make_shared<const Tensors>(items);
  return result;
}

Wires item_at(Node& node) {
  if (const std::optional<Tensor> stack = stack_in(node)) {
    return gathered(node, *stack, 0, reshape(node.tensor(1), {}));
  }
  const Tensors& items = node.sequence();
  if (node.size(1).is_static()) {
    return items[position_in(node, 1, items.size())];
  }
  const Shape first = items.at(0).shape();
  if (!std::ranges::all_of(items, [&](Tensor each) { return each.shape() == first; })) {
    throw Unsupported("the position is known only at run time, and the tensors' shapes differ");
  }
  return gathered(node, joined_up(node, 0, true), 0, reshape(node.tensor(1), {}));
}

Wires split_to_sequence(Node& node) {
  const Tensor x = node.tensor();
  const int axis = node.axis("axis", x.rank(), 0);
  const bool keeps_axis = node.flag("keepdims", true) || node.has(1);
  Shape lengths = node.has(1) ? node.sizes(1) : Shape{1};
  if (!node.has(1) || node.tensor(1).rank() == 0) {
    const Expr each = lengths[0];
    node.require(less(0, each));
    const int64_t count =
        node.builder().simplify(ceil_div(x.size(axis), each)).constant().value_or(-1);
    if (count < 1 || count > kLongestSequence) {
      throw Unsupported("the length of its sequence must be a constant from 1 to {}",
                        kLongestSequence);
    }
    lengths = joined(Shape(count - 1, each), {x.size(axis) - each * (count - 1)});
  }
  Tensors items =
      invoke_each(node.builder(), "split_with_sizes",
                  {{"self", x}, {"split_sizes", numbers(lengths)}, {"dim", Expr(axis)}});
  for (Tensor& item : items) {
    item = keeps_axis ? item : remove_axes(item, {axis});
  }
  return Wire::sequence(items);
}

}  // namespace

void add_sequences(Rules& table) {
  table.add("SequenceEmpty", [](Node& node) {
    node.ignore("dtype");  // its tensors will have theirs
    return Wire::sequence({});
  });
  table.add("SequenceConstruct", [](Node& node) { return Wire::sequence(node.tensors()); });
  table.add("SequenceLength", [](Node& node) {
    return fill(node.builder(), stack_in(node) ? stack_in(node)->size(0) : node.sequence().size(),
                DType::I64);
  });
  table.add("SequenceAt", item_at);
  table.add("SequenceInsert", insert_item);
  table.add("SequenceErase", [](Node& node) {
    Tensors items = node.sequence();
    node.require(Expr(!items.empty()));
    items.erase(node.has(1) ? items.begin() + position_in(node, 1, items.size()) : items.end() - 1);
    return Wire::sequence(items);
  });
  table.add("SplitToSequence", split_to_sequence);
  table.add("ConcatFromSequence", concatenate);
  table.add("Optional", [](Node& node) {
    node.ignore("type");  // an empty one needs none
    return node.has(0) ? node.wire(0) : Wire();
  });
  table.add("OptionalHasElement", [](Node& node) {
    return fill(node.builder(), node.has(0) && node.wire(0).kind != Wire::Kind::Absent, DType::B8);
  });
  table.add("OptionalGetElement", [](Node& node) { return node.wire(0); });
}

}  // namespace symtrace::from_onnx
