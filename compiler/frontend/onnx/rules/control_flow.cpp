// If, Loop and Scan, as regions.
#include "compiler/frontend/onnx/rules.h"
#include "compiler/ops/regions.h"

namespace symtrace::from_onnx {
namespace {

/// A loop that carries a sequence is written out, if it is no longer than this.
constexpr int64_t kMostUnrolledTrips = 256;

Arguments as_arguments(const Wires& wires) {
  Arguments all;
  for (const Wire& wire : wires) {
    all.emplace_back(wire.plain());
  }
  return all;
}

Wires as_wires(const Arguments& tensors) {
  Wires all;
  for (const Argument& each : tensors) {
    all.emplace_back(*each.as<Tensor>());
  }
  return all;
}

Wires part_of(const Wires& wires, size_t first, std::optional<size_t> end = {}) {
  if (first > end.value_or(wires.size()) || end > wires.size()) {
    throw InvalidTrace("it has too few inputs, or its graph too few outputs");
  }
  return {wires.begin() + first, wires.begin() + end.value_or(wires.size())};
}

/// The side on which two sizes are equal, as where an exporter asks whether it can squeeze.
Expr likelier_of(Expr condition) {
  return condition.kind() == ExprKind::NonZero ? negate(condition) : condition;
}

Wires branch(Node& node) {
  Builder& builder = node.builder();
  const Expr condition = builder.simplify(is_true(node.scalar(0)));
  const Body bodies[] = {node.body("else_branch"), node.body("then_branch")};
  if (condition.is_static()) {
    return bodies[condition == 1]({});
  }
  // A side that makes no sense for these inputs cannot be taken.
  std::optional<Side> sides[2];
  for (const bool taken : {true, false}) {
    try {
      sides[taken] =
          build_side(builder, condition, taken, [&] { return as_arguments(bodies[taken]({})); });
    } catch (const InvalidTrace&) {
      if (!taken && !sides[1]) {
        throw;
      }
    }
  }
  if (!sides[0] || !sides[1]) {
    builder.require(sides[1] ? condition : negate(condition),
                    "the other side of an If cannot take these inputs");
    return bodies[sides[1].has_value()]({});
  }
  const auto rank = [](const Argument& each) { return each.as<Tensor>()->rank(); };
  if (!std::ranges::equal(sides[0]->values, sides[1]->values, {}, rank, rank)) {
    const Expr likelier = likelier_of(condition);
    return bodies[node.settle(likelier) == (likelier == condition)]({});
  }
  return as_wires(emit_branch(builder, condition, std::move(*sides[1]), std::move(*sides[0])));
}

class Loop {
 public:
  explicit Loop(Node& node)
      : node_(node),
        builder_(node.builder()),
        body_(node.body("body")),
        goes_on_(node.has(1) ? reshape(node.tensor(1), {}) : fill(builder_, 1, DType::B8)) {
    if (node.has(0)) {
      most_ = builder_.simplify(max(node.size(0), 0));
    }
    for (size_t input = 2; input < node.count(); ++input) {
      initial_.push_back(node.wire(input));
    }
  }

  Wires run() {
    if (std::ranges::any_of(initial_, is_no_tensor)) {
      const std::optional<Wires> written_out = unrolled();
      return written_out ? *written_out : appending();
    }
    if (most_ && is_surely_true(goes_on_)) {
      try {
        return counted_loop();
      } catch (const MayStop&) {
        return open_loop();
      } catch (const InvalidTrace&) {  // the shape of a row may be known only in its trip
        return open_loop();
      }
    }
    return open_loop();
  }

 private:
  struct MayStop {};

  static bool is_no_tensor(const Wire& wire) { return wire.kind != Wire::Kind::Tensor; }
  bool is_surely_true(Tensor flag) const { return node_.elements().known(flag) == Shape{1}; }

  /// Gives whether to go on, what is carried, and then the rows. A trip begins only if it goes on.
  Wires trip(Tensor number, const Wires& carried) const {
    const Elements::InRegion region(node_.elements());
    Wires inputs = {number, fill(builder_, 1, DType::B8)};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    Wires outputs = body_(inputs);
    part_of(outputs, 0, 1 + carried.size());
    const Tensor flag = reshape(outputs[0].plain(), {});
    outputs[0] = is_surely_true(flag) ? fill(builder_, 1, DType::B8) : flag;
    return outputs;
  }

  Wires counted_loop() const {
    return as_wires(emit_for(
        builder_, *most_, as_arguments(initial_), [&](Expr number, const Arguments& carried) {
          const Wires outputs = trip(fill(builder_, number, DType::I64), as_wires(carried));
          if (filler_of(outputs[0].tensor) != Expr(1)) {
            throw MayStop();
          }
          return as_arguments(part_of(outputs, 1));
        }));
  }

  /// Stacks of no rows, whose shapes a trial of the body gives.
  Arguments empty_stacks() const {
    std::vector<TensorType> types;
    build_side(builder_, 1, true, [&] {
      const Tensor number = fill(builder_, item(fill(builder_, 0, DType::I64)), DType::I64);
      for (const Wire& row : part_of(trip(number, initial_), 1 + initial_.size())) {
        types.push_back(row.plain().type());
      }
      return Arguments();
    });
    Arguments stacks;
    for (TensorType& type : types) {
      std::ranges::replace_if(
          type.shape, [&](Expr size) { return !builder_.is_defined(size); }, 0);
      stacks.emplace_back(fill(builder_, 0, type.dtype, joined({0}, type.shape)));
    }
    return stacks;
  }

  /// The first row decides the sizes that an empty stack could not have.
  Tensor with_row(Tensor stack, Tensor row) const {
    for (int axis = 0; axis < row.rank(); ++axis) {
      builder_.require(
          either(equal(stack.size(0), 0), equal(stack.size(axis + 1), row.size(axis))),
          "what a Loop stacks, or adds to a sequence, must have one shape in all its trips");
    }
    return concat({reshape(stack, joined({stack.size(0)}, row.shape())), insert_axis(row, 0)}, 0);
  }

  /// Carries the trip's number and whether to go on, ahead of the rest.
  Wires open_loop() const {
    const size_t carried = initial_.size();
    const Arguments stacks = node_.output_count() > carried ? empty_stacks() : Arguments();
    const auto test = [&](const Arguments& now) -> Arguments {
      const Tensor flag = *now[1].as<Tensor>();
      return {most_ ? flag & (*now[0].as<Tensor>() < *most_) : flag};
    };
    const auto step = [&](const Arguments& now) {
      const Wires state = as_wires(now);
      Wires next = trip(state[0].tensor, part_of(state, 2, 2 + carried));
      next.resize(1 + carried + stacks.size());
      for (size_t index = 1 + carried; index < next.size(); ++index) {
        next[index] = with_row(state[index + 1].tensor, next[index].plain());
      }
      return joined({state[0].tensor + 1}, as_arguments(next));
    };
    const Arguments start =
        joined({fill(builder_, 0, DType::I64), goes_on_}, as_arguments(initial_));
    return part_of(as_wires(emit_while(builder_, joined(start, stacks), test, step)), 2);
  }

  std::optional<Wires> unrolled() const {
    const int64_t trips = most_.value_or(-1).constant().value_or(-1);
    Wires carried = initial_;
    bool is_certain = is_surely_true(goes_on_) && trips >= 0 && trips <= kMostUnrolledTrips &&
                      node_.output_count() <= carried.size();
    for (int64_t number = 0; is_certain && number < trips; ++number) {
      const Wires outputs = trip(fill(builder_, number, DType::I64), carried);
      is_certain = filler_of(outputs[0].tensor) == Expr(1);
      carried = part_of(outputs, 1, 1 + carried.size());
    }
    return is_certain ? std::optional(carried) : std::nullopt;
  }

  /// The first sequence starts empty and gains a tensor in each trip, so it is one more stack: the
  /// first of a loop that does not carry it.
  Wires appending() const {
    const auto place = std::ranges::find_if(initial_, is_no_tensor) - initial_.begin();
    const auto insist = [](bool holds) {
      if (!holds) {
        throw Unsupported(
            "with no constant number of trips up to {}, a sequence must start empty and gain one "
            "tensor in each",
            kMostUnrolledTrips);
      }
    };
    insist(initial_[place].kind == Wire::Kind::Sequence && initial_[place].items->empty());
    Loop rest = *this;
    rest.initial_.erase(rest.initial_.begin() + place);
    const auto carried = std::ssize(rest.initial_);
    rest.body_ = [&](Wires inputs) {
      inputs.insert(inputs.begin() + 2 + place, initial_[place])->kind = Wire::Kind::Appended;
      Wires outputs = body_(inputs);
      part_of(outputs, 0, 2 + carried);
      const auto own = outputs.begin() + 1 + place;
      insist(own->kind == Wire::Kind::Appended && own->items->size() == 1);
      *own = Wire(Tensor(own->items->front()));
      std::rotate(own, own + 1, outputs.begin() + 2 + carried);
      return outputs;
    };
    Wires results = rest.run();
    results.at(carried).kind = Wire::Kind::Stacked;
    std::rotate(results.begin() + place, results.begin() + carried, results.begin() + carried + 1);
    return results;
  }

  Node& node_;
  Builder& builder_;
  Body body_;
  Tensor goes_on_;
  std::optional<Expr> most_;
  Wires initial_;
};

Wires scan_rows(Node& node) {
  if (node.version() < 9) {
    throw Unsupported("its form of operator set 8 is not supported");
  }
  const Body body = node.body("body");
  const Wires inputs = node.tensors();
  const auto scanned =
      static_cast<int>(std::min<int64_t>(node.positive("num_scan_inputs"), std::ssize(inputs) + 1));
  const Wires initial = part_of(inputs, 0, inputs.size() - scanned);
  const Shape axes = node.integers("scan_input_axes", scanned, 0);
  const Shape reversed = node.integers("scan_input_directions", scanned, 0);
  Tensors sources;
  for (int index = 0; index < scanned; ++index) {
    const Tensor x = inputs[initial.size() + index].tensor;
    sources.push_back(move_axis(x, axes_from({axes[index]}, x.rank())[0], 0));
    node.require(equal(sources.back().size(0), sources[0].size(0)));
  }
  const Expr trips = sources[0].size(0);
  Wires outputs = as_wires(emit_for(
      node.builder(), trips, as_arguments(initial), [&](Expr trip, const Arguments& state) {
        Wires given = as_wires(state);
        for (int index = 0; index < scanned; ++index) {
          given.emplace_back(
              pick(sources[index], 0, reversed[index] == 0 ? trip : trips - 1 - trip));
        }
        return as_arguments(body(given));
      }));
  const auto stacked = static_cast<int>(outputs.size() - initial.size());
  const Shape places = node.integers("scan_output_axes", stacked, 0);
  const Shape backwards = node.integers("scan_output_directions", stacked, 0);
  for (int index = 0; index < stacked; ++index) {
    const Tensor rows = outputs[initial.size() + index].tensor;
    outputs[initial.size() + index] = move_axis(backwards[index] == 0 ? rows : flip(rows, 0), 0,
                                                axes_from({places[index]}, rows.rank())[0]);
  }
  return outputs;
}

}  // namespace

void add_control_flow(Rules& table) {
  table.add("If", branch);
  table.add("Loop", [](Node& node) { return Loop(node).run(); });
  table.add("Scan", scan_rows);
}

}  // namespace symtrace::from_onnx
