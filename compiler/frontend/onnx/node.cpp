#include "compiler/frontend/onnx/node.h"

#include <onnx.pb.h>

namespace symtrace::from_onnx {
namespace {

using AttributeKind = onnx::AttributeProto;

Expr whole_number(Expr scalar) {
  if (scalar.is_real()) {
    throw InvalidTrace("it needs an integer, not a float");
  }
  return scalar;
}

}  // namespace

Wire Wire::sequence(const Tensors& items) {
  Wire wire(Kind::Sequence);
  wire.items = std::make_shared<const Tensors>(items);
  return wire;
}

Tensor Wire::plain() const {
  if (kind == Kind::Absent) {
    throw InvalidTrace("a tensor that it needs is left out");
  }
  if (kind != Kind::Tensor) {
    throw Unsupported("a sequence is not supported here");
  }
  if (type.narrow_bits != 0) {
    throw Unsupported("only quantisation takes {}int{}", type.is_signed ? "" : "u",
                      type.narrow_bits);
  }
  return tensor;
}

Node::Node(Surroundings& surroundings, int64_t version, Wires inputs, Attributes attributes,
           std::vector<bool> used)
    : surroundings_(surroundings),
      version_(version),
      inputs_(std::move(inputs)),
      attributes_(std::move(attributes)),
      used_(std::move(used)),
      read_inputs_(inputs_.size()),
      read_attributes_(attributes_.size()) {}

bool Node::has(size_t input) const {
  return input < count() && inputs_[input].kind != Wire::Kind::Absent;
}

const Wire& Node::wire(size_t input) {
  if (!has(input)) {
    throw InvalidTrace("its input {} is left out", input);
  }
  read_inputs_[input] = true;
  return inputs_[input];
}

Tensors Node::tensors(size_t first) {
  Tensors all;
  for (size_t input = first; input < count(); ++input) {
    all.push_back(tensor(input));
  }
  return all;
}

const Tensors& Node::sequence(size_t input) {
  if (wire(input).kind == Wire::Kind::Tensor) {
    throw InvalidTrace("its input {} is no sequence", input);
  }
  if (wire(input).kind != Wire::Kind::Sequence) {
    throw Unsupported("a sequence whose length is known only at run time is not supported here");
  }
  return *wire(input).items;
}

Shape Node::sizes(size_t input) {
  if (!is_integer(tensor(input).dtype())) {
    throw InvalidTrace("its input {} is {}, not of integers", input,
                       to_string(tensor(input).type()));
  }
  return scalars(input);
}

Expr Node::scalar(size_t input) {
  return elements().scalars(reshape(tensor(input), {})).at(0);
}

Expr Node::size(size_t input) {
  return whole_number(scalar(input));
}

bool Node::has(std::string_view name) const {
  return std::ranges::any_of(attributes_, [&](const auto& each) { return each.first == name; });
}

const onnx::AttributeProto* Node::find(std::string_view name, bool is_required) {
  for (size_t index = 0; index < attributes_.size(); ++index) {
    if (attributes_[index].first == name) {
      read_attributes_[index] = true;
      return attributes_[index].second;
    }
  }
  if (is_required) {
    throw InvalidTrace("it lacks the attribute '{}'", name);
  }
  return nullptr;
}

const onnx::AttributeProto* Node::find(std::string_view name, bool is_required, int type) {
  const onnx::AttributeProto* found = find(name, is_required);
  if (found != nullptr && found->type() != type) {
    throw InvalidTrace("its attribute '{}' is of the wrong kind", name);
  }
  return found;
}

void Node::ignore(std::string_view names) {
  for (const std::string& name : split(names, ' ')) {
    find(name, false);
  }
}

int64_t Node::integer(std::string_view name, std::optional<int64_t> fallback) {
  const auto* found = find(name, !fallback, AttributeKind::INT);
  return found != nullptr ? found->i() : *fallback;
}

int64_t Node::positive(std::string_view name, std::optional<int64_t> fallback) {
  const int64_t value = integer(name, fallback);
  if (value < 1 || value > INT32_MAX) {
    throw InvalidTrace("its attribute '{}' is {}", name, value);
  }
  return value;
}

double Node::real(std::string_view name, double fallback) {
  const auto* found = find(name, false, AttributeKind::FLOAT);
  return found != nullptr ? found->f() : static_cast<float>(fallback);
}

std::string Node::text(std::string_view name, const std::string& fallback) {
  const auto* found = find(name, false, AttributeKind::STRING);
  return found != nullptr ? found->s() : fallback;
}

int Node::choice(std::string_view name, std::string_view options) {
  const std::vector<std::string> all = split(options, ' ');
  const std::string given = text(name);
  const auto found = given.empty() ? all.begin() : std::ranges::find(all, given);
  if (found == all.end()) {
    throw Unsupported("its attribute {}='{}' is not supported", name, one_line(given));
  }
  return static_cast<int>(found - all.begin());
}

Shape Node::integers(std::string_view name) {
  const auto* found = find(name, false, AttributeKind::INTS);
  return found != nullptr ? Shape(found->ints().begin(), found->ints().end()) : Shape();
}

std::vector<double> Node::reals(std::string_view name) {
  const auto* found = find(name, false, AttributeKind::FLOATS);
  return found != nullptr ? std::vector<double>(found->floats().begin(), found->floats().end())
                          : std::vector<double>();
}

std::vector<std::string> Node::texts(std::string_view name) {
  const auto* found = find(name, false, AttributeKind::STRINGS);
  return found != nullptr ? std::vector(found->strings().begin(), found->strings().end())
                          : std::vector<std::string>();
}

Shape Node::integers(std::string_view name, int count, std::optional<int64_t> fallback) {
  Shape given = integers(name);
  given = given.empty() && fallback ? Shape(count, *fallback) : given;
  if (std::ssize(given) != count) {
    throw InvalidTrace("its attribute '{}' has {}, not {}", name, counted(given.size(), "number"),
                       count);
  }
  return given;
}

Shape Node::listed(std::string_view name, size_t input) {
  return has(input) ? sizes(input) : integers(name);
}

int Node::axis(std::string_view name, int rank, std::optional<int64_t> fallback) {
  return axes_from({integer(name, fallback)}, rank)[0];
}

DType Node::dtype(std::string_view name, DType fallback) {
  const int64_t code = integer(name, 0);
  const ElementType type = code == 0 ? ElementType{fallback} : element_type(code);
  return Wire(fill(builder(), 0, type.dtype), type).plain().dtype();
}

void Node::insist_all_read() const {
  for (size_t index = 0; index < attributes_.size(); ++index) {
    // ONNX reserves these names for tools.
    if (!read_attributes_[index] && !attributes_[index].first.starts_with("__")) {
      throw Unsupported("its attribute '{}' is not supported", one_line(attributes_[index].first));
    }
  }
  for (size_t input = 0; input < count(); ++input) {
    if (has(input) && !read_inputs_[input]) {
      throw Unsupported("its input {} is not supported", input);
    }
  }
}

Axes axes_from(const Shape& axes, int rank) {
  Axes wrapped;
  for (const Expr each : axes) {
    if (!each.constant()) {
      throw Unsupported("an axis that is known only at run time is not supported");
    }
    const int64_t axis = *each.constant() + (*each.constant() < 0 ? rank : 0);
    if (axis < 0 || axis >= rank) {
      throw InvalidTrace("axis {} is out of range for rank {}", *each.constant(), rank);
    }
    if (contains(wrapped, static_cast<int>(axis))) {
      throw InvalidTrace("axis {} is given twice", axis);
    }
    wrapped.push_back(static_cast<int>(axis));
  }
  return wrapped;
}

Tensor ranked(Tensor x, int least, std::optional<int> most) {
  if (x.rank() < least || x.rank() > most.value_or(least)) {
    throw InvalidTrace("it cannot take {}, with {}", to_string(x.type()),
                       counted(x.rank(), "dimension"));
  }
  return x;
}

}  // namespace symtrace::from_onnx
