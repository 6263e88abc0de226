#include "compiler/frontend/onnx/elements.h"

#include "compiler/frontend/onnx/constants.h"
#include "compiler/frontend/onnx/element_arithmetic.h"
#include "compiler/support/text.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace::from_onnx {
namespace {

using Place = std::vector<int64_t>;

/// Its sizes, if they are constants and its elements few.
std::optional<Place> small_sizes(Tensor x) {
  Place sizes;
  int64_t count = 1;
  for (const Expr size : x.shape()) {
    sizes.push_back(size.constant().value_or(Elements::kMost + 1));
    if (sizes.back() > Elements::kMost || (count *= sizes.back()) > Elements::kMost) {
      return std::nullopt;
    }
  }
  return sizes;
}

int64_t index_of(Tensor x, const Place& place) {
  int64_t index = 0;
  for (int axis = 0; axis < x.rank(); ++axis) {
    index = index * *x.size(axis).constant() + place[axis];
  }
  return index;
}

Place place_of(Tensor x, int64_t index) {
  Place place = *small_sizes(x);
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    index /= std::exchange(place[axis], index % place[axis]);
  }
  return place;
}

std::optional<Function> function_of(Combiner how) {
  static const std::map<Combiner, Function> kFunctions = {{Combiner::Sum, Function::Add},
                                                          {Combiner::Product, Function::Multiply},
                                                          {Combiner::Max, Function::Maximum},
                                                          {Combiner::Min, Function::Minimum}};
  return kFunctions.contains(how) ? std::optional(kFunctions.at(how)) : std::nullopt;
}

/// Its symbol ends like the tensor's name, since summaries and refusals show it.
Expr read_when_running(Tensor x, int64_t index) {
  constexpr size_t kLongest = 32;
  const std::string& name = x.builder->trace()[x.value].name;
  const std::string stem = identifier(name.substr(name.size() - std::min(name.size(), kLongest)));
  return item(pick(reshape(x, {x.count()}), 0, index), stem + "_item");
}

}  // namespace

Expr is_true(Expr element) {
  return element.is_condition() ? element : truth(element);
}

std::optional<Shape> Elements::known(Tensor x) {
  if (!small_sizes(x)) {
    return std::nullopt;
  }
  Shape all;
  for (int64_t index = 0; index < *x.count().constant(); ++index) {
    const Found found = at(x, index, {});
    if (!found || found->proviso != 1 || (is_float(x.dtype()) && !found->value.is_real())) {
      return std::nullopt;
    }
    all.push_back(builder_.simplify(found->value));
  }
  return all;
}

Shape Elements::scalars(Tensor x) {
  if (!small_sizes(x)) {
    throw Unsupported("it needs a list of at most {} numbers, whose length is a constant, not {}",
                      kMost, to_string(x.type()));
  }
  Shape all;
  for (int64_t index = 0; index < *x.count().constant(); ++index) {
    const Found found = at(x, index, {.reads_data = true});
    if (!found || !std::has_single_bit(static_cast<uint64_t>(found->divisor))) {
      all.push_back(read_when_running(x, index));
      continue;
    }
    builder_.require(found->proviso, "the model holds a size in a type with no room for more");
    const Expr value = found->divisor == 1 ? found->value : true_div(found->value, found->divisor);
    all.push_back(builder_.simplify(value));
  }
  return all;
}

Elements::Found Elements::at(Tensor x, int64_t index, Request request) {
  constexpr int kDeepest = 200;
  const bool may_read = request.reads_data && !is_float(x.dtype());
  request.reads_data = may_read;
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    const auto earlier = scope->find({x.value, index});
    if (earlier != scope->end() && (earlier->second || !may_read)) {
      return earlier->second;
    }
  }
  if (!small_sizes(x)) {
    return std::nullopt;
  }
  Found found;
  try {
    found = x.producer() != nullptr && ++request.depth < kDeepest ? derive(x, index, request)
                                                                  : std::nullopt;
    if (found) {
      found->value = builder_.simplify(found->value);
      found->proviso = builder_.simplify(found->proviso);
    }
  } catch (const ArithmeticError&) {  // the tensor wraps round
    found.reset();
  }
  if (found && found->proviso == 0) {
    found.reset();
  }
  if (!found && may_read) {
    found = Element{read_when_running(x, index)};
  }
  return scopes_.back()[{x.value, index}] = found;
}

Elements::Found Elements::derive(Tensor x, int64_t index, Request request) {
  const Operation& producer = *x.producer();
  if (const auto* filled = producer.as<prim::Fill>()) {
    return x.dtype() == DType::B8 ? Element{filled->value}
                                  : converted({filled->value}, DType::I64, x.dtype());
  }
  if (const auto* weight = producer.as<prim::Weight>()) {
    return Element{element_at(builder_.trace().metadata->weights.at(weight->key), index)};
  }
  if (producer.is<prim::Iota>()) {
    return Element{index};
  }
  if (producer.is<prim::Reshape, prim::Copy>()) {
    return at(x.operand(), index, request);
  }
  if (producer.is<prim::Convert>()) {
    const Found from = at(x.operand(), index, request);
    return from ? converted(*from, x.operand().dtype(), x.dtype()) : std::nullopt;
  }
  if (const auto* map = producer.as<prim::Map>()) {
    std::vector<Element> operands;
    for (size_t each = 0; each < producer.operands.size(); ++each) {
      const Found operand = at(x.operand(each), index, request);
      if (!operand) {
        return std::nullopt;
      }
      operands.push_back(*operand);
    }
    return mapped(builder_.facts(), map->function, operands,
                  x.operand(operands.size() - 1).dtype());
  }
  if (producer.operands.empty() || !small_sizes(x.operand())) {
    return std::nullopt;
  }
  if (const auto* reduction = producer.as<prim::Reduce>()) {
    return combined(x, reduction->how, reduction->axes, index, request);
  }
  if (const auto* scan = producer.as<prim::Scan>()) {
    return combined(x, scan->how, {scan->axis}, index, request);
  }
  return moved(x, place_of(x, index), request);
}

Elements::Found Elements::moved(Tensor x, Place place, Request request) {
  Tensor source = x.operand();
  if (const auto* permutation = x.from<prim::Permute>()) {
    place = permuted(place, inverse(permutation->order));
  } else if (x.from<prim::Broadcast>() != nullptr) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      place[axis] = source.size(axis) == 1 ? 0 : place[axis];
    }
  } else if (const auto* part = x.from<prim::Slice>()) {
    const auto position =
        builder_.simplify(part->start + part->step * place[part->axis]).constant();
    if (!position) {
      return std::nullopt;
    }
    place[part->axis] = *position;
  } else if (const auto* joint = x.from<prim::Concat>()) {
    for (size_t next = 1; place[joint->axis] >= *source.size(joint->axis).constant(); ++next) {
      place[joint->axis] -= *source.size(joint->axis).constant();
      if (source = x.operand(next); !small_sizes(source)) {
        return std::nullopt;
      }
    }
  } else {
    const auto* gather = x.from<prim::Gather>();
    return gather != nullptr ? gathered(x, gather->axis, place, request) : std::nullopt;
  }
  return at(source, index_of(source, place), request);
}

Elements::Found Elements::gathered(Tensor x, int axis, const Place& place, Request request) {
  const Tensor source = x.operand();
  const int end = axis + x.operand(1).rank();
  Place from = sublist(place, 0, axis);
  for (size_t each = 1; each < x.producer()->operands.size(); ++each) {
    const Tensor indices = x.operand(each);
    const Found index =
        small_sizes(indices)
            ? at(indices, index_of(indices, sublist(place, axis, end)), {.depth = request.depth})
            : std::nullopt;
    const int64_t extent = *source.size(static_cast<int>(from.size())).constant();
    const int64_t position =
        index && index->proviso == 1 ? index->value.constant().value_or(extent) : extent;
    if (position < -extent || position >= extent) {
      return std::nullopt;
    }
    from.push_back(position < 0 ? position + extent : position);
  }
  return at(source, index_of(source, joined(from, sublist(place, end))), request);
}

/// Of a reduction or a scan.
Elements::Found Elements::combined(Tensor x, Combiner how, const Axes& axes, int64_t index,
                                   Request request) {
  const Tensor source = x.operand();
  const Place own = place_of(x, index);
  if (!function_of(how) || !is_integer(x.dtype())) {
    return std::nullopt;
  }
  Found total;
  for (int64_t each = 0; each < *source.count().constant(); ++each) {
    Place place = place_of(source, each);
    for (const int axis : axes) {
      place[axis] = x.from<prim::Scan>() == nullptr ? 0 : std::max(place[axis], own[axis]);
    }
    if (place == own) {
      const Found next = at(source, each, {.depth = request.depth});
      total = total && next
                  ? mapped(builder_.facts(), *function_of(how), {*total, *next}, x.dtype())
                  : next;
      if (!total) {
        break;
      }
    }
  }
  return total;
}

}  // namespace symtrace::from_onnx
