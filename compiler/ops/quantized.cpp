// What PyTorch's quantisers write, as plain arithmetic. A pass finds the integer products in it.
#include <cfloat>

#include "compiler/ops/formulas.h"

namespace symtrace {
namespace {

/// A tensor, reshaped so that its scales and zero points broadcast against it.
struct Blocks {
  Tensor x;
  Shape parameters;

  Axes reduced() const {
    Axes axes = axis_range(0, x.rank());
    std::erase_if(axes, [&](int axis) { return parameters[axis] == x.size(axis); });
    return axes;
  }
};
using Blocking = Blocks (*)(Invocation& call);

Tensor subject(Invocation& call) {
  return call.tensor("input|w_int8");
}

Blocks per_tensor(Invocation& call) {
  return {subject(call), Shape(subject(call).rank(), 1)};
}

Blocks per_channel(Invocation& call) {
  const Tensor x = subject(call);
  const int axis = call.axis("axis", x.rank());
  return {x, replaced(Shape(x.rank(), 1), axis, x.size(axis))};
}

Blocks per_token(Invocation& call) {
  return {subject(call), joined(sublist(subject(call).shape(), 0, -1), {1})};
}

Blocks in_blocks(Tensor x, const Shape& block) {
  Shape split;
  Shape parameters;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr size = x.builder->simplify(block.at(axis));
    const bool is_whole = size == x.size(axis);
    parameters.push_back(is_whole ? 1 : floor_div(x.size(axis), size));
    split.push_back(is_whole ? size : parameters.back());
    if (!is_whole && size != 1) {
      split.push_back(size);
      parameters.emplace_back(1);
    }
  }
  return {reshape(x, split), parameters};
}

Blocks per_group(Invocation& call) {
  const Tensor x = subject(call);
  return in_blocks(x, {1, min(call.scalar("group_size", 128), x.size(-1))});
}

Blocks per_block(Invocation& call) {
  return in_blocks(subject(call), call.scalars("block_size"));
}

/// A number or a tensor, which may have one element for all the blocks.
Tensor parameter(Invocation& call, std::string_view name, const Blocks& blocks, DType dtype) {
  const auto* tensor = call[name].as<Tensor>();
  if (tensor == nullptr || tensor->count() == 0) {
    return fill(call.builder(), tensor == nullptr ? call.scalar(name, 0) : 0, dtype);
  }
  return convert(reshape(*tensor, tensor->count() == 1 ? Shape() : blocks.parameters), dtype);
}

std::pair<Expr, Expr> limits(Invocation& call, DType dtype) {
  const int64_t half = int64_t{1} << std::min<int64_t>(8 * rt::size_of(dtype) - 1, 31);
  const auto read = [&](std::string_view name, int64_t fallback) {
    const auto* tensor = call[name].as<Tensor>();
    return tensor != nullptr ? item(*tensor) : call.scalar(name, fallback);
  };
  const int64_t shift = dtype == DType::U8 ? half : 0;
  return {read("quant_min", shift - half), read("quant_max", shift + half - 1)};
}

Tensor rounded(Tensor x) {
  return map(Function::Rint, {x});
}

/// Where the operators differ in how they round.
struct Manner {
  /// Whether the scale is one Python float, whose inverse is rounded once.
  bool has_double_scale = false;
  bool adds_zero_first = false;
  /// Whether a half-precision input is rounded to its own type at each step.
  bool keeps_type = false;
};

Rule quantize_rule(Blocking blocking, Manner manner) {
  return [=](Invocation& call) {
    const Blocks blocks = blocking(call);
    const DType stored = call.get<DType>("dtype|output_dtype");
    const DType scale_type =
        manner.has_double_scale ? DType::F64 : call.tensor("scale|scales").dtype();
    const DType real =
        !manner.has_double_scale && scale_type == DType::F64 ? DType::F64 : DType::F32;
    const auto in = [](Tensor x, DType dtype) { return widen(convert(x, dtype)); };
    const DType step = manner.keeps_type && blocks.x.dtype() == scale_type ? scale_type : real;
    const Tensor inverse =
        in(1 / parameter(call, "scale|scales", blocks, compute_type(scale_type)), scale_type);
    const Tensor scaled = in(convert(blocks.x, real) * convert(inverse, real), step);
    const Tensor zero = parameter(call, "zero_point|zero_points", blocks, real);
    const Tensor whole = manner.adds_zero_first ? rounded(in(scaled + zero, step))
                                                : in(rounded(scaled) + zero, step);
    const auto [least, greatest] = limits(call, stored);
    return reshape(convert(clamp(whole, least, greatest), stored), subject(call).shape());
  };
}

Rule dequantize_rule(Blocking blocking) {
  return [=](Invocation& call) {
    const Blocks blocks = blocking(call);
    call.ignore("quant_min quant_max dtype input_dtype");
    const DType dtype =
        call.has("out_dtype|output_dtype") ? call.get<DType>("out_dtype|output_dtype") : DType::F32;
    const DType real = compute_type(dtype);
    const Tensor x =
        convert(blocks.x, real) - parameter(call, "zero_point|zero_points", blocks, real);
    return convert(
        reshape(x * parameter(call, "scale|scales", blocks, real), subject(call).shape()), dtype);
  };
}

/// The least and the greatest of each block, with zero between them.
std::pair<Tensor, Tensor> extent_of(const Blocks& blocks) {
  const Tensor x = widen(blocks.x);
  return {minimum(reduce(x, Combiner::Min, blocks.reduced()), 0),
          maximum(reduce(x, Combiner::Max, blocks.reduced()), 0)};
}

/// `mapping` is one of torchao's. Each step is rounded to the type of the input, as there.
std::pair<Tensor, Tensor> choose(const Blocks& blocks, std::string_view mapping, Expr least,
                                 Expr greatest, Expr epsilon) {
  const auto own = [&](Tensor x) { return widen(convert(x, blocks.x.dtype())); };
  const auto [low, high] = extent_of(blocks);
  if (mapping == "ASYMMETRIC") {
    const Tensor scale = own(maximum(own(own(high - low) / (greatest - least)), epsilon));
    return {scale, clamp(own(least - rounded(own(low / scale))), least, greatest)};
  }
  if (mapping != "SYMMETRIC" && mapping != "SYMMETRIC_NO_CLIPPING_ERR") {
    throw Unsupported("the mapping '{}' is not supported", one_line(mapping));
  }
  const Tensor scale = mapping == "SYMMETRIC" ? maximum(-low, high) / true_div(greatest - least, 2)
                                              : maximum(low / least, high / greatest);
  const Expr middle = to_integer(ExprKind::Truncate, true_div(greatest + least + 1, 2));
  return {own(maximum(own(scale), epsilon)),
          fill(*scale.builder, middle, scale.dtype(), scale.shape())};
}

Argument choose_affine(Invocation& call) {
  const Tensor x = subject(call);
  const Blocks blocks = per_block(call);
  const std::string mapping = call.text("mapping_type", "");
  const auto [least, greatest] = limits(call, call.get<DType>("target_dtype"));
  const Expr tiny = Expr::real(x.dtype() == DType::F16 ? 0x1p-14 : FLT_MIN);
  const auto [scale, zero] = choose(blocks, mapping, least, greatest, call.scalar("eps", tiny));
  const Shape block = call.scalars("block_size");
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (call.flag("keepdim") || block[axis] == 1 || block[axis] != x.size(axis)) {
      shape.push_back(block[axis] == x.size(axis) ? 1 : floor_div(x.size(axis), block[axis]));
    }
  }
  call.set_default("scale_dtype", x.dtype());
  call.set_default("zero_point_dtype", mapping == "ASYMMETRIC" ? DType::I32 : x.dtype());
  return Tensors{convert(reshape(scale, shape), call.get<DType>("scale_dtype")),
                 convert(reshape(zero, shape), call.get<DType>("zero_point_dtype"))};
}

Rule choose_per_tensor(bool is_symmetric) {
  return [=](Invocation& call) {
    const DType stored = call.get<DType>("dtype");
    const auto [least, greatest] = limits(call, stored);
    auto [scale, zero] = choose(per_tensor(call), is_symmetric ? "SYMMETRIC" : "ASYMMETRIC", least,
                                greatest, call.scalar("eps"));
    zero = is_symmetric ? fill(call.builder(), stored == DType::U8 ? 128 : 0, DType::I64) : zero;
    return Tensors{convert(reshape(scale, {1}), DType::F64), as_index(reshape(zero, {1}))};
  };
}

Argument choose_per_token(Invocation& call) {
  call.ignore("dtype");
  const auto [low, high] = extent_of(per_token(call));
  const Tensor scale = maximum(maximum(-low, high), 1e-5) / INT8_MAX;
  return Tensors{convert(scale, DType::F64), fill(call.builder(), 0, DType::I64, scale.shape())};
}

Argument choose_per_token_asymmetric(Invocation& call) {
  call.ignore("dtype");
  const auto [low, high] = extent_of(per_token(call));
  const Tensor scale = maximum((high - low) / UINT8_MAX, FLT_EPSILON);
  const Tensor from_low = low / scale;
  const Tensor from_high = high / scale;
  const Tensor zero = where((INT8_MIN + from_low) + (INT8_MAX + from_high) > 0, INT8_MIN - from_low,
                            INT8_MAX - from_high);
  return Tensors{convert(scale, DType::F64), as_index(rounded(clamp(zero, INT8_MIN, INT8_MAX)))};
}

/// `weights` are [columns, depth].
Tensor multiply(Tensor x, Tensor weights) {
  return x.builder->emit(prim::MatMul{}, {convert(x, weights.dtype()), transpose(weights, 0, 1)});
}

/// PyTorch packs nibbles for the vectors of the CPU that it runs on, and records nothing of that.
/// The front end adds the argument. Fewer columns than a block are packed alike on every CPU.
std::string packing_capability(Invocation& call) {
  constexpr int64_t kLeastBlock = 32;
  std::string given = call.text("packing", "");
  if (given.empty() && !call.builder().proves(less(call.tensor("mat2").size(0), kLeastBlock))) {
    throw BadInput(
        "PyTorch packs the weights of aten._weight_int4pack_mm_for_cpu differently for each kind "
        "of CPU, and the file does not say which. Pass --int4-packing with avx512, avx2 or "
        "default, as torch.backends.cpu.get_cpu_capability() says where they were packed");
  }
  return given;
}

/// Each block of columns is [depth, its bytes]. In a whole block for vectors, the high nibbles are
/// its second half; otherwise they are its odd columns.
Tensor unpacked_nibbles(Tensor packed, const std::string& capability) {
  const Expr block = capability == "avx512" ? 64 : 32;
  const Expr depth = 2 * packed.size(1);
  const Expr rest = mod(packed.size(0), block);
  const auto part = [&](Expr first, Expr blocks, Expr width, bool in_halves) {
    const Tensor bytes =
        reshape(slice(packed, 0, first, blocks * width), {blocks, depth, floor_div(width, 2)});
    const int axis = in_halves ? 2 : 3;
    const Tensor high = invoke("bitwise_right_shift", bytes, {{"other", Expr(4)}});
    const Tensor both = concat({insert_axis(bytes & 15, axis), insert_axis(high, axis)}, axis);
    return reshape(transpose(reshape(both, {blocks, depth, width}), 1, 2), {blocks * width, depth});
  };
  Tensors parts;
  if (rest != packed.size(0)) {
    parts.push_back(
        part(0, floor_div(packed.size(0), block), block, capability.starts_with("avx")));
  }
  if (rest != 0) {
    parts.push_back(part(packed.size(0) - rest, 1, rest, false));
  }
  return concat(parts, 0);
}

Argument nibble_product(Invocation& call) {
  const Tensor whole = unpacked_nibbles(call.tensor("mat2"), packing_capability(call));
  const Blocks blocks = in_blocks(whole, {1, call.scalar("qGroupSize")});
  const auto of_blocks = [&](int which) {
    return reshape(transpose(pick(widen(call.tensor("qScaleAndZeros")), 2, which), 0, 1),
                   blocks.parameters);
  };
  const Tensor weights = (convert(blocks.x, DType::F32) - 8) * of_blocks(0) + of_blocks(1);
  return convert(multiply(call.tensor(), reshape(weights, whole.shape())), call.tensor().dtype());
}

/// The front end gives a tensor subclass as a list of names and tensors.
Argument inner_tensor(Invocation& call) {
  const auto& parts = call.get<Arguments>("src_subclass_tensor");
  const std::string wanted = call.text("attr", "");
  for (size_t index = 0; index + 1 < parts.size(); index += 2) {
    if (const auto* name = parts[index].as<std::string>(); name != nullptr && *name == wanted) {
      return parts[index + 1];
    }
  }
  throw Unsupported("the weight has no part '{}' of a type that is supported", one_line(wanted));
}

}  // namespace

void add_quantized(Registry& registry) {
  const auto add = [&](std::string_view name, const Rule& rule) {
    registry.add(fmt::format("quantized_decomposed.{}", name), rule);
  };
  add("quantize_per_tensor", quantize_rule(per_tensor, {.has_double_scale = true}));
  add("quantize_per_channel", quantize_rule(per_channel, {}));
  add("quantize_per_token", quantize_rule(per_token, {false, true, true}));
  add("quantize_per_channel_group", quantize_rule(per_group, {false, true, true}));
  add("dequantize_per_tensor", dequantize_rule(per_tensor));
  add("dequantize_per_channel", dequantize_rule(per_channel));
  add("dequantize_per_token", dequantize_rule(per_token));
  add("dequantize_per_channel_group", dequantize_rule(per_group));
  add("choose_qparams", choose_per_tensor(false));
  add("choose_qparams_symmetric", choose_per_tensor(true));
  add("choose_qparams_per_token", choose_per_token);
  add("choose_qparams_per_token_asymmetric", choose_per_token_asymmetric);
  add("_choose_qparams_per_token_asymmetric_impl", choose_per_token_asymmetric);
  registry.add("torchao.choose_qparams_affine", choose_affine);
  registry.add("torchao.quantize_affine", quantize_rule(per_block, {.keeps_type = true}));
  registry.add("torchao.dequantize_affine", dequantize_rule(per_block));
  registry.add("export.access_subclass_inner_tensor", inner_tensor, Aliasing::Always);
  registry.add("_weight_int4pack_mm_for_cpu", nibble_product);
  registry.add("_weight_int8pack_mm", [](Invocation& call) {
    const Tensor sums = multiply(call.tensor(), convert(call.tensor("mat2"), DType::F32));
    return convert(sums * widen(call.tensor("scales")), call.tensor().dtype());
  });
  registry.add("_int_mm", [](Invocation& call) {
    return call.builder().emit(prim::MatMul{}, {convert(call.tensor(), DType::I32),
                                                convert(call.tensor("mat2"), DType::I32)});
  });
}

}  // namespace symtrace
