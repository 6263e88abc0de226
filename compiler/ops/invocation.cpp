#include "compiler/ops/invocation.h"

#include <algorithm>

#include "compiler/support/text.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

Expr from_front(Builder& builder, Expr axis, int64_t rank) {
  builder.require(both(less_equal(-rank, axis), less(axis, rank)));
  return builder.simplify(mod(axis, rank));
}

int wrap_axis(Builder& builder, Expr axis, int rank) {
  // As in PyTorch, a tensor of rank 0 answers to dimensions 0 and -1.
  const int64_t bound = std::max(rank, 1);
  if (!axis.constant()) {
    const Expr wrapped = from_front(builder, axis, bound);
    for (int each = 0; each < bound; ++each) {
      if (builder.proves(equal(wrapped, each))) {
        return each;
      }
    }
    throw RunTimeAxis(wrapped, static_cast<int>(bound));
  }
  if (*axis.constant() < -bound || *axis.constant() >= bound) {
    throw InvalidTrace("dimension {} is out of range for rank {}", *axis.constant(), rank);
  }
  return static_cast<int>((*axis.constant() + bound) % bound);
}

}  // namespace

Arguments Argument::leaves() const {
  const auto* list = as<Arguments>();
  if (list == nullptr) {
    return {*this};
  }
  Arguments all;
  for (const Argument& item : *list) {
    const Arguments inner = item.leaves();
    all.insert(all.end(), inner.begin(), inner.end());
  }
  return all;
}

std::string output_name(const std::string& path) {
  if (path.empty()) {
    return "output";
  }
  return std::isdigit(static_cast<unsigned char>(path[0])) != 0 ? "output." + path : path;
}

Port port_for(std::string name, const Argument& value) {
  using Kind = Port::Kind;
  if (const auto* tensor = value.as<Tensor>()) {
    return {.name = std::move(name), .kind = Kind::Tensor, .tensor = tensor->value};
  }
  if (const auto* complex = value.as<Complex>()) {
    return {.name = std::move(name),
            .kind = Kind::Tensor,
            .tensor = complex->pairs.value,
            .is_complex = true};
  }
  if (const auto* number = value.as<Number>()) {
    const Kind kind =
        number->is_bool ? Kind::Bool : (number->value.is_real() ? Kind::Float : Kind::Int);
    return {.name = std::move(name), .kind = kind, .scalar = number->value};
  }
  if (const auto* text = value.as<std::string>()) {
    return {.name = std::move(name), .kind = Kind::String, .text = *text};
  }
  if (!value.is_none()) {
    throw Unsupported("'{}' is neither a tensor, a number, a string nor None", one_line(name));
  }
  return {.name = std::move(name)};
}

void Invocation::add(std::string name, Argument argument) {
  entries_.push_back(
      {name.empty() ? std::to_string(count()) : std::move(name), std::move(argument)});
}

void Invocation::set_default(const std::string& name, Argument argument) {
  std::erase_if(entries_,
                [&](const Entry& each) { return each.name == name && each.argument.is_none(); });
  entries_.push_back({name, std::move(argument), true});
}

void Invocation::for_each(const std::function<void(const std::string& name, Argument&)>& visit) {
  for (Entry& entry : entries_) {
    visit(entry.name, entry.argument);
  }
}

void Invocation::insist_all_read() {
  // Where tensors live, and in what order, is the compiler's business.
  ignore("device layout pin_memory memory_format non_blocking generator");
  for (const Entry& entry : entries_) {
    if (!entry.read && !entry.argument.is_none()) {
      throw Unsupported("its argument '{}' is not supported", one_line(entry.name));
    }
  }
}

void Invocation::ignore(std::string_view names) {
  for (const std::string& name : split(names, ' ')) {
    has(name);
  }
}

const Argument& Invocation::operator[](std::string_view name) {
  static const Argument none;
  for (const std::string& spelling : split(name, '|')) {
    for (Entry& entry : entries_) {
      if (entry.name == spelling) {
        entry.read = true;
        return entry.argument;
      }
    }
  }
  return none;
}

void Invocation::refuse(std::string_view name) {
  const std::string_view first = name.substr(0, name.find('|'));
  if (has(name)) {
    throw Unsupported("its argument '{}' has a form that is not supported", first);
  }
  throw Unsupported("the form without '{}' is not supported", first);
}

std::optional<Tensor> Invocation::optional_tensor(std::string_view name) {
  return has(name) ? std::optional(tensor(name)) : std::nullopt;
}

Tensors Invocation::tensors(std::string_view name) {
  Tensors list;
  for (const Argument& item : get<Arguments>(name)) {
    if (item.as<Tensor>() == nullptr) {
      refuse(name);
    }
    list.push_back(*item.as<Tensor>());
  }
  return list;
}

Expr Invocation::scalar(std::string_view name, std::optional<Expr> fallback) {
  if (const auto* tensor = (*this)[name].as<Tensor>(); tensor != nullptr && tensor->count() == 1) {
    return item(*tensor);  // the overloads that take a tensor of one element for a number
  }
  return fallback && !has(name) ? *fallback : builder_.simplify(get<Number>(name).value);
}

Shape Invocation::scalars(std::string_view name) {
  Shape list;
  for (const Argument& item : (*this)[name].leaves()) {
    if (item.as<Number>() == nullptr) {
      refuse(name);
    }
    list.push_back(builder_.simplify(item.as<Number>()->value));
  }
  return list;
}

Shape Invocation::per_axis(std::string_view name, int count, const Shape& fallback) {
  Shape list = has(name) ? scalars(name) : Shape();
  list = list.empty() ? fallback : list;
  list = list.size() == 1 ? Shape(count, list[0]) : list;
  if (static_cast<int>(list.size()) != count) {
    refuse(name);
  }
  return list;
}

int64_t Invocation::integer(std::string_view name, std::optional<int64_t> fallback) {
  const auto value = fallback && !has(name) ? fallback : scalar(name).constant();
  if (!value) {
    throw Unsupported("its argument '{}' must be a constant integer", name);
  }
  return *value;
}

std::string Invocation::text(std::string_view name, const std::string& fallback) {
  return has(name) ? get<std::string>(name) : fallback;
}

int Invocation::axis(std::string_view name, int rank, std::optional<int64_t> fallback) {
  return wrap_axis(builder_, fallback && !has(name) ? Expr(*fallback) : scalar(name), rank);
}

Shape Invocation::symbolic_axes(std::string_view name, int rank) {
  Shape axes = scalars(name);
  for (Expr& axis : axes) {
    axis = from_front(builder_, axis, std::max(rank, 1));
  }
  return axes;
}

Axes Invocation::repeatable_axes(std::string_view name, int rank) {
  Axes axes;
  for (const Expr axis : scalars(name)) {
    axes.push_back(wrap_axis(builder_, axis, rank));
  }
  return axes;
}

Axes Invocation::axes(std::string_view name, int rank) {
  Axes axes;
  for (const int wrapped : repeatable_axes(name, rank)) {
    if (contains(axes, wrapped)) {
      throw InvalidTrace("dimension {} is given twice", wrapped);
    }
    if (rank > 0) {
      axes.push_back(wrapped);
    }
  }
  return axes;
}

}  // namespace symtrace
