// The rows of runtime/kernels/quantized.
#include "runtime/kernels/quantized/quantized.h"

#include "compiler/backends/convolution_shape.h"
#include "compiler/backends/cpu/kernel_call.h"
#include "compiler/backends/cpu/rows/rows.h"
#include "compiler/trace/quantized.h"

namespace symtrace {
namespace {

/// Rows hold views of their names.
std::string_view kept(std::string text) {
  static std::set<std::string> all;
  return *all.insert(std::move(text)).first;
}

QuantizedFormat format_of(const Problem& problem) {
  return quantized_format(problem.trace, problem.operation).value();
}

Claim is_flat(const Problem& problem) {
  const int rank = problem.result().rank();
  return rank <= 4 ? Claim::yes() : Claim::no("it takes images of one or two dimensions");
}

Claim keeps_to_bounds(const Problem& problem) {
  return format_of(problem).rotates
             ? is_flat(problem)
             : Claim::no("its sums of 16 bits need factors that symtrace has rounded");
}

/// AVX-VNNI is for vectors of 256 bits, which the kernels for AVX-512 do not use.
Claim has_half_vectors(const Problem& problem) {
  return problem.tuning.target.features.contains(Feature::Avx512)
             ? Claim::no("it is for a target without AVX-512")
             : is_flat(problem);
}

template <int64_t kStep>
Claim fills_steps(const Problem& problem) {
  return format_of(problem).packing.depth % kStep == 0
             ? is_flat(problem)
             : Claim::no(fmt::format("it needs a depth that is a multiple of {}", kStep));
}

LibraryUse dense_operands(const Problem& problem) {
  LibraryUse use{.takes_epilogue = true,
                 .takes_pairs = problem.operation.is<prim::QuantizedMatMul>()};
  for (const Value operand : problem.operation.operands) {
    use.operands.push_back({operand, true});
  }
  return use;
}

std::string packing_of(const KernelCall& call, const Trace& trace) {
  const auto [bits, group, scale_bytes, depth] = quantized_format(trace, call.operation())->packing;
  return call.list({bits, group, scale_bytes, depth});
}

void write_product(HostCode& host, const Step& step) {
  KernelCall call(host, step.kernel());
  call.field("rows", call.result().shape[0]);
  call.field("depth", quantized_format(host.trace(), call.operation())->packing.depth);
  call.field("columns", call.result().shape[1]);
  call.field("left", call.strided(0, dense_strides(call.operand(0).shape)));
  call.field("right", call.strided(1)).epilogue();
  if (call.operation().operands.size() == 3) {
    call.field("ends", call.pointer(2)).field("groups", call.operand(2).shape[0]);
  }
  call.field("packing", packing_of(call, host.trace())).then_rounding(step).call(step.selection);
}

void write_convolution(HostCode& host, const Step& step) {
  KernelCall call(host, step.kernel());
  const ConvolutionShape shape(host.trace(), call.operation());
  call.field("batch", shape.batch).field("height", shape.window(host, shape.spatial() - 2));
  call.field("width", shape.window(host, shape.spatial() - 1));
  call.field("channels", shape.channels).field("filters", shape.filters);
  call.field("image", call.pointer(0));
  call.field("weights", fmt::format("{{{}, {}, {{}}}}", call.pointer(1),
                                    HostCode::dtype(call.operand(0).dtype)));
  call.epilogue().field("packing", packing_of(call, host.trace()));
  call.then_rounding(step).call(step.selection);
}

KernelRow multiplying(Pattern pattern, int bits, DTypes types) {
  return {.pattern = pattern,
          .types = types,
          .encoding = Encoding::words(bits),
          .conditions = is_flat,
          .cost = [](const Problem& p) { return p.at_share(arithmetic_of(p), 0.75); },
          .scratch = [](const Problem&) { return Expr(rt::kProductScratchBytes); },
          .use = dense_operands,
          .header = "quantized/quantized.h",
          .write = pattern == Pattern::QuantizedProduct ? write_product : write_convolution};
}

KernelRow dot(Pattern pattern, const DotForm& form, int bits) {
  KernelRow row = multiplying(pattern, bits, {bits == 16 ? DType::BF16 : DType::U8});
  row.takes_rounding = bits != 16;
  if (bits == 16) {
    row.conditions = form.extension == rt::Extension::AmxBf16 ? fills_steps<2 * kGroupOfBFloat16>
                                                              : fills_steps<kGroupOfBFloat16>;
  } else if (form.extension == rt::Extension::AvxVnni) {
    row.conditions = has_half_vectors;
  } else if (form.has_short_sums && bits == 8) {
    row.conditions = keeps_to_bounds;
  }
  return pattern == Pattern::QuantizedProduct
             ? with_form(row, form, bits, "gemm", "dot_product")
             : with_form(row, form, bits, "conv", "dot_convolution");
}

KernelRow widened(Pattern pattern, std::string_view name, int bits, std::string_view entry) {
  KernelRow row = multiplying(
      pattern, bits, pattern == Pattern::QuantizedProduct ? kComputedInF32 : DTypes{DType::BF16});
  row.name = name;
  row.entry = entry;
  return row;
}

/// The matrix of i8 that an operand of i32 was widened from.
std::optional<Value> bytes_behind(const Problem& problem, size_t index) {
  const Operation* const producer = problem.trace.producer(problem.operation.operands[index]);
  const bool is_widened = producer != nullptr && producer->is<prim::Convert>() &&
                          problem.trace.type(producer->operands[0]).dtype == DType::I8;
  return is_widened ? std::optional(producer->operands[0]) : std::nullopt;
}

template <bool kHasHalfVectors>
Claim has_byte_matrices(const Problem& problem) {
  if (problem.result().rank() != 2 || !bytes_behind(problem, 0) || !bytes_behind(problem, 1)) {
    return Claim::no("it needs two matrices of i8");
  }
  return kHasHalfVectors ? has_half_vectors(problem) : Claim::yes();
}

KernelRow byte_matrices(const DotForm& form) {
  KernelRow row = multiplying(Pattern::Product, 8, {DType::I32});
  row.encoding = {};
  row.conditions =
      form.extension == rt::Extension::AvxVnni ? has_byte_matrices<true> : has_byte_matrices<false>;
  row.use = [](const Problem& problem) {
    const auto has_rows = [](const Shape& strides) { return strides[1] == 1; };
    return LibraryUse{.operands = {{bytes_behind(problem, 0).value(), false, has_rows},
                                   {bytes_behind(problem, 1).value()}},
                      .takes_epilogue = true};
  };
  row.write = [](HostCode& host, const Step& step) {
    KernelCall call(host, step.kernel());
    call.field("rows", call.result().shape[0]).field("depth", call.operand(0).shape[1]);
    call.field("columns", call.result().shape[1]);
    call.field("left", call.strided(0)).field("right", call.strided(1));
    call.epilogue().call(step.selection);
  };
  return with_form(row, form, 8, "gemm.plain", "byte_product");
}

Cost for_each_element(const Problem& problem, Expr count, double cycles) {
  return {count, cycles * problem.estimate(count)};
}

KernelRow quantize_row() {
  return {
      .name = "quantize",
      .pattern = Pattern::Quantize,
      .types = {DType::F32, DType::F16, DType::BF16, DType::I8},
      .cost =
          [](const Problem& p) { return for_each_element(p, p.operand(0).count(), 8 / p.lanes()); },
      .use =
          [](const Problem& p) {
            const auto has_rows = [](const Shape& strides) { return strides[1] == 1; };
            return LibraryUse{{{p.operation.operands[0], false, has_rows}}};
          },
      .entry = "quantize",
      .header = "quantized/quantized.h",
      .write =
          [](HostCode& host, const Step& step) {
            host.body().open("");
            const std::string storage = declare_rounding(host, step.kernel());
            host.body().line("{}<{}>(workers, rounding);", step.row()->entry, storage);
            host.body().close();
          }};
}

KernelRow dequantize_row() {
  return {
      .name = "dequantize",
      .pattern = Pattern::Dequantize,
      .types = {DType::U8},
      .cost = [](const Problem& p) { return for_each_element(p, p.result().count(), 3); },
      .entry = "dequantize_columns",
      .header = "quantized/quantized.h",
      .write =
          [](HostCode& host, const Step& step) {
            KernelCall call(host, step.kernel());
            const QuantizedFormat format = quantized_format(host.trace(), call.operation()).value();
            call.field("packing", packing_of(call, host.trace())).flag("rotates", format.rotates);
            call.field("columns", format.columns).field("weights", call.pointer(0));
            call.field("count", call.operand(1).count()).field("indices", call.pointer(1));
            call.field("result", call.result_pointer()).call(step.row()->entry);
          }};
}

}  // namespace

const std::vector<DotForm>& dot_forms() {
  using enum rt::Extension;
  static const std::vector<DotForm> all = {
      {"narrow", "Narrow", {8, 6, 5, 4}, {}, {}, 2, /*has_short_sums=*/true},
      {"wide", "Wide", {8}, {}, {}, 1.2},
      {"vnni", "Vnni", {8, 6, 5, 4}, {Feature::Avx512}, Avx512Vnni, 3.2},
      {"avx_vnni", "Vnni", {8, 6, 5, 4}, {Feature::Avx2}, AvxVnni, 3},
      {"amx", "Amx", {8, 6, 5, 4}, {Feature::Avx512}, AmxInt8, 8},
      {"neon_dot", "NeonDot", {8, 6, 5, 4}, {Feature::Neon}, NeonDot, 3},
      {"i8mm", "NeonI8mm", {8, 6, 5, 4}, {Feature::Neon}, NeonI8mm, 4},
      {"avx512", "Bf16", {16}, {Feature::Avx512}, Avx512Bf16, 1.8},
      {"amx", "Amx", {16}, {Feature::Avx512}, AmxBf16, 8},
      {"neon", "Bf16", {16}, {Feature::Neon}, NeonBf16, 1.8}};
  return all;
}

KernelRow with_form(KernelRow row, const DotForm& form, int bits, std::string_view family,
                    std::string_view function) {
  row.name = kept(fmt::format("{}.{}{}.{}", family, bits == 16 ? "bf" : "i", bits, form.name));
  row.entry = kept(fmt::format("{}<Dot::{}, {}>", function, form.dot, bits));
  row.features = form.features;
  row.extension = form.extension;
  row.speed = form.speed;
  return row;
}

KernelRow with_form(KernelRow row, const DotForm& form, std::string_view family,
                    std::string_view function) {
  row = with_form(row, form, 8, family, function);
  row.name = kept(fmt::format("{}.{}", family, form.name));
  row.entry = kept(fmt::format("{}<Dot::{}>", function, form.dot));
  return row;
}

KernelRows quantized_rows() {
  using enum Pattern;
  KernelRows rows = {quantize_row(),
                     dequantize_row(),
                     widened(QuantizedProduct, "gemm.i4.widened", 4, "widened_product<4>"),
                     widened(QuantizedProduct, "gemm.i5.widened", 5, "widened_product<5>"),
                     widened(QuantizedProduct, "gemm.i6.widened", 6, "widened_product<6>"),
                     widened(QuantizedProduct, "gemm.i8.widened", 8, "widened_product<8>"),
                     widened(QuantizedProduct, "gemm.bf16.widened", 16, "widened_product<16>"),
                     widened(QuantizedConvolution, "conv.bf16.widened", 16, "widened_convolution")};
  for (const Pattern pattern : {QuantizedProduct, QuantizedConvolution}) {
    for (const DotForm& form : dot_forms()) {
      for (const int bits : form.bits) {
        rows.push_back(dot(pattern, form, bits));
      }
    }
  }
  for (const DotForm& form : dot_forms()) {
    if (form.bits[0] == 8 && !form.has_short_sums && form.extension != rt::Extension::AmxInt8) {
      rows.push_back(byte_matrices(form));
    }
  }
  return rows;
}

}  // namespace symtrace
