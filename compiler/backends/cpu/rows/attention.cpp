// The rows of runtime/kernels/attention.
#include "compiler/backends/cpu/kernel_call.h"
#include "compiler/backends/cpu/rows/rows.h"
#include "runtime/kernels/attention/dot_scores.h"

namespace symtrace {
namespace {

Expr widths(const Problem& problem) {
  return problem.operand(1).shape[3] + problem.operand(2).shape[3];
}

Claim conditions(const Problem& problem) {
  if (problem.operation.operands.size() >= 4 && problem.operand(3).dtype == DType::F64) {
    return Claim::no("it does not take a mask of f64");
  }
  return widths(problem).is_static() ? Claim::yes() : Claim::no("it needs heads of a fixed width");
}

/// Rounding queries and keys changes the result, so the user must have asked for it.
template <int kBits, bool kNeedsHalfVectors = false>
Claim dot_conditions(const Problem& problem) {
  const Tuning& tuning = problem.tuning;
  const int64_t width = problem.operand(0).shape[3].constant().value_or(0);
  if (width == 0 || width > rt::kMostDotWidth || width * kBits / 8 % rt::Run::kLength != 0) {
    return Claim::no(fmt::format("it needs heads of up to {} in multiples of {}", rt::kMostDotWidth,
                                 rt::Run::kLength * 8 / kBits));
  }
  if (kNeedsHalfVectors && tuning.target.features.contains(Feature::Avx512)) {
    return Claim::no("it is for a target without AVX-512");
  }
  return kBits == 8 || problem.operand(0).dtype == DType::BF16 ||
                 tuning.precision.activations == ActivationFormat::BFloat16
             ? conditions(problem)
             : Claim::no("it needs bf16, or --activations bf16");
}

/// Rounding to bf16 loses less than int8 has already, and only AMX gains enough by it.
Claim tile_conditions(const Problem& problem) {
  const int64_t fixed = problem.operand(0).shape[3].constant().value_or(0);
  if (fixed == 0 || fixed > rt::kMostDotWidth || fixed % 32 != 0 ||
      problem.operand(2).shape[3].constant() != fixed) {
    return Claim::no(fmt::format(
        "it needs keys and values of one width, up to {} in multiples of 32", rt::kMostDotWidth));
  }
  return problem.tuning.precision.activations == ActivationFormat::Int8
             ? conditions(problem)
             : dot_conditions<16>(problem);
}

LibraryUse any_strides(const Problem& problem) {
  LibraryUse use;
  for (const Value operand : problem.operation.operands) {
    use.operands.push_back({operand, problem.trace.type(operand).dtype == DType::I64});
  }
  return use;
}

KernelOptions options(const Problem& problem) {
  const Precision& precision = problem.tuning.precision;
  const Expr queries =
      problem.operand(problem.operation.is<prim::RaggedAttention>() ? 3 : 0).shape[2];
  // A last bit that depended on the padding could move a later rounding by a whole step.
  return options_where({{KernelOption::Strict, precision.is_strict},
                        {KernelOption::IgnoresPadding,
                         precision.activations == ActivationFormat::Int8 && !queries.is_static()}});
}

void write(HostCode& host, const Step& step) {
  KernelCall call(host, step.kernel());
  const auto* ragged = call.operation().as<prim::RaggedAttention>();
  const prim::Attention attention =
      ragged != nullptr ? ragged->whole() : *call.operation().as<prim::Attention>();
  const Shape& query = call.operand(0).shape;
  const Shape& value = call.operand(2).shape;
  const Shape scores = ragged != nullptr ? call.operand(3).shape : replaced(query, 3, value[2]);
  call.field("batch", scores[0]).field("heads", query[1]).field("key_heads", value[1]);
  call.field("queries", scores[2]).field("keys", scores[3]);
  call.field("key_width", query[3]).field("value_width", value[3]);
  const char* const names[] = {"query", "key", "value", "mask"};
  for (size_t index = 0; index < std::min<size_t>(call.operation().operands.size(), 4); ++index) {
    call.field(names[index], call.strided(index));
  }
  call.flag("causal", attention.causal).flag("is_strict", step.has(KernelOption::Strict));
  call.field("scale", fmt::format("float({})", host.scalar(attention.scale)));
  call.field("result", call.result_pointer()).flag("plain_softmax", attention.plain_softmax);
  if (step.has(KernelOption::IgnoresPadding)) {
    call.flag("ignores_padding", true);
  }
  if (ragged != nullptr) {
    call.field("starts", call.pointer(4)).field("firsts", call.pointer(5)).field("rows", query[2]);
  }
  call.call(step.selection);
}

}  // namespace

KernelRows attention_rows() {
  KernelRows rows = {{.name = "attention",
                      .pattern = Pattern::Attention,
                      .types = kComputedInF32,
                      .conditions = conditions,
                      .cost = [](const Problem& p) { return p.at_share(arithmetic_of(p), 0.6); },
                      .scratch =
                          [](const Problem& p) {
                            return rt::kAttentionScratchBytes +
                                   rt::kAttentionScratchBytesPerWidth * widths(p);
                          },
                      .use = any_strides,
                      .entry = "attention",
                      .header = "attention/attention.h",
                      .write = write,
                      .options = options}};
  for (const DotForm& form : dot_forms()) {
    if (form.extension == rt::Extension::AmxInt8) {
      continue;  // scaling each group's sums would take longer than multiplying bf16
    }
    KernelRow row = with_form(rows[0], form, form.bits[0], "attention", "dot_attention");
    row.header = "attention/dot_scores.h";
    row.speed = 2 / (1 + 1 / form.speed);  // the values stay in f32
    row.conditions = form.bits[0] == 16                         ? dot_conditions<16>
                     : form.extension == rt::Extension::AvxVnni ? dot_conditions<8, true>
                                                                : dot_conditions<8>;
    row.on_request = form.bits[0] == 16 ? "" : "it rounds the scores, and so needs --kernel";
    if (form.extension == rt::Extension::AmxBf16) {
      row.speed = 3;
      row.conditions = tile_conditions;
    }
    rows.push_back(row);
  }
  return rows;
}

}  // namespace symtrace
