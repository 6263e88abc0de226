// The rows of runtime/kernels/gemm.
#include <cmath>

#include "compiler/backends/cpu/kernel_call.h"
#include "compiler/backends/cpu/rows/rows.h"
#include "runtime/kernels/gemm/gemm.h"

namespace symtrace {
namespace {

/// The sizes of one product of the batch, at the example's.
struct Sizes {
  explicit Sizes(const Problem& p)
      : matrices(p.estimate(product(sublist(p.result().shape, 0, -2)))),
        rows(p.estimate(p.result().shape[p.result().rank() - 2])),
        depth(p.estimate(p.operand(0).shape.back())),
        columns(p.estimate(p.result().shape.back())),
        lanes(p.lanes() * 4 / rt::size_of(p.result().dtype)) {}

  double vectors(double elements) const { return std::ceil(elements / lanes); }

  double matrices;
  double rows;
  double depth;
  double columns;
  double lanes;
};

Expr rows_of(const TensorType& result) {
  return result.shape[result.rank() - 2];
}

bool is_at_most(Expr size, int64_t most) {
  return size.constant().value_or(INT64_MAX) <= most;
}

/// Of two sides that are both thin, the one that leaves the other longer.
bool has_few_columns(const TensorType& result) {
  return is_at_most(result.shape.back(),
                    std::min(rt::kMostThin, rows_of(result).constant().value_or(INT64_MAX)));
}

Claim has_few_batch_axes(const Problem& problem) {
  return problem.result().rank() <= rt::kMostBatchAxes + 2
             ? Claim::yes()
             : Claim::no(fmt::format("it has at most {} batch dimensions", rt::kMostBatchAxes));
}

Claim has_whole_panels(const Problem& problem) {
  return mod(problem.result().shape[1], rt::kPanel) == 0
             ? Claim::yes()
             : Claim::no("a group's columns do not fill whole panels");
}

Claim is_thin(const Problem& problem) {
  return has_few_columns(problem.result()) || is_at_most(rows_of(problem.result()), rt::kMostThin)
             ? has_few_batch_axes(problem)
             : Claim::no(fmt::format("it needs at most {} rows or columns", rt::kMostThin));
}

Claim is_small(const Problem& problem) {
  for (const Expr side :
       joined(sublist(problem.operand(0).shape, -2), {problem.result().shape.back()})) {
    if (!is_at_most(side, rt::kMostSmall)) {
      return Claim::no(fmt::format("it needs sides of at most {}", rt::kMostSmall));
    }
  }
  return has_few_batch_axes(problem);
}

template <bool kIsPacked>
Cost blocked_cost(const Problem& problem) {
  constexpr double kTaskCycles = 300;
  const Sizes s(problem);
  const double width = s.vectors(std::ceil(s.columns / rt::kPanel) * rt::kPanel);
  const double copying = kIsPacked ? 0 : 2 * s.depth * width * std::ceil(s.rows / rt::kBlockRows);
  // A step of a tile takes as long as its loads, if it is one vector wide.
  return {arithmetic_of(problem),
          s.matrices * (kTaskCycles + copying + s.rows * s.depth * std::max(0.6 * width, 0.8))};
}

Cost thin_cost(const Problem& problem) {
  const Sizes s(problem);
  const double few = std::min(s.rows, s.columns);
  return {arithmetic_of(problem),
          s.matrices *
              (200 + few * (s.depth + std::max(s.rows, s.columns) * (8 + s.vectors(s.depth))))};
}

Cost small_cost(const Problem& problem) {
  const Sizes s(problem);
  return {arithmetic_of(problem),
          s.matrices * (30 + std::ceil(s.rows / 4) * s.vectors(s.columns) * (4 * s.depth + 8))};
}

template <int64_t kElements>
Expr scratch_of(const Problem& problem) {
  return kElements * rt::size_of(problem.result().dtype);
}

LibraryUse any_strides(const Problem& problem) {
  LibraryUse use{.takes_epilogue = true};
  for (const Value operand : problem.operation.operands) {
    use.operands.push_back({operand, problem.trace.type(operand).dtype == DType::I64});
  }
  return use;
}

LibraryUse blocked_use(const Problem& problem) {
  static_assert(kPairedColumns == rt::kPanel);
  LibraryUse use = any_strides(problem);
  use.takes_pairs = true;
  return use;
}

LibraryUse thin_use(const Problem& problem) {
  LibraryUse use = any_strides(problem);
  const size_t matrix = has_few_columns(problem.result()) ? 0 : 1;
  use.operands[matrix].accepts = [](const Shape& strides) {
    return strides.back() == 1 || strides[strides.size() - 2] == 1;
  };
  return use;
}

KernelCall product_call(HostCode& host, const Step& step) {
  KernelCall call(host, step.kernel());
  const Shape& left = call.operand(0).shape;
  call.field("batch_axes", left.size() - 2).field("batch", call.list(sublist(left, 0, -2)));
  call.field("rows", left[left.size() - 2]).field("depth", left.back());
  call.field("columns", call.result().shape.back());
  call.field("left", call.strided(0)).field("right", call.strided(1)).epilogue();
  return call;
}

void write_product(HostCode& host, const Step& step) {
  KernelCall call = product_call(host, step);
  if (step.row()->pattern == Pattern::GroupedProduct) {
    call.field("ends", call.pointer(2)).field("groups", call.operand(2).shape[0]);
  }
  call.call(step.row()->entry);
}

void call_typed(KernelCall& call, const Step& step) {
  call.call(fmt::format("{}<{}>", step.row()->entry, HostCode::storage(call.operand(0).dtype)));
}

KernelOptions thin_options(const Problem& problem) {
  return options_where({{KernelOption::FewColumns, has_few_columns(problem.result())}});
}

void write_thin(HostCode& host, const Step& step) {
  call_typed(product_call(host, step).flag("has_few_columns", step.has(KernelOption::FewColumns)),
             step);
}

void write_small(HostCode& host, const Step& step) {
  KernelCall call = product_call(host, step);
  call_typed(call, step);
}

KernelRow blocked(std::string_view name, DTypes types, Encoding encoding, std::string_view entry) {
  return {.name = name,
          .pattern = Pattern::Product,
          .types = types,
          .encoding = encoding,
          .conditions = has_few_batch_axes,
          .cost = encoding.is_plain() ? blocked_cost<false> : blocked_cost<true>,
          .scratch = scratch_of<rt::kProductScratchBytes / 4>,
          .use = blocked_use,
          .entry = entry,
          .header = "gemm/gemm.h",
          .write = write_product};
}

KernelRow grouped(std::string_view name, DTypes types, Encoding encoding, std::string_view entry) {
  KernelRow row = blocked(name, types, encoding, entry);
  row.pattern = Pattern::GroupedProduct;
  row.conditions = encoding.is_plain() ? nullptr : has_whole_panels;
  return row;
}

}  // namespace

KernelRows product_rows() {
  using enum DType;
  const auto panels = Encoding::panels;
  return {blocked("gemm.f32", kComputedInF32, panels(F32), "packed_product<float>"),
          blocked("gemm.bf16", kComputedInF32, panels(BF16), "packed_product<BFloat16>"),
          blocked("gemm.f16", kComputedInF32, panels(F16), "packed_product<Float16>"),
          blocked("gemm.i8", {F32}, panels(I8), "packed_product<int8_t>"),
          blocked("gemm.f64", {F64}, panels(F64), "packed_product<double>"),
          blocked("gemm.strided", kComputedInF32, {}, "strided_product<float>"),
          blocked("gemm.strided.f64", {F64}, {}, "strided_product<double>"),
          {.name = "gemm.thin",
           .pattern = Pattern::Product,
           .types = kFloatTypes,
           .conditions = is_thin,
           .cost = thin_cost,
           .scratch = scratch_of<rt::kThinScratchElements>,
           .use = thin_use,
           .entry = "thin_product",
           .header = "gemm/gemm.h",
           .write = write_thin,
           .options = thin_options},
          {.name = "gemm.small",
           .pattern = Pattern::Product,
           .types = {F32, F64},
           .conditions = is_small,
           .cost = small_cost,
           .scratch = scratch_of<rt::kSmallScratchElements>,
           .use = any_strides,
           .entry = "small_products",
           .header = "gemm/gemm.h",
           .write = write_small},
          grouped("grouped.f32", kComputedInF32, panels(F32), "packed_groups<float>"),
          grouped("grouped.bf16", kComputedInF32, panels(BF16), "packed_groups<BFloat16>"),
          grouped("grouped.f16", kComputedInF32, panels(F16), "packed_groups<Float16>"),
          grouped("grouped.strided", kComputedInF32, {}, "strided_groups<float>")};
}

}  // namespace symtrace
