#include "compiler/frontend/torchscript/varying_rank.h"

#include <set>

#include "compiler/ops/formulas.h"

namespace symtrace {
namespace {

int rank_in(const Argument& key) {
  return static_cast<int>(*key.as<Number>()->value.constant());
}

/// Empty for anything but a tensor.
std::set<int> ranks_of(const ScriptValue& value) {
  std::set<int> ranks;
  if (const auto* tensor = value.leaf.as<Tensor>()) {
    ranks.insert(tensor->rank());
  }
  for (const Argument& key : has_varying_rank(value) ? value.container->keys : Arguments()) {
    ranks.insert(rank_in(key));
  }
  return ranks;
}

bool have_like_items(const ScriptValue& a, const ScriptValue& b) {
  return a.container && b.container && !has_varying_rank(a) && !has_varying_rank(b) &&
         !a.container->rows && a.container->items.size() == b.container->items.size();
}

/// Gives a new name to each size that `other` has not. A branch would otherwise put both sides'
/// into its result's, and each later branch would double that again.
Tensor with_own_sizes(Tensor x, const ScriptValue& other) {
  const Tensor counterpart = (has_varying_rank(other) ? other.container->items[0] : other).tensor();
  const Shape theirs = joined(Shape(x.rank(), 1), counterpart.shape());
  Shape shape = x.shape();
  for (size_t back = 1; back <= shape.size(); ++back) {
    if (Expr& size = shape[shape.size() - back]; size != theirs[theirs.size() - back]) {
      size = item(fill(*x.builder, size, DType::I64));
      x.builder->require(less_equal(0, size));
    }
  }
  return reshape(x, shape);
}

Tensor with_rank(Tensor x, int rank) {
  return reshape(x, sublist(joined(Shape(rank, 1), x.shape()), x.rank()));
}

}  // namespace

bool has_varying_rank(const ScriptValue& value) {
  return value.container && value.container->kind == Container::Kind::VaryingRank;
}

bool ranks_differ(const ScriptValue& a, const ScriptValue& b) {
  if (have_like_items(a, b)) {
    return !std::equal(a.container->items.begin(), a.container->items.end(),
                       b.container->items.begin(), std::not_fn(ranks_differ));
  }
  return !ranks_of(a).empty() && !ranks_of(b).empty() && ranks_of(a) != ranks_of(b);
}

ScriptValue with_ranks_of(const ScriptValue& value, const ScriptValue& other, Builder& builder) {
  if (!ranks_differ(value, other)) {
    return value;
  }
  if (have_like_items(value, other)) {
    ScriptValues items;
    for (const ScriptValue& item : value.container->items) {
      items.push_back(with_ranks_of(item, other.container->items[items.size()], builder));
    }
    const ScriptValue copy =
        make_container(value.container->kind, items, builder.depth(), value.container->keys);
    copy.may_be(value);
    return copy;
  }
  std::set<int> ranks = ranks_of(value);
  ranks.merge(ranks_of(other));
  Arguments keys;
  for (const int rank : ranks) {
    keys.emplace_back(Number{rank});
  }
  const ScriptValues parts = has_varying_rank(value)
                                 ? value.container->items
                                 : ScriptValues{value, make_int(value.tensor().rank())};
  return make_container(
      Container::Kind::VaryingRank,
      {with_own_sizes(with_rank(parts[0].tensor(), *ranks.rbegin()), other), parts[1]},
      builder.depth(), keys);
}

RankCases::RankCases(const ScriptValue& value) : whole_(*value.container) {}

Expr RankCases::condition() const {
  if (whole_.keys.size() == 1) {
    return 1;
  }
  // The branch's own condition tells the prover more than an equation would.
  const Expr excess = whole_.items[1].scalar() - rank_in(whole_.keys[0]);
  if (excess.is_condition() || (1 - excess).is_condition()) {
    return excess.is_condition() ? negate(excess) : 1 - excess;
  }
  return equal(excess, 0);
}

ScriptValue RankCases::least() const {
  const int rank = rank_in(whole_.keys[0]);
  if (!whole_.items[0].container) {
    return with_rank(whole_.items[0].tensor(), rank);
  }
  const ScriptValues& sizes = whole_.items[0].container->items;
  const ScriptValue list = make_container(
      Container::Kind::List, sublist(sizes, static_cast<int>(sizes.size()) - rank), whole_.depth);
  list.container->is_lasting = true;  // a change to this copy would be lost
  return list;
}

ScriptValue RankCases::shape() const {
  const ScriptValue sizes = from_argument(numbers(whole_.items[0].tensor().shape()), whole_.depth);
  return make_container(whole_.kind, {sizes, whole_.items[1]}, whole_.depth, whole_.keys);
}

ScriptValue RankCases::rest() const {
  return make_container(whole_.kind, whole_.items, whole_.depth, sublist(whole_.keys, 1));
}

}  // namespace symtrace
