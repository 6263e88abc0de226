#include "compiler/frontend/torchscript/control_flow.h"

#include "compiler/frontend/torchscript/varying_rank.h"
#include "compiler/ops/regions.h"
#include "compiler/support/text.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

Arguments leaves_of(const ScriptValues& values) {
  Arguments all;
  for (const ScriptValue& value : values) {
    all = joined(std::move(all), value.leaves());
  }
  return all;
}

bool always_raises(const Json& block) {
  return std::any_of(block.at("nodes").begin(), block["nodes"].end(),
                     [](const Json& node) { return node.at("kind") == "prim::RaiseException"; });
}

/// Gives each side a leaf wherever the other has one.
void align(Side& side, const ScriptValues& own, const ScriptValues& other) {
  int position = 0;
  for (size_t index = 0; index < own.size(); ++index) {
    const size_t count = (own[index].is_undefined ? other : own)[index].leaves().size();
    if (own[index].is_undefined) {
      side.values.insert(side.values.begin() + position, count, Argument());
      side.region.results.insert(side.region.results.begin() + position, count, Value{});
    } else if (!other[index].is_undefined && own[index].outline() != other[index].outline()) {
      throw Unsupported(
          "its sides give values of different kinds, such as a tensor and None, or lists of "
          "different lengths, or dicts with other keys or another order");
    }
    position += static_cast<int>(count);
  }
}

/// Something of the kind of `like`, for a value that is set before it is first used.
ScriptValue placeholder(Builder& builder, const ScriptValue& like) {
  Arguments leaves = like.leaves();
  for (Argument& leaf : leaves) {
    if (const auto* tensor = leaf.as<Tensor>()) {
      leaf = fill(builder, 0, tensor->dtype(), Shape(tensor->rank(), 0));
    } else if (const auto* number = leaf.as<Number>()) {
      leaf = Number{number->value.is_real() ? Expr::real(0) : 0, number->is_bool};
    }
  }
  auto next = leaves.cbegin();
  return like.with_leaves(next, builder.depth());
}

/// The body showed that value `index` must be carried in another way.
struct Restart {
  size_t index;
  ScriptValue next;
};

/// The tensors that a loop appends to lists. Those that differ in a size from trip to trip cannot
/// be stacked, so the loop carries them joined along that axis, and stacks where each ends.
class AppendedRows {
 public:
  explicit AppendedRows(Builder& builder) : builder_(builder) {}

  Arguments initial() const {
    Arguments empties;
    for (const auto& [index, axis] : axes_) {
      empties.emplace_back(
          fill(builder_, 0, types_[index].dtype, replaced(types_[index].shape, axis, 0)));
    }
    return empties;
  }

  /// What a trip carries on, and then what it stacks.
  Arguments after_trip(Arguments::const_iterator carried, Tensors rows) {
    types_.clear();
    for (const Tensor row : rows) {
      types_.push_back(row.type());
    }
    Arguments longer;
    for (const auto& [index, axis] : axes_) {
      const Tensor all = concat({*(carried++)->as<Tensor>(), rows.at(index)}, axis);
      longer.emplace_back(all);
      rows[index] = fill(builder_, all.size(axis), DType::I64);
    }
    return joined(longer, Arguments(rows.begin(), rows.end()));
  }

  /// Call it outside a loop that could not be built. True if another try may do.
  bool find_varying_sizes() {
    const size_t known = axes_.size();
    for (size_t index = 0; index < types_.size(); ++index) {
      Axes varying = axis_range(0, types_[index].rank());
      std::erase_if(varying,
                    [&](int axis) { return builder_.is_defined(types_[index].shape[axis]); });
      if (varying.size() == 1) {
        axes_.emplace(index, varying[0]);
      }
    }
    return axes_.size() > known;
  }

  /// `results` are as `after_trip` gives them.
  void add_to(Container& list, size_t index, Arguments::const_iterator results) const {
    const Tensor rows = *results[std::ssize(axes_) + static_cast<int64_t>(index)].as<Tensor>();
    const auto found = axes_.find(index);
    if (list.rows && (list.cuts || found != axes_.end())) {
      throw Unsupported("it adds to a list of tensors of varying sizes that another loop began");
    }
    if (found == axes_.end()) {
      list.rows = list.rows ? concat({*list.rows, rows}, 0) : rows;
      return;
    }
    list.rows = *results[std::distance(axes_.begin(), found)].as<Tensor>();
    list.cuts = {found->second, rows};
  }

 private:
  Builder& builder_;
  std::vector<TensorType> types_;
  std::map<size_t, int> axes_;  // of the rows whose size varies
};

}  // namespace

ScriptValues ScriptControlFlow::branch(const ScriptCall& call) {
  const Json& blocks = call.node.at("blocks");
  return fork(
      call.in[0].scalar(), [&](int side) { return run_(blocks[side], {}); },
      always_raises(blocks[1]) ? 1 : 0);
}

ScriptValues ScriptControlFlow::fork(Expr condition, const std::function<ScriptValues(int)>& side,
                                     int first) {
  condition = builder_.simplify(truth(condition));
  if (condition.constant()) {
    return side(condition == 1 ? 0 : 1);
  }
  // A side that raises becomes a check, and the other then needs no region.
  Side sides[2];
  ScriptValues values[2];
  for (const int index : {first, 1 - first}) {
    try {
      sides[index] = build_side(builder_, condition, index == 0,
                                [&] { return leaves_of(values[index] = side(index)); });
    } catch (const Raised& raised) {
      builder_.require(index == 0 ? negate(condition) : condition, one_line(raised.what()));
      return side(1 - index);
    }
  }
  const ScriptValue found[] = {make_container(Container::Kind::Tuple, values[0], 0),
                               make_container(Container::Kind::Tuple, values[1], 0)};
  for (int index = 0; index < 2 && ranks_differ(found[0], found[1]); ++index) {
    sides[index] = build_side(builder_, condition, index == 0, [&] {
      const ScriptValue own = make_container(Container::Kind::Tuple, side(index), 0);
      return leaves_of(values[index] =
                           with_ranks_of(own, found[1 - index], builder_).container->items);
    });
  }
  align(sides[0], values[0], values[1]);
  align(sides[1], values[1], values[0]);
  const Arguments leaves =
      emit_branch(builder_, condition, std::move(sides[0]), std::move(sides[1]));
  auto next = leaves.begin();
  ScriptValues results;
  for (size_t index = 0; index < values[0].size(); ++index) {
    const ScriptValue& model = values[values[0][index].is_undefined ? 1 : 0][index];
    results.push_back(model.with_leaves(next, builder_.depth()));
    results.back().may_be(values[1][index]);
    if (model.container && model.container == values[1][index].container &&
        model.container == values[0][index].container) {
      results.back() = model;
    }
  }
  return results;
}

ScriptValues ScriptControlFlow::loop(const ScriptCall& call, bool counts) {
  constexpr int64_t kMostUnrolled = 64;
  const Json& body = call.node.at("blocks")[0];
  const Expr trips = builder_.simplify(call.in[0].scalar());
  Expr proceeds = truth(call.in[1].scalar());
  ScriptValues carried = sublist(call.in, 2);
  const bool unrolls = trips.constant() && (!counts || *trips.constant() <= kMostUnrolled);
  int64_t done = 0;
  for (;; ++done) {
    const Expr again = builder_.simplify(both(proceeds, less(done, trips)));
    if (again == 0) {
      return carried;
    }
    if (again != 1 || !unrolls || done == kMostUnrolled) {
      return emit_loop(body, done, trips, proceeds, counts && builder_.proves(proceeds), carried);
    }
    carried = run_(body, joined({make_int(done)}, carried));
    proceeds = truth(carried[0].scalar());
    carried.erase(carried.begin());
  }
}

ScriptValues ScriptControlFlow::emit_loop(const Json& body, Expr done, Expr trips, Expr proceeds,
                                          bool counts, ScriptValues carried) {
  // A list is taken to be the same list on every trip, until the body shows otherwise.
  std::vector<bool> is_fixed;
  for (const ScriptValue& value : carried) {
    is_fixed.push_back(value.is_undefined ||
                       (value.container && value.container->kind == Container::Kind::List));
  }
  const auto flattened = [&](const ScriptValues& values) {
    Arguments leaves;
    for (size_t index = 0; index < values.size(); ++index) {
      leaves = joined(std::move(leaves), is_fixed[index] ? Arguments() : values[index].leaves());
    }
    return leaves;
  };
  const auto rebuilt = [&](Arguments::const_iterator& next) {
    ScriptValues values = carried;
    for (size_t index = 0; index < values.size(); ++index) {
      values[index] =
          is_fixed[index] ? values[index] : values[index].with_leaves(next, builder_.depth());
    }
    return values;
  };
  const size_t level = collectors_.size();
  AppendedRows appended(builder_);
  // Gives whether to go on, the next values, and the appended rows.
  const auto trip = [&](Expr number, Arguments::const_iterator now) {
    collectors_.resize(level);
    collectors_.push_back({counts ? builder_.depth() : 0});
    const ScriptValues given = rebuilt(now);
    const ScriptValues results = run_(body, joined({make_int(number)}, given));
    const ScriptValues next = sublist(results, 1);
    for (size_t index = 0; index < next.size(); ++index) {
      if (is_fixed[index] &&
          (carried[index].is_undefined ? !next[index].is_undefined
                                       : next[index].container != carried[index].container)) {
        throw Restart{index, next[index]};
      }
      if (!is_fixed[index] && next[index].outline() != carried[index].outline()) {
        throw Unsupported(
            "a value that it carries changes its kind, or is a list that changes its length");
      }
      given[index].may_be(next[index]);
    }
    // What one trip reads early, the trip before may have changed late.
    for (const std::shared_ptr<Container>& list : collectors_[level].read) {
      if (list->depth < builder_.depth() && list->is_stale) {
        throw Unsupported("it changes a list or a dict that it may also read under another name");
      }
    }
    Tensors rows;
    for (const auto& [list, row] : collectors_[level].appended) {
      if (collectors_[level].read.contains(list)) {
        throw Unsupported("it reads a list that it also appends to");
      }
      rows.push_back(row);
    }
    return joined(joined({results[0].leaf}, flattened(next)), appended.after_trip(now, rows));
  };
  for (;;) {
    try {
      Arguments results;
      if (counts) {
        results =
            emit_for(builder_, max(trips - done, 0), joined(flattened(carried), appended.initial()),
                     [&](Expr step, const Arguments& now) {
                       return sublist(trip(done + step, now.begin()), 1);
                     });
      } else {
        const auto scalar = [](const Argument& leaf) { return leaf.as<Number>()->value; };
        results = sublist(
            emit_while(
                builder_, joined({Number{done}, Number{proceeds, true}}, flattened(carried)),
                [&](const Arguments& now) {
                  return Arguments{
                      Number{both(truth(scalar(now[1])), less(scalar(now[0]), trips)), true}};
                },
                [&](const Arguments& now) {
                  return joined({Number{scalar(now[0]) + 1}},
                                trip(scalar(now[0]), now.begin() + 2));
                }),
            2);
      }
      auto next = results.cbegin();
      ScriptValues values = rebuilt(next);
      for (size_t index = 0; index < collectors_.at(level).appended.size(); ++index) {
        appended.add_to(*collectors_[level].appended[index].first, index, next);
      }
      collectors_.resize(level);
      return values;
    } catch (const Restart& restart) {
      is_fixed[restart.index] = false;
      if (carried[restart.index].is_undefined) {
        carried[restart.index] = placeholder(builder_, restart.next);
      }
    } catch (const InvalidTrace&) {
      if (!appended.find_varying_sizes()) {
        throw;
      }
    } catch (const Raised& raised) {
      collectors_.resize(level);
      builder_.require(negate(both(proceeds, less(done, trips))), one_line(raised.what()));
      return carried;
    }
  }
}

bool ScriptControlFlow::collects(const ScriptCall& call) {
  const bool appends = call.name == "append" || call.name == "add_" || call.name == "extend";
  const std::shared_ptr<Container> list = call.in.empty() ? nullptr : call.in[0].container;
  Collector* innermost = collectors_.empty() ? nullptr : &collectors_.back();
  if (appends && list && innermost != nullptr && innermost->depth == builder_.depth() &&
      list->depth + 1 == builder_.depth()) {
    const std::shared_ptr<Container>& several = call.in[1].container;
    const ScriptValues added = call.name == "append"
                                   ? ScriptValues{call.in[1]}
                                   : (several && !several->rows ? several->items : ScriptValues());
    const bool is_first = std::none_of(innermost->appended.begin(), innermost->appended.end(),
                                       [&](const auto& entry) { return entry.first == list; });
    if (is_first && added.size() == 1 && added[0].leaf.as<Tensor>() != nullptr) {
      list->note_change();
      innermost->appended.emplace_back(list, added[0].tensor());
      return true;
    }
  }
  for (Collector& collector : collectors_) {
    for (const ScriptValue& input : call.in) {
      if (input.container) {
        collector.read.insert(input.container);
      }
    }
  }
  return false;
}

}  // namespace symtrace
