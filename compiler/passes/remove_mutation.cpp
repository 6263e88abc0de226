#include <set>

#include "compiler/ops/bits.h"
#include "compiler/passes/join_shared_weights.h"
#include "compiler/passes/passes.h"
#include "compiler/support/text.h"
#include "compiler/trace/rewriter.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

/// A value's base is the tensor whose memory it views. A write gives the base a new value, and a
/// view that is used afterwards is taken again from that.
class MutationRemover : public Rewriter {
 public:
  explicit MutationRemover(const Trace& trace) : Rewriter(trace), states_(trace.values.size()) {
    for (size_t index = 0; index < states_.size(); ++index) {
      const Operation* producer = trace.producer(static_cast<Value>(index));
      states_[index].base = producer != nullptr && is_view(*producer)
                                ? state(viewed_by(*producer)).base
                                : static_cast<Value>(index);
    }
    for_each_operation(trace.computation, [&](const Operation& operation) {
      if (operation.is<prim::Write>()) {
        written_.insert(state(operation.operands[0]).base);
      } else if (operation.is<prim::State>()) {
        initial_values_.insert(operation.operands[0]);
      }
      note_possible_aliases(operation);
    });
  }

 private:
  using Links = std::map<Value, std::set<Value>>;

  struct ValueState {
    Value base{};
    int writes = 0;  // to a base so far; for a view, to its base when the view was taken
    /// A write that may or may not have changed it.
    const Operation* spoiled_by = nullptr;
    /// The same, for a write that changes it in eager only where `doubt` holds.
    const Operation* doubted_by = nullptr;
    Expr doubt = 0;
    /// The bases that are views of it in eager, or that it is a view of, and where.
    std::vector<std::pair<Value, Expr>> twins;
  };

  ValueState& state(Value value) { return states_[static_cast<size_t>(value)]; }

  /// A DoubtfulCopy counts if it is `view(dtype)` and keeps every bit, as bool and float8 do not.
  bool is_view(const Operation& operation) const {
    if (!operation.is<prim::DoubtfulCopy>()) {
      return operation.is_view();
    }
    Value from = operation.operands[0];
    for (const Operation* step = source().producer(from);
         from != operation.operands[1] && step != nullptr && step->operands.size() == 1 &&
         step->is<prim::Reshape, prim::Convert, prim::External>();
         step = source().producer(from)) {
      from = step->operands[0];
    }
    const DType dtype = source().type(operation.results[0]).dtype;
    return from == operation.operands[1] && dtype != source().type(from).dtype &&
           dtype != DType::B8;
  }

  static Value viewed_by(const Operation& view) {
    return view.operands[view.is<prim::DoubtfulCopy>() ? 1 : 0];
  }

  /// The first operand of a DoubtfulCopy is out of date after a write, and is not needed.
  Tensors operands_of(const Operation& view) {
    return lookup_all(sublist(view.operands, view.is<prim::DoubtfulCopy>() ? 1 : 0));
  }

  /// A result of a branch or a loop may be another tensor, depending on the path taken.
  void note_possible_aliases(const Operation& operation) {
    const auto may_be = [&](Value value, Value other) {
      sources_[value].insert(state(other).base);
      sharers_[state(other).base].insert(value);
    };
    const auto* external = operation.as<prim::External>();
    for (size_t index = 0; index < operation.results.size(); ++index) {
      const Value result = operation.results[index];
      if (external != nullptr && external->may_alias) {
        for (const Value operand : operation.operands) {
          may_be(result, operand);
        }
      } else if (operation.is<prim::Branch>()) {
        may_be(result, operation.regions[0].results[index]);
        may_be(result, operation.regions[1].results[index]);
      } else if (!operation.regions.empty() && index < operation.operands.size()) {
        const Region& body = operation.regions.back();
        const Value next = state(body.results[index]).base;
        may_be(result, body.arguments[index]);
        may_be(result, next);
        may_be(body.arguments[index], operation.operands[index]);
        // What a trip makes afresh is not the tensor that the next trip makes.
        const Operation* maker = source().producer(next);
        if (next < body.arguments[0] || maker == nullptr || !maker->regions.empty()) {
          may_be(body.arguments[index], next);
        }
        for (size_t earlier = 0; earlier < index; ++earlier) {
          if (state(body.results[earlier]).base == next) {
            may_be(body.arguments[index], body.arguments[earlier]);
          }
        }
      } else if (!operation.regions.empty()) {
        // In TorchScript, the rows that a loop collects are the tensors themselves.
        const Region& body = operation.regions.back();
        const Value row = state(body.results[index]).base;
        for (size_t carried = 0; carried < body.arguments.size(); ++carried) {
          if (state(body.results[carried]).base == row || body.arguments[carried] == row) {
            may_be(result, body.arguments[carried]);
          }
        }
        const std::vector<Value> outer = operation.reads();
        if (std::any_of(outer.begin(), outer.end(),
                        [&](Value read) { return state(read).base == row; })) {
          may_be(result, row);
        }
      }
    }
  }

  static std::set<Value> reachable(std::set<Value> found, Links& links) {
    for (std::vector<Value> pending(found.begin(), found.end()); !pending.empty();) {
      const std::set<Value>& next = links[pending.back()];
      pending.pop_back();
      std::copy_if(next.begin(), next.end(), std::back_inserter(pending),
                   [&](Value each) { return found.insert(each).second; });
    }
    return found;
  }

  /// Marks what a write may have changed besides its own base, so that a later use is refused.
  void spoil_partners(const Operation& write) {
    const Value base = state(write.operands[0]).base;
    for (const Value other : reachable(reachable({base}, sources_), sharers_)) {
      const Operation* producer = source().producer(other);
      if (other != base) {
        state(other).spoiled_by = &write;
        if (producer != nullptr ? producer->is<prim::Weight, prim::State>() : is_input(other)) {
          refuse_spoiled(other);
        }
      }
    }
    for (const auto& [twin, shares] : state(base).twins) {
      state(twin).doubted_by = &write;
      state(twin).doubt = either(state(twin).doubt, shares);
      const Operation* producer = source().producer(twin);
      if (producer != nullptr ? producer->is<prim::Weight, prim::State>()
                              : is_input(twin) && shares == 1) {
        settle_doubt(twin);
      }
    }
  }

  void settle_doubt(Value base) {
    const Operation& write = *state(base).doubted_by;
    const Expr doubt = state(base).doubt;
    if (builder().simplify(doubt) == 1 || !builder().is_defined(doubt)) {
      state(base).spoiled_by = &write;
      refuse_spoiled(base);
    }
    builder().require(negate(doubt), fmt::format("{} would write through a view at this size, and "
                                                 "to a copy at others; clone the tensor first",
                                                 write.origin->describe()));
  }

  bool is_input(Value value) const {
    return std::any_of(source().inputs.begin(), source().inputs.end(), [&](const Port& input) {
      return input.kind == Port::Kind::Tensor && input.tensor == value;
    });
  }

  [[noreturn]] void refuse_spoiled(Value value) {
    throw Unsupported(
        "{} writes to a tensor that may or may not share memory with '{}'; clone it first, or "
        "use the operator that is not in place",
        state(value).spoiled_by->origin->describe(), one_line(source()[value].name));
  }

  void begin() override {
    for (const Port& input : source().inputs) {
      if (input.kind == Port::Kind::Tensor && written_.contains(input.tensor)) {
        targets_.emplace_back(input.tensor, lookup(input.tensor));
      }
    }
  }

  Tensor lookup(Value old) override {
    if (state(state(old).base).spoiled_by != nullptr) {
      refuse_spoiled(state(old).base);
    }
    if (state(state(old).base).doubted_by != nullptr) {
      settle_doubt(state(old).base);
    }
    std::vector<Value> stale;
    for (Value view = old; state(view).writes != state(state(view).base).writes;
         view = viewed_by(*source().producer(view))) {
      stale.push_back(view);
    }
    for (auto at = stale.rbegin(); at != stale.rend(); ++at) {
      const Operation& operation = *source().producer(*at);
      bind(*at, take_view(operation, operands_of(operation)));
    }
    return Rewriter::lookup(old);
  }

  Tensor take_view(const Operation& operation, const Tensors& operands) {
    ValueState& view = state(operation.results[0]);
    view.writes = state(view.base).writes;
    if (operation.is<prim::DoubtfulCopy>()) {
      return reinterpreted(operands.back(), source().type(operation.results[0]).dtype);
    }
    const auto* indexed = operation.as<prim::GatherView>();
    return builder().emit(indexed != nullptr ? prim::Gather{indexed->axis} : operation.primitive,
                          operands);
  }

  Tensors rewrite(const Operation& operation, const Tensors& operands) override {
    for (const Value result : operation.results) {
      state(result).spoiled_by = nullptr;
    }
    if (operation.is<prim::Copy>()) {
      return operands;
    }
    if (is_view(operation)) {
      return {take_view(operation, operands)};
    }
    if (const auto* copy = operation.as<prim::DoubtfulCopy>()) {
      const Value original = state(operation.operands[1]).base;
      state(original).twins.emplace_back(operation.results[0], copy->shares);
      state(operation.results[0]).twins.emplace_back(original, copy->shares);
      return {operands[0]};
    }
    if (operation.is<prim::Write>()) {
      write(operation, operands[1]);
      return {};
    }
    if (!operation.regions.empty()) {
      Tensors results = rewrite_regions(operation, operands);
      const size_t carried =
          (operation.is<prim::Branch>() ? operation.results : operation.operands).size();
      for (size_t index = 0; index < carried; ++index) {
        state(operation.results[index]).spoiled_by = nullptr;
      }
      return results;
    }
    Tensors results = keep(operation, operands);
    if (operation.is<prim::Weight, prim::State>() && written_.contains(operation.results[0])) {
      if (operation.is<prim::Weight>()) {
        results = {builder().emit(prim::State{}, results)};
      }
      targets_.emplace_back(operation.results[0], results[0]);
    } else if (operation.is<prim::Weight>() &&
               source().metadata->shared_state.contains(operation.as<prim::Weight>()->key) &&
               !initial_values_.contains(operation.results[0])) {
      results = {builder().emit(prim::State{}, results)};
    }
    return results;
  }

  /// The writes in the regions of `operation`.
  static std::vector<const Operation*> writes_in(const Operation& operation) {
    std::vector<const Operation*> writes;
    for (const Region& region : operation.regions) {
      for_each_operation(region, [&](const Operation& inner) {
        if (inner.is<prim::Write>()) {
          writes.push_back(&inner);
        }
      });
    }
    return writes;
  }

  /// An outer tensor that a region writes to becomes one more result, and in a loop is carried.
  Tensors rewrite_regions(const Operation& operation, const Tensors& operands) {
    if (const std::optional<Tensors> inlined = inline_if_decided(operation)) {
      return *inlined;
    }
    const std::vector<Value> reads = operation.reads();
    lookup_all(reads);  // a view taken inside a region could not be used outside
    const bool loops = !operation.is<prim::Branch>();
    std::vector<Value> written;
    for (const Operation* write : writes_in(operation)) {
      const Value base = state(write->operands[0]).base;
      if (std::find(written.begin(), written.end(), base) == written.end() &&
          std::any_of(reads.begin(), reads.end(),
                      [&](Value read) { return state(read).base == base; })) {
        written.push_back(base);
      }
      if (loops) {  // a read early in one trip comes after the writes of the trip before
        spoil_partners(*write);
      }
    }
    const Tensors before = lookup_all(written);
    const auto replace_written = [&](const Tensors& values) {
      for (size_t index = 0; index < written.size(); ++index) {
        bind(written[index], values[index]);
        ++state(written[index]).writes;
      }
    };
    const auto kept = static_cast<int>(loops ? operands.size() : operation.results.size());
    std::vector<Region> regions;
    for (const Region& old : operation.regions) {
      const bool is_test = operation.is<prim::While>() && regions.empty();
      const auto body = [&](const Tensors& arguments) {
        replace_written(loops ? sublist(arguments, kept) : before);
        for (const Value argument : old.arguments) {
          state(argument).spoiled_by = nullptr;
        }
        Tensors results = run_region(old, arguments);
        const Tensors after = lookup_all(written);
        if (is_test && after != sublist(arguments, kept)) {
          throw Unsupported("the condition of {} writes to a tensor", operation.origin->describe());
        }
        return is_test ? results
                       : joined(joined(sublist(results, 0, kept), after), sublist(results, kept));
      };
      regions.push_back(builder().region(
          operation.primitive, regions.size(),
          source().types(loops ? joined(old.arguments, written) : old.arguments), body));
    }
    const Tensors results = builder().emit_all(
        operation.primitive, loops ? joined(operands, before) : operands, std::move(regions));
    replace_written(sublist(results, kept));
    return joined(sublist(results, 0, kept),
                  sublist(results, kept + static_cast<int>(written.size())));
  }

  void write(const Operation& operation, Tensor value) {
    Value view = operation.operands[0];
    const Value base = state(view).base;
    spoil_partners(operation);
    for (; view != base; view = viewed_by(*source().producer(view))) {
      const Operation& taken = *source().producer(view);
      value = seen_from_below(taken, operands_of(taken), value, operation);
    }
    bind(base, value);
    ++state(base).writes;
  }

  /// What the operand of `view` holds once the view holds `value`.
  Tensor seen_from_below(const Operation& view, const Tensors& operands, Tensor value,
                         const Operation& write) {
    const Tensor whole = operands[0];
    if (view.is<prim::DoubtfulCopy>()) {
      return reshape(reinterpreted(value, whole.dtype()), whole.shape());
    }
    if (const auto* permutation = view.as<prim::Permute>()) {
      return permute(value, inverse(permutation->order));
    }
    if (const auto* part = view.as<prim::Slice>()) {
      return builder().emit(prim::Update{part->axis, part->start, part->step}, {whole, value});
    }
    if (const auto* indexed = view.as<prim::GatherView>()) {
      return scatter(whole, indexed->axis, sublist(operands, 1), value, Combiner::Replace);
    }
    if (!view.is<prim::Reshape>() &&
        !builder().facts().proves_equal(whole.count(), value.count())) {
      throw Unsupported("{} writes through an expanded tensor; clone it first",
                        write.origin->describe());
    }
    return reshape(value, whole.shape());
  }

  void add_writebacks() override {
    Rewriter::add_writebacks();
    for (const auto& [old, target] : targets_) {
      builder().add_writeback(target, lookup(old));
    }
  }

  std::vector<ValueState> states_;
  std::set<Value> written_;
  std::set<Value> initial_values_;
  std::vector<std::pair<Value, Tensor>> targets_;
  Links sources_;  // what each value may be
  Links sharers_;  // the reverse
};

}  // namespace

Trace remove_mutation(const Trace& trace) {
  const std::optional<Trace> joined = join_shared_weights(trace);
  return MutationRemover(joined ? *joined : trace).run("remove mutation");
}

}  // namespace symtrace
