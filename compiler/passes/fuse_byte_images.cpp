#include <cmath>

#include "compiler/passes/byte_layers.h"
#include "compiler/passes/model_bytes.h"
#include "compiler/passes/quantization.h"
#include "compiler/trace/rewriter.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

using rt::ByteTable;

/// A value, times a factor for each channel.
struct Multiple {
  Value value;
  Tensor factor;
};

/// The sums of a ByteConvolution, an image of bytes, and a constant for each channel.
struct Combination {
  std::optional<Multiple> sums;
  std::optional<Multiple> bytes;
  Tensor constant;

  Combination times(Tensor factor) const {
    const auto scaled = [&](const std::optional<Multiple>& term) {
      return term ? std::optional(Multiple{term->value, term->factor * factor}) : std::nullopt;
    };
    return {scaled(sums), scaled(bytes), constant * factor};
  }

  std::optional<Combination> plus(const Combination& other) const {
    if ((sums && other.sums) || (bytes && other.bytes)) {
      return std::nullopt;
    }
    return {{sums ? sums : other.sums, bytes ? bytes : other.bytes, constant + other.constant}};
  }
};

class TailFuser : public Rewriter {
 public:
  explicit TailFuser(const Trace& trace) : Rewriter(trace), constants_(constant_values(trace)) {
    builder().share_repeats();
    for_each_operation(trace.computation, [&](const Operation& operation) {
      const std::vector<Value> reads = operation.reads();
      uses_.insert(reads.begin(), reads.end());
    });
    const std::vector<Value> returned = trace.returned();
    uses_.insert(returned.begin(), returned.end());
  }

 private:
  Tensors rewrite(const Operation& operation, const Tensors& operands) override {
    const auto* rounding = operation.as<prim::RoundToBytes>();
    const bool may_fuse =
        rounding != nullptr && !rounding->notes_faint &&
        source().type(operation.results[0]).shape == source().type(operation.operands[0]).shape;
    const Tensors results = may_fuse ? fused(operation.operands[0], operands[1]) : Tensors();
    return results.empty() ? keep(operation, operands) : results;
  }

  Tensor number(double value) { return fill(builder(), Expr::real(value), DType::F32, {1}); }

  const Operation* applying(Value value, Function function) const {
    const Operation* const producer = source().producer(value);
    return producer != nullptr && producer->primitive == Primitive(prim::Map{function}) ? producer
                                                                                        : nullptr;
  }

  /// As f32[channels] or f32[1], if it is known at compile time and the same for all pixels.
  std::optional<Tensor> parameter(Value value) {
    const Operation* const producer = source().producer(value);
    if (const auto* filled = producer != nullptr ? producer->as<prim::Fill>() : nullptr) {
      return convert(fill(builder(), filled->value, filled->dtype, {1}), DType::F32);
    }
    value = producer != nullptr && producer->is<prim::Broadcast>() ? producer->operands[0] : value;
    const Shape& shape = source().type(value).shape;
    if (!constants_.contains(value) || product(sublist(shape, 0, -1)) != 1) {
      return std::nullopt;
    }
    return convert(reshape(lookup(value), {shape.back()}), DType::F32);
  }

  /// `is_shared` if something else reads what this is part of. Sums would then be made twice.
  std::optional<Combination> combination(Value value, bool is_shared, int depth = 24) {
    if (const std::optional<Tensor> constant = parameter(value)) {
      return Combination{.constant = *constant};
    }
    const Operation* const producer = source().producer(value);
    if (producer == nullptr || depth == 0) {
      return std::nullopt;
    }
    if (producer->is<prim::ByteConvolution>()) {
      return is_shared || producer->results.size() != 1
                 ? std::nullopt
                 : std::optional(Combination{.sums = {{value, number(1)}}, .constant = number(0)});
    }
    const auto of_operand = [&](size_t index) {
      const Value operand = producer->operands[index];
      return combination(operand, is_shared || uses_.count(operand) > 1, depth - 1);
    };
    const bool is_real = source().type(value).dtype == DType::F32;
    if (producer->is<prim::Convert>() && is_real) {
      const Value whole = producer->operands[0];
      if (source().type(whole).dtype == DType::U8) {
        return Combination{.bytes = {{whole, number(1)}}, .constant = number(0)};
      }
      return source().type(whole).dtype == DType::I32 ? of_operand(0) : std::nullopt;
    }
    if (applying(value, Function::Multiply) != nullptr && is_real) {
      const size_t place = parameter(producer->operands[1]) ? 1 : 0;
      const std::optional<Tensor> factor = parameter(producer->operands[place]);
      const auto other = factor ? of_operand(1 - place) : std::nullopt;
      return other ? std::optional(other->times(*factor)) : std::nullopt;
    }
    const bool subtracts = applying(value, Function::Subtract) != nullptr;
    const auto first =
        subtracts || applying(value, Function::Add) != nullptr ? of_operand(0) : std::nullopt;
    const auto second = first ? of_operand(1) : std::nullopt;
    return second ? first->plus(subtracts ? second->times(number(-1)) : *second) : std::nullopt;
  }

  /// What `value` is the ReLU of, if nothing else reads that.
  std::optional<Value> before_relu(Value value) const {
    const auto is_zero = [&](Value each) {
      const Operation* const producer = source().producer(each);
      return producer != nullptr && producer->is<prim::Fill>() &&
             producer->as<prim::Fill>()->value.number() == 0;
    };
    const Operation* const choice = applying(value, Function::Where);
    const Operation* const test =
        choice != nullptr ? applying(choice->operands[0], Function::Less) : nullptr;
    return test != nullptr && test->operands[0] == choice->operands[2] &&
                   is_zero(test->operands[1]) && is_zero(choice->operands[1]) &&
                   uses_.count(test->results[0]) == 1 && uses_.count(test->operands[0]) == 2
               ? std::optional(test->operands[0])
               : std::nullopt;
  }

  /// Takes the outermost bounds off a value, from `low` to `high`. Says whether nothing else reads
  /// what is left.
  bool take_bounds(Value& value, Tensor& low, Tensor& high) {
    for (bool is_own = uses_.count(value) == 1; is_own;) {
      const Operation* const lower = applying(value, Function::Maximum);
      const Operation* const either = lower != nullptr ? lower : applying(value, Function::Minimum);
      const auto bound = either != nullptr ? parameter(either->operands[1]) : std::nullopt;
      if (bound) {
        (lower != nullptr ? low : high) = clamp(*bound, low, high);
        value = either->operands[0];
        is_own = uses_.count(value) == 1;
      } else if (const std::optional<Value> inner = before_relu(value)) {
        low = clamp(number(0), low, high);
        value = *inner;
      } else {
        return true;
      }
    }
    return false;
  }

  /// Gives nothing if `value` needs more than a table can say.
  Tensors fused(Value value, Tensor table) {
    Tensor low = number(-INFINITY);
    Tensor high = number(INFINITY);
    const auto real = take_bounds(value, low, high) ? combination(value, false) : std::nullopt;
    if (!real || !real->sums) {
      return {};
    }
    const auto row = [&](int index) { return pick(table, 0, index); };
    const Combination steps = real->times(row(ByteTable::kScale));
    const auto in_steps = [&](Tensor bound) {
      return clamp(map(Function::Rint, {bound * row(ByteTable::kScale)}) + row(ByteTable::kShift),
                   row(ByteTable::kLow), row(ByteTable::kHigh));
    };
    const Tensors ends = {in_steps(low), in_steps(high)};
    const Tensors rows = {steps.sums->factor, steps.constant + row(ByteTable::kShift),
                          minimum(ends[0], ends[1]), maximum(ends[0], ends[1]),
                          steps.bytes ? steps.bytes->factor : number(0)};
    const Operation& convolution = *source().producer(steps.sums->value);
    Tensors operands = joined(lookup_all(convolution.operands), {byte_table(table.size(1), rows)});
    if (steps.bytes) {
      operands.push_back(lookup(steps.bytes->value));
    }
    builder().set_origin(convolution.origin);
    return builder().emit_all(convolution.primitive, operands);
  }

  std::set<Value> constants_;
  std::unordered_multiset<Value> uses_;
};

}  // namespace

std::optional<Trace> fuse_byte_images(const Trace& trace) {
  bool has_sums = false;
  for_each_operation(trace.computation, [&](const Operation& operation) {
    has_sums = has_sums || operation.is<prim::ByteConvolution>();
  });
  if (!has_sums) {
    return std::nullopt;
  }
  const Trace rounded = recognize_model_bytes(trace);
  return TailFuser(rounded).run("fuse byte images");
}

}  // namespace symtrace
