// Quantised operators, as plain arithmetic. A pass finds the integer products in it.
#include "compiler/frontend/onnx/rules.h"

namespace symtrace::from_onnx {
namespace {

/// The integers of an input, of any width.
Tensor integers_of(Node& node, size_t input) {
  const Wire& wire = node.wire(input);
  return wire.kind == Wire::Kind::Tensor ? wire.tensor : wire.plain();
}

/// A scale or a zero point, to broadcast against `x`. It is one number, a vector along `axis`, or
/// has the rank of `x`.
Tensor beside(Tensor parameter, Tensor x, int axis, DType dtype) {
  parameter = convert(parameter, dtype);
  if (parameter.count() == 1) {
    return reshape(parameter, {});
  }
  return parameter.rank() == 1
             ? padded_to_rank(parameter, x.rank() - axes_from({axis}, x.rank())[0])
             : parameter;
}

Tensor centred(Node& node, size_t input, size_t zero, int axis, DType dtype) {
  const Tensor x = convert(integers_of(node, input), dtype);
  return node.has(zero) ? x - beside(integers_of(node, zero), x, axis, dtype) : x;
}

/// Applies `formula` to `x` and to parameters that have an element for each `block` along `axis`.
Tensor in_blocks(Tensor x, int axis, Expr block, Tensors parameters,
                 const std::function<Tensor(Tensor x, const Tensors& parameters)>& formula) {
  const Expr blocks = ceil_div(x.size(axis), block);
  const bool are_whole = x.builder->proves(equal(blocks * block, x.size(axis)));
  for (Tensor& parameter : parameters) {
    if (parameter.rank() > 0) {
      parameter = reshape(parameter, replaced(x.shape(), axis, blocks));
      parameter = are_whole ? insert_axis(parameter, axis + 1)
                            : gather(parameter, axis, {iota(*x.builder, x.size(axis)) / block});
    }
  }
  Shape split = replaced(x.shape(), axis, block);
  split.insert(split.begin() + axis, blocks);
  return reshape(formula(are_whole ? reshape(x, split) : x, parameters), x.shape());
}

Tensor from_integers(Tensor x, const Tensors& scale_and_zero) {
  return (convert(x, DType::F32) - scale_and_zero[1]) * scale_and_zero[0];
}

Tensor to_integers(Tensor x, const Tensors& scale_and_zero, const ElementType& type) {
  const auto [least, greatest] = type.limits();
  const Tensor whole =
      map(Function::Rint, {convert(x, DType::F32) / scale_and_zero[0]}) + scale_and_zero[1];
  return convert(clamp(whole, Expr(least), Expr(greatest)), type.dtype);
}

/// For QuantizeLinear and DequantizeLinear.
Tensor by_parameters(Node& node, Tensor x,
                     const std::function<Tensor(Tensor, const Tensors&)>& formula) {
  Tensors parameters = {convert(node.tensor(1), DType::F32),
                        node.has(2) ? convert(integers_of(node, 2), DType::F32)
                                    : fill(node.builder(), 0, DType::F32)};
  node.ignore("axis");  // one scale needs none
  const int axis =
      parameters[0].count() == 1 && !node.flag("block_size") ? 0 : node.axis("axis", x.rank(), 1);
  if (node.flag("block_size")) {
    return in_blocks(x, axis, node.positive("block_size"), parameters, formula);
  }
  for (Tensor& parameter : parameters) {
    parameter = beside(parameter, x, axis, DType::F32);
  }
  return formula(x, parameters);
}

Wires quantize(Node& node) {
  node.ignore("saturate");  // it concerns float8
  const int64_t code = node.integer("output_dtype", 0);
  const ElementType type =
      node.has(2) ? node.wire(2).type : (code != 0 ? element_type(code) : ElementType{DType::U8});
  if (node.dtype("precision", DType::F32) != DType::F32 || !is_integer(type.dtype)) {
    throw Unsupported("only rounding to integers, by way of float, is supported");
  }
  return Wire(
      by_parameters(node, node.tensor(),
                    [&](Tensor x, const Tensors& given) { return to_integers(x, given, type); }),
      type);
}

/// The bytes, their scale and their zero point.
Tensors fitted_to_bytes(Tensor x) {
  const Tensor low = reshape(minimum(reduce(x, Combiner::Min, axis_range(0, x.rank())), 0), {});
  const Tensor high = reshape(maximum(reduce(x, Combiner::Max, axis_range(0, x.rank())), 0), {});
  const Tensor scale = where(equals(high, low), 1, (high - low) / UINT8_MAX);
  const Tensor zero = map(Function::Rint, {clamp(-low / scale, 0, UINT8_MAX)});
  return {to_integers(x, {scale, zero}, {DType::U8}), scale, convert(zero, DType::U8)};
}

/// By the node's inputs at `scale` and after it. Without a zero point, to the type of the first.
Tensor requantized(Node& node, Tensor x, size_t scale) {
  const auto number = [&](size_t input) {
    return reshape(convert(node.tensor(input), DType::F32), {});
  };
  const bool has_zero = node.has(scale + 1);
  return to_integers(
      x, {number(scale), has_zero ? number(scale + 1) : fill(node.builder(), 0, DType::F32)},
      {node.tensor(has_zero ? scale + 1 : 0).dtype()});
}

/// Of an input that its scale and its zero point follow.
Tensor numbers_of(Node& node, size_t input, int axis = 0) {
  return dequantized(node, input, input + 1, input + 2, axis);
}

/// A bias of i32 counts in the product of the two factors' scales.
Tensor bias_of(Node& node, size_t input) {
  const auto scale = [&](size_t each) { return flatten(convert(node.tensor(each), DType::F32)); };
  return convert(node.tensor(input), DType::F32) * (scale(1) * scale(4));
}

Wires quantized_convolution(Node& node) {
  const Tensor image = numbers_of(node, 0);
  const Tensor sums = convolved(node, image, numbers_of(node, 3));
  return requantized(
      node, node.has(8) ? sums + padded_to_rank(bias_of(node, 8), sums.rank() - 1) : sums, 6);
}

Wires quantized_general_product(Node& node) {
  const Tensor left = numbers_of(node, 0);
  Tensor result = general_product(node, left, numbers_of(node, 3, node.flag("transB") ? 0 : 1), {});
  result = node.has(6) ? result + bias_of(node, 6) * node.real("alpha", 1) : result;
  return node.has(7) ? requantized(node, result, 7) : result;
}

Tensor plus_input(Node& node, Tensor x, size_t bias) {
  return node.has(bias) ? binary("add", x, node.tensor(bias)) : x;
}

/// The integers that each byte holds, from its low bits up, along the last axis.
Tensor unpacked(Tensor bytes, int64_t bits) {
  if (bytes.dtype() != DType::U8 || (bits != 2 && bits != 4 && bits != 8)) {
    throw Unsupported("only bytes that hold integers of 2, 4 or 8 bits are supported");
  }
  Tensors parts;
  for (int64_t shift = 0; shift < 8; shift += bits) {
    parts.push_back(insert_axis(
        map(Function::ShiftRight, {bytes, Expr(shift)}) & Expr((1 << bits) - 1), bytes.rank()));
  }
  return bits == 8 ? bytes
                   : reshape(concat(parts, bytes.rank()), replaced(bytes.shape(), bytes.rank() - 1,
                                                                   bytes.size(-1) * (8 / bits)));
}

Wires narrow_product(Node& node) {
  const int64_t bits = node.integer("bits", 4);
  const Expr columns = node.positive("N");
  const Expr depth = node.positive("K");
  const Expr block = node.positive("block_size");
  const Expr blocks = ceil_div(depth, block);
  node.ignore("accuracy_level");  // it only allows narrower activations, as --activations does
  const auto by_column = [&](size_t input) {
    return reshaped(node.tensor(input), {columns, -1}, false);
  };
  const Tensor integers = unpacked(by_column(1), bits);
  Tensor zero = fill(node.builder(), 1 << (bits - 1), DType::F32);
  if (node.has(3)) {
    zero = convert(
        slice(is_float(node.tensor(3).dtype()) ? by_column(3) : unpacked(by_column(3), bits), 1, 0,
              blocks),
        DType::F32);
  }
  const Tensor weights =
      in_blocks(integers, 1, block, {convert(by_column(2), DType::F32), zero}, from_integers);
  const Tensor x = node.tensor();
  const Tensor whole = pad(convert(x, DType::F32), x.rank() - 1, 0, blocks * block - depth);
  return plus_input(node, convert(matrix_product(whole, transpose(weights, 0, 1)), x.dtype()), 5);
}

Wires narrow_lookup(Node& node) {
  const int64_t bits = node.integer("bits", 4);
  const bool is_packed = node.wire(0).type.narrow_bits == 0;
  const auto opened = [&](Tensor x) { return is_packed ? unpacked(x, bits) : x; };
  const int rank = integers_of(node, 0).rank();
  const int along = node.axis("gather_axis", rank, 0);
  const int axis = node.axis("quantize_axis", rank, 1);
  if (along == axis || (is_packed && axis != rank - 1)) {
    throw Unsupported("its blocks must lie along the last axis, and not that of the indices");
  }
  const auto rows = [&](size_t input) {
    return gathered(node, integers_of(node, input), along, node.tensor(1));
  };
  const int place = axis + (axis > along ? node.tensor(1).rank() - 1 : 0);
  const Tensor scale = convert(rows(2), DType::F32);
  const Tensor zero =
      node.has(3) ? convert(slice(opened(rows(3)), place, 0, scale.size(place)), DType::F32)
                  : fill(node.builder(), is_packed ? 1 << (std::clamp<int64_t>(bits, 1, 8) - 1) : 0,
                         DType::F32);
  return convert(in_blocks(opened(rows(0)), place, node.positive("block_size", 128), {scale, zero},
                           from_integers),
                 node.tensor(2).dtype());
}

/// ONNX Runtime's operators that compute in floats between integers.
void add_between_integers(Rules& table) {
  const auto add = [&](std::string_view name, Tensor (*formula)(Node & node, Tensor x)) {
    table.add(name,
              [=](Node& node) { return requantized(node, formula(node, numbers_of(node, 0)), 3); });
  };
  add("ms.QLinearSigmoid", [](Node&, Tensor x) { return sigmoid(x); });
  add("ms.QLinearLeakyRelu",
      [](Node& node, Tensor x) { return where(x > 0, x, x * node.real("alpha", 0.01)); });
  add("ms.QLinearSoftmax", [](Node& node, Tensor x) {
    return softmax_of(x, node.axis("axis", x.rank(), -1), node.integer("opset"));
  });
  add("ms.QLinearGlobalAveragePool", [](Node& node, Tensor x) {
    return mean(x,
                node.flag("channels_last") ? axis_range(1, x.rank() - 1) : axis_range(2, x.rank()));
  });
  add("ms.QLinearAveragePool", [](Node& node, Tensor x) {
    return node.flag("channels_last")
               ? to_channels_last(averaged_in_windows(node, to_channels_first(x)))
               : averaged_in_windows(node, x);
  });
  for (const bool adds : {true, false}) {
    table.add(adds ? "ms.QLinearAdd" : "ms.QLinearMul", [=](Node& node) {
      const Tensor first = numbers_of(node, 0);
      return requantized(node, binary(adds ? "add" : "mul", first, numbers_of(node, 3)), 6);
    });
  }
  table.add("ms.QLinearConcat", [](Node& node) {
    Tensors pieces;
    for (size_t input = 2; input < node.count(); input += 3) {
      pieces.push_back(requantized(node, numbers_of(node, input), 0));
    }
    return concat(pieces, node.axis("axis", pieces.at(0).rank()));
  });
}

}  // namespace

Tensor dequantized(Node& node, size_t x, size_t scale, size_t zero, int axis) {
  const Tensor whole = centred(node, x, zero, axis, DType::F32);
  return whole * beside(node.tensor(scale), whole, axis, DType::F32);
}

Tensor through_bytes(Tensor x) {
  const Tensors bytes = fitted_to_bytes(x);
  return from_integers(bytes[0], {bytes[1], convert(bytes[2], DType::F32)});
}

void add_quantized(Rules& table) {
  table.add("QuantizeLinear ms.QuantizeLinear", quantize);
  table.add("DequantizeLinear ms.DequantizeLinear", [](Node& node) {
    return convert(by_parameters(node, integers_of(node, 0), from_integers),
                   node.dtype("output_dtype", node.tensor(1).dtype()));
  });
  table.add("DynamicQuantizeLinear", [](Node& node) { return fitted_to_bytes(node.tensor()); });
  table.add("MatMulInteger", [](Node& node) {
    const Tensor left = centred(node, 0, 2, -2, DType::I32);
    return matrix_product(left, centred(node, 1, 3, -1, DType::I32));
  });
  table.add("ConvInteger", [](Node& node) {
    const Tensor image = centred(node, 0, 2, 1, DType::I32);
    return convolved(node, image, centred(node, 1, 3, 0, DType::I32));
  });
  table.add("QLinearMatMul", [](Node& node) {
    const Tensor left = numbers_of(node, 0, -2);
    return requantized(node, matrix_product(left, numbers_of(node, 3, -1)), 6);
  });
  table.add("QLinearConv", quantized_convolution);
  table.add("ms.QGemm", quantized_general_product);
  table.add("ms.MatMulIntegerToFloat", [](Node& node) {
    const Tensor left = dequantized(node, 0, 2, 4, -2);
    return plus_input(
        node, convert(matrix_product(left, dequantized(node, 1, 3, 5, -1)), node.tensor(2).dtype()),
        6);
  });
  table.add("ms.DynamicQuantizeMatMul", [](Node& node) {
    const Tensor left = through_bytes(node.tensor());
    return plus_input(node, matrix_product(left, dequantized(node, 1, 2, 3, -1)), 4);
  });
  table.add("ms.MatMulNBits", narrow_product);
  table.add("ms.GatherBlockQuantized", narrow_lookup);
  add_between_integers(table);
}

}  // namespace symtrace::from_onnx
