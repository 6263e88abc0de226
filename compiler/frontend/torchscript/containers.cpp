// Lists, tuples and dicts.
#include "compiler/frontend/torchscript/builtins.h"
#include "compiler/ops/promotion.h"
#include "compiler/ops/regions.h"
#include "compiler/ops/registry.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

using Kind = Container::Kind;
using Builtin = std::function<ScriptValue(const ScriptCall&)>;

ScriptValue list_of(const ScriptCall& call, ScriptValues items, Kind kind = Kind::List) {
  return make_container(kind, std::move(items), call.builder.depth());
}

Expr length_of(const Container& list) {
  return Expr(list.items.size()) +
         (list.cuts ? list.cuts->ends.size(0) : (list.rows ? list.rows->size(0) : 0));
}

Container& changeable(const ScriptCall& call) {
  if (call.in[0].container->depth != call.builder.depth()) {
    throw Unsupported(
        "it changes a list from outside its branch or loop; only a loop's one 'append' may");
  }
  call.in[0].container->note_change();
  return *call.in[0].container;
}

int64_t constant(const ScriptCall& call, const ScriptValue& value) {
  const auto known = call.builder.simplify(value.scalar()).constant();
  if (!known) {
    throw Unsupported("a position in a list is known only at run time");
  }
  return *known;
}

ScriptValue& item_at(Container& list, int64_t position) {
  if (position < -std::ssize(list.items) || position >= std::ssize(list.items)) {
    throw Raised("list index out of range");
  }
  return list.items[position < 0 ? position + std::ssize(list.items) : position];
}

/// A list of tensors of one shape, as one.
Tensor stacked(const Container& list) {
  if (list.cuts) {
    throw Unsupported("it needs tensors of one shape, and those of its list may differ");
  }
  Tensors pieces;
  for (const ScriptValue& item : list.items) {
    pieces.push_back(insert_axis(item.tensor(), 0));
  }
  return concat(list.rows ? joined(pieces, {*list.rows}) : pieces, 0);
}

/// An item of the part of a list whose length varies.
Tensor row_at(const Container& list, Expr position) {
  if (!list.cuts) {
    return pick(*list.rows, 0, position);
  }
  const Tensor bounds = pad(list.cuts->ends, 0, 1, 0);
  const Expr start = item(pick(bounds, 0, position));
  const Expr length = item(pick(bounds, 0, position + 1) - start);
  return slice(*list.rows, list.cuts->axis, start, length);
}

ScriptValue get_item(const ScriptCall& call) {
  Builder& builder = call.builder;
  Container& list = *call.in[0].container;
  if (list.kind == Kind::Dict) {
    const ScriptValue* found = list.find(call.in[1].leaf);
    if (found == nullptr && call.name != "get") {
      throw Raised("a dict has no such key");
    }
    return found != nullptr ? *found : (call.in.size() > 2 ? call.in[2] : ScriptValue());
  }
  const Expr position = builder.simplify(call.in[1].scalar());
  if (position.constant() && !list.rows) {
    return item_at(list, *position.constant());
  }
  const Expr length = length_of(list);
  builder.require(both(less_equal(-length, position), less(position, length)),
                  "an index into a list");
  const Expr wrapped = builder.simplify(position + less(position, 0) * length);
  if (list.rows) {
    return list.items.empty() ? row_at(list, wrapped) : pick(stacked(list), 0, wrapped);
  }
  const std::function<Arguments(size_t)> from = [&](size_t first) {
    return branch_on(
        builder, first + 1 == list.items.size() ? 1 : equal(wrapped, first), [&](bool taken) {
          if (list.items[first].outline() != list.items[0].outline()) {
            throw Unsupported("a position known only at run time picks among unlike values");
          }
          return taken ? list.items[first].leaves() : from(first + 1);
        });
  };
  const Arguments leaves = from(0);
  auto next = leaves.begin();
  const ScriptValue picked = list.items[0].with_leaves(next, builder.depth());
  for (const ScriptValue& item : list.items) {
    picked.may_be(item);
  }
  return picked;
}

ScriptValue set_item(const ScriptCall& call) {
  Container& list = changeable(call);
  if (list.kind != Kind::Dict) {
    item_at(call.in[0].contents(), constant(call, call.in[1])) = call.in[2];
  } else if (ScriptValue* found = list.find(call.in[1].leaf)) {
    *found = call.in[2];
  } else {
    list.keys.push_back(call.in[1].leaf);
    list.items.push_back(call.in[2]);
  }
  return call.in[0];
}

ScriptValue extend(const ScriptCall& call) {
  Container& list = changeable(call);
  for (const ScriptValue& item : call.name == "append"
                                     ? ScriptValues{call.in[1]}
                                     : ScriptValues(call.in[1].contents().items)) {
    if (list.cuts) {
      list.rows = concat({*list.rows, item.tensor()}, list.cuts->axis);
      list.cuts->ends = pad(list.cuts->ends, 0, 0, 1, list.rows->size(list.cuts->axis));
    } else if (list.rows) {
      list.rows = concat({*list.rows, insert_axis(item.tensor(), 0)}, 0);
    } else {
      list.items.push_back(item);
    }
  }
  return call.in[0];
}

ScriptValue slice_list(const ScriptCall& call) {
  const ScriptValues& items = call.in[0].contents().items;
  const int64_t length = std::ssize(items);
  const int64_t step = call.in.size() > 3 ? constant(call, call.in[3]) : 1;
  const auto bound = [&](const ScriptValue& given, int64_t fallback) {
    const int64_t at = given.leaf.is_none() ? fallback : constant(call, given);
    return std::clamp<int64_t>(at < 0 && !given.leaf.is_none() ? at + length : at,
                               step > 0 ? 0 : -1, step > 0 ? length : length - 1);
  };
  if (step == 0) {
    throw Raised("slice step cannot be zero");
  }
  ScriptValues picked;
  const int64_t end = bound(call.in[2], step > 0 ? length : -1);
  for (int64_t at = bound(call.in[1], step > 0 ? 0 : length); step > 0 ? at < end : at > end;
       at += std::clamp(step, -length, length)) {
    picked.push_back(items[at]);
  }
  return list_of(call, picked);
}

ScriptValue unpack(const ScriptCall& call) {
  const Container& list = *call.in[0].container;
  call.builder.require(equal(length_of(list), call.output_count()), "the unpacking of a list");
  ScriptValues items = list.items;
  while (items.size() < call.output_count()) {
    items.emplace_back(row_at(list, items.size() - list.items.size()));
  }
  return items.size() == 1 ? items[0] : list_of(call, items, Kind::Tuple);
}

/// Of a dict, or of a list of pairs.
ScriptValues pairs_of(const ScriptCall& call, const ScriptValue& value) {
  const Container& source = value.contents();
  ScriptValues pairs = source.items;
  for (size_t index = 0; source.kind == Kind::Dict && index < pairs.size(); ++index) {
    pairs[index] = list_of(call, {source.keys[index], pairs[index]}, Kind::Tuple);
  }
  return pairs;
}

ScriptValue updated(const ScriptCall& call, const ScriptValue& dict, const ScriptValues& pairs) {
  for (const ScriptValue& pair : pairs) {
    set_item({call.builder, call.node, call.name, joined({dict}, pair.contents().items)});
  }
  return dict;
}

/// `stack` and `cat` of a list whose length varies.
ScriptValue join_rows(const ScriptCall& call) {
  const Container& list = *call.in[0].container;
  const Tensor rows = *list.rows;
  call.builder.require(less(0, length_of(list)), "a list to join must not be empty");
  Invocation invocation(call.builder);
  invocation.add("dim", call.in.at(1).leaf);
  if (call.name == "stack") {
    return call.builder.emit(prim::Copy{},
                             {move_axis(stacked(list), 0, invocation.axis("dim", rows.rank()))});
  }
  const int axis = invocation.axis("dim", rows.rank() - (list.cuts ? 0 : 1));
  Arguments pieces = call.in[0].leaves();
  if (!list.cuts) {
    const Shape each = sublist(rows.shape(), 1);
    pieces.back() =
        reshape(move_axis(rows, 0, axis), replaced(each, axis, rows.size(0) * each.at(axis)));
  } else if (axis == list.cuts->axis) {
    pieces.pop_back();
  } else {
    throw Unsupported("it joins along one axis tensors that may differ along another");
  }
  invocation.add("tensors", pieces);
  return operators().apply("cat", invocation, {});
}

const std::map<std::string, Builtin>& methods() {
  static const std::map<std::string, Builtin> table = {
      {"__getitem__", get_item},
      {"get", get_item},
      {"TupleIndex", get_item},
      {"_set_item", set_item},
      {"append", extend},
      {"extend", extend},
      {"add_", extend},
      {"slice", slice_list},
      {"ListUnpack", unpack},
      {"TupleUnpack", unpack},
      {"len", [](const ScriptCall& call) { return make_int(length_of(*call.in[0].container)); }},
      {"list", [](const ScriptCall& call) { return list_of(call, call.in[0].contents().items); }},
      {"copy",
       [](const ScriptCall& call) {
         const Container& old = call.in[0].contents();
         return make_container(old.kind, old.items, call.builder.depth(), old.keys);
       }},
      {"values", [](const ScriptCall& call) { return list_of(call, call.in[0].contents().items); }},
      {"items", [](const ScriptCall& call) { return list_of(call, pairs_of(call, call.in[0])); }},
      {"update",
       [](const ScriptCall& call) {
         return updated(call, call.in[0], pairs_of(call, call.in[1]));
       }},
      {"keys",
       [](const ScriptCall& call) {
         return from_argument(call.in[0].contents().keys, call.builder.depth());
       }},
      {"__contains__",
       [](const ScriptCall& call) {
         return make_bool(call.in[0].contents().find(call.in[1].leaf) != nullptr);
       }},
      {"add",
       [](const ScriptCall& call) {
         return list_of(call, joined(call.in[0].contents().items, call.in[1].contents().items));
       }},
      {"mul",
       [](const ScriptCall& call) {
         ScriptValues items;
         for (int64_t left = constant(call, call.in[1]); left > 0; --left) {
           items = joined(std::move(items), call.in[0].contents().items);
         }
         return list_of(call, items);
       }},
      {"reverse",
       [](const ScriptCall& call) {
         std::reverse(changeable(call).items.begin(), call.in[0].contents().items.end());
         return ScriptValue();
       }},
      {"insert",
       [](const ScriptCall& call) {
         ScriptValues& items = call.in[0].contents().items;
         const int64_t at = constant(call, call.in[1]);
         const int64_t length = std::ssize(changeable(call).items);
         items.insert(items.begin() + std::clamp<int64_t>(at < 0 ? at + length : at, 0, length),
                      call.in[2]);
         return ScriptValue();
       }},
      {"pop", [](const ScriptCall& call) {
         ScriptValues& items = changeable(call).items;
         const auto at = &item_at(call.in[0].contents(), constant(call, call.in[1])) - items.data();
         ScriptValue taken = items[at];
         items.erase(items.begin() + at);
         return taken;
       }}};
  return table;
}

}  // namespace

std::optional<ScriptValue> apply_to_containers(const ScriptCall& call) {
  if (call.name == "ListConstruct" || call.name == "TupleConstruct") {
    const ScriptValue made =
        list_of(call, call.in, call.name == "ListConstruct" ? Kind::List : Kind::Tuple);
    for (const Json& field : call.node.value("fields", Json::array())) {
      made.container->keys.push_back(make_text(field.get<std::string>()).leaf);
    }
    return made;
  }
  if (call.name == "DictConstruct") {
    const ScriptValue dict = list_of(call, {}, Kind::Dict);
    for (size_t index = 0; index + 1 < call.in.size(); index += 2) {
      set_item({call.builder, call.node, call.name, {dict, call.in[index], call.in[index + 1]}});
    }
    return dict;
  }
  if (call.name == "dict") {
    return updated(call, list_of(call, {}, Kind::Dict),
                   call.in.empty() ? ScriptValues() : pairs_of(call, call.in[0]));
  }
  if (call.in.empty() || !call.in[0].container) {
    return std::nullopt;
  }
  if (call.in[0].container->rows && (call.name == "stack" || call.name == "cat")) {
    return join_rows(call);
  }
  const auto found = methods().find(call.name);
  if (found == methods().end() ||
      (call.name == "pop" && call.in[0].container->kind == Kind::Dict)) {
    return std::nullopt;
  }
  return found->second(call);
}

}  // namespace symtrace
