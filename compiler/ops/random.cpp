// Random numbers and dropout. Each element is a function of a seed and its own position, so the
// operators fuse like any other, and no thread count changes a result.
#include <numbers>

#include "compiler/ops/formulas.h"

namespace symtrace {
namespace {

Tensor random_bits(Builder& builder, const Shape& shape) {
  const Expr seed = builder.fresh_symbol("seed");
  builder.emit_all(prim::Seed{seed});
  return map(Function::RandomBits, {seed, reshape(iota(builder, product(shape)), shape)});
}

/// The lowest bits, as many as `dtype` has digits, as a number in [0, 1).
Tensor fraction(Tensor bits, DType dtype) {
  constexpr int kDigits[] = {53, 24, 11, 8};
  const int digits = kDigits[static_cast<int>(float_type(dtype))];
  const Tensor kept = bits & Expr((int64_t{1} << digits) - 1);
  // Vectors convert from i32 in one step, and from i64 only lane by lane.
  return convert(dtype == DType::F64 ? kept : convert(kept, DType::I32),
                 compute_type(float_type(dtype))) *
         std::ldexp(1.0, -digits);
}

/// By Box and Muller's transform.
Tensor normal(Builder& builder, const Shape& shape, DType dtype) {
  dtype = compute_type(dtype);
  const Tensor radius = sqrt(log(1 - uniform(builder, shape, dtype)) * -2);
  return radius * map(Function::Cos, {uniform(builder, shape, dtype) * (2 * std::numbers::pi)});
}

using Draw = std::function<Tensor(Invocation& call, const Shape& shape, DType dtype)>;

/// Takes the shape and the type from `size` and `dtype`, or else from `self`.
Rule drawing_rule(const Draw& draw, DType usual = DType::F32) {
  return [=](Invocation& call) {
    const auto like = call.optional_tensor("self");
    const DType dtype = call.dtype(like ? like->dtype() : usual);
    return convert(
        draw(call, call.has("size") ? call.scalars("size") : call.tensor().shape(), dtype), dtype);
  };
}

Tensor integers(Invocation& call, const Shape& shape, DType /*dtype*/) {
  const Expr low = call.scalar("low|from", 0);
  const Expr count = call.scalar("high|to") - low;
  call.builder().require(less(0, count));
  return map(Function::Remainder, {random_bits(call.builder(), shape) & Expr(INT64_MAX), count}) +
         low;
}

Argument normal_with(Invocation& call) {
  Builder& builder = call.builder();
  const Arguments given = {call["self"], call["mean"], call["std"]};
  Shape shape = call.has("size") ? call.scalars("size") : Shape();
  for (const Argument& argument : given) {
    shape = argument.as<Tensor>() != nullptr
                ? broadcast_shapes(builder, shape, argument.as<Tensor>()->shape())
                : shape;
  }
  const DType dtype = call.dtype(float_type(result_type(joined(given, {Expr::real(0)}))));
  const Tensor deviation = as_operand(builder, given[2].is_none() ? Expr(1) : given[2], dtype);
  expect_within(deviation >= 0, 1, 1, "a standard deviation is negative");
  return convert(normal(builder, shape, dtype) * deviation +
                     as_operand(builder, given[1].is_none() ? Expr(0) : given[1], dtype),
                 dtype);
}

Argument bernoulli(Invocation& call) {
  const Tensor x = call.tensor();
  const Tensor chance = as_tensor(call.builder(), call.has("p") ? call["p"] : x, DType::F64);
  expect_within((chance >= 0) & (chance <= 1), 1, 1, "a probability is not between 0 and 1");
  return convert(uniform(call.builder(), x.shape(), DType::F64) < chance, x.dtype());
}

Argument multinomial(Invocation& call) {
  Builder& builder = call.builder();
  const Tensor weights = convert(call.tensor(), DType::F64);
  const int last = weights.rank() - 1;
  const Expr count = call.scalar("num_samples");
  const bool replaces = call.flag("replacement");
  const Tensor running = scan(weights, Combiner::Sum, last);
  builder.require(less(0, weights.size(last)));
  const Tensor total =
      replaces ? slice(running, last, weights.size(last) - 1, 1) : sum(weights, {last});
  const Tensor least = reduce(widen(call.tensor()), Combiner::Min, {last});
  expect_within((least >= 0) & (total > 0) & (total < INFINITY), 1, 1,
                "the weights are not finite and positive");
  if (replaces) {
    const Tensor points = uniform(builder, replaced(weights.shape(), last, count), DType::F64);
    return count_before(running, points * total, true);
  }
  // The first to ring of clocks that each ring at their weight's rate.
  return builder.emit(prim::ArgSort{false, count},
                      {-log1p(-uniform(builder, weights.shape(), DType::F64)) / weights});
}

Tensor keeps(Invocation& call, const Shape& shape) {
  const Expr chance = call.scalar("p");
  call.builder().require(both(less_equal(0, chance), less_equal(chance, 1)));
  return uniform(call.builder(), shape, DType::F32) >= chance;
}

Tensor kept_and_scaled(Invocation& call, Tensor kept) {
  const Expr share = 1 - call.scalar("p");
  const Tensor x = widen(call.tensor());
  return convert(x * where(kept, 1 / Operand(share).beside(x), 0), call.tensor().dtype());
}

Rule dropout_rule(bool of_channels, bool keeps_moments) {
  return [=](Invocation& call) {
    const Tensor x = call.tensor();
    const Expr chance = call.scalar("p");
    if (!call.flag("train", true) || chance.number() == 0) {
      return x;
    }
    const int varying = of_channels ? std::min(x.rank(), 2) : x.rank();
    const Tensor kept = padded_to_rank(keeps(call, sublist(x.shape(), 0, varying)), x.rank());
    if (!keeps_moments || chance.number() == 1) {
      return kept_and_scaled(call, kept);
    }
    const Expr saturation = Expr::real(-1.7580993408473766);  // of SELU
    const Expr gain = true_div(1, sqrt((saturation * saturation * chance + 1) * (1 - chance)));
    return convert((where(kept, widen(x), saturation) - saturation * chance) * gain, x.dtype());
  };
}

}  // namespace

Tensor uniform(Builder& builder, const Shape& shape, DType dtype) {
  return fraction(random_bits(builder, shape), dtype);
}

void add_random(Registry& registry) {
  registry.add("rand rand_like uniform",
               drawing_rule([](Invocation& call, const Shape& shape, DType dtype) {
                 const Expr low = call.scalar("from", 0);
                 return uniform(call.builder(), shape, dtype) * (call.scalar("to", 1) - low) + low;
               }));
  registry.add("randn randn_like",
               drawing_rule([](Invocation& call, const Shape& shape, DType dtype) {
                 return normal(call.builder(), shape, dtype);
               }));
  registry.add("exponential",
               drawing_rule([](Invocation& call, const Shape& shape, DType /*dtype*/) {
                 // Half a step up, so that it is never 0.
                 return -log1p(-(uniform(call.builder(), shape, DType::F64) + 0x1p-54)) /
                        call.scalar("lambd", 1);
               }));
  registry.add("randint randint_like random", drawing_rule(integers, DType::I64));
  registry.add("normal normal_functional", normal_with);
  registry.add("bernoulli", bernoulli);
  registry.add("multinomial", multinomial);
  registry.add("randperm", [](Invocation& call) {
    return convert(stable_order(random_bits(call.builder(), {call.scalar("n")})),
                   call.dtype(DType::I64));
  });
  registry.add("dropout", dropout_rule(false, false), Aliasing::Always);
  registry.add("feature_dropout", dropout_rule(true, false), Aliasing::Always);
  registry.add("alpha_dropout", dropout_rule(false, true), Aliasing::Always);
  registry.add("feature_alpha_dropout", dropout_rule(true, true), Aliasing::Always);
  registry.add("native_dropout", [](Invocation& call) {
    const Tensor kept = keeps(call, call.tensor().shape());
    return call.flag("train", true) ? Tensors{kept_and_scaled(call, kept), kept}
                                    : Tensors{call.tensor(), Operand(1).beside(kept)};
  });
  registry.add("native_dropout_backward", [](Invocation& call) {
    const Tensor kept = invoke("mul", call.tensor("grad_output"), {{"other", call["mask"]}});
    return invoke("mul", kept, {{"other", call["scale"]}});
  });
}

}  // namespace symtrace
