#include "compiler/passes/join_shared_weights.h"

#include "compiler/support/text.h"
#include "compiler/trace/rewriter.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

/// Where a weight lies in its storage, in bytes.
struct Extent {
  explicit Extent(const WeightData& weight)
      : first(static_cast<const char*>(weight.data) - static_cast<const char*>(weight.storage)) {
    int64_t elements = 1;
    for (int axis = 0; axis < weight.type.rank(); ++axis) {
      elements += (*weight.type.shape[axis].constant() - 1) * weight.strides[axis];
    }
    is_filled = weight.type.count() == elements;
    end = first + (weight.type.count() == 0 ? 0 : elements * rt::size_of(weight.type.dtype));
  }

  int64_t first;
  int64_t end = 0;
  bool is_filled = false;
};

bool overlap(const WeightData& a, const WeightData& b) {
  return a.storage == b.storage &&
         std::max(Extent(a).first, Extent(b).first) < std::min(Extent(a).end, Extent(b).end);
}

bool covers(const WeightData& whole, const WeightData& part) {
  return whole.type.dtype == part.type.dtype && Extent(whole).is_filled &&
         Extent(whole).first <= Extent(part).first && Extent(part).end <= Extent(whole).end;
}

Axes order_in_memory(const WeightData& weight) {
  Axes order = axis_range(0, weight.type.rank());
  std::stable_sort(order.begin(), order.end(),
                   [&](int a, int b) { return weight.strides[a] > weight.strides[b]; });
  return order;
}

Tensor view_of(Tensor whole, const WeightData& all, const WeightData& part) {
  Builder& builder = *whole.builder;
  const Tensor memory = reshape(permute(whole, order_in_memory(all)), {whole.count()});
  const int64_t start = (Extent(part).first - Extent(all).first) / rt::size_of(part.type.dtype);
  if (Extent(part).is_filled) {
    const Axes order = order_in_memory(part);
    return permute(
        reshape(slice(memory, 0, start, part.type.count()), permuted(part.type.shape, order)),
        inverse(order));
  }
  Tensor position = fill(builder, start, DType::I64);
  for (int axis = 0; axis < part.type.rank(); ++axis) {
    position = position + iota_along(builder, part.type.shape[axis], axis, part.type.rank()) *
                              Expr(part.strides[axis]);
  }
  return builder.emit(prim::GatherView{0}, {memory, position});
}

class Joiner : public Rewriter {
 public:
  Joiner(const Trace& trace, std::map<std::string, std::string> owners)
      : Rewriter(trace), owners_(std::move(owners)) {}

 private:
  Tensors rewrite(const Operation& operation, const Tensors& operands) override {
    const auto* weight = operation.as<prim::Weight>();
    if (weight == nullptr || !owners_.contains(weight->key)) {
      return keep(operation, operands);
    }
    const std::string& key = owners_.at(weight->key);
    const WeightData& all = source().metadata->weights.at(key);
    if (!wholes_.contains(key)) {
      wholes_[key] = builder().emit(prim::Weight{key, all.type.dtype, all.type.shape});
    }
    return {key == weight->key
                ? wholes_[key]
                : view_of(wholes_[key], all, source().metadata->weights.at(weight->key))};
  }

  std::map<std::string, std::string> owners_;
  std::map<std::string, Tensor> wholes_;
};

}  // namespace

std::optional<Trace> join_shared_weights(const Trace& trace) {
  const auto& weights = trace.metadata->weights;
  std::set<std::string> used;
  std::set<std::string> written;
  for_each_operation(trace.computation, [&](const Operation& operation) {
    if (const auto* weight = operation.as<prim::Weight>()) {
      used.insert(weight->key);
    } else if (operation.is<prim::Write>()) {
      const Operation* base = trace.producer(operation.operands[0]);
      while (base != nullptr && base->is_view()) {
        base = trace.producer(base->operands[0]);
      }
      if (base != nullptr && base->is<prim::Weight>()) {
        written.insert(base->as<prim::Weight>()->key);
      }
    }
  });
  const auto overlapping = [&](const std::string& key) {
    std::vector<std::string> group;
    std::copy_if(
        used.begin(), used.end(), std::back_inserter(group),
        [&](const std::string& other) { return overlap(weights.at(key), weights.at(other)); });
    return group;
  };
  std::map<std::string, std::string> owners;
  for (const std::string& key : written) {
    const std::vector<std::string> group = overlapping(key);
    if (group.size() < 2) {
      continue;
    }
    const auto owner = std::find_if(group.begin(), group.end(), [&](const std::string& whole) {
      const std::vector<std::string> parts = overlapping(whole);
      return std::all_of(parts.begin(), parts.end(), [&](const std::string& part) {
        return covers(weights.at(whole), weights.at(part));
      });
    });
    if (owner == group.end()) {
      throw Unsupported(
          "the model writes to '{}', which shares memory with '{}'; clone one of them, or register "
          "the whole that they are parts of as a buffer too",
          one_line(key), one_line(group[group[0] == key ? 1 : 0]));
    }
    for (const std::string& part : overlapping(*owner)) {
      owners[part] = *owner;
    }
  }
  return owners.empty() ? std::nullopt : std::optional(Joiner(trace, owners).run(trace.stage));
}

}  // namespace symtrace
