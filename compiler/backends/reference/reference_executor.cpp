#include "compiler/backends/reference/reference_executor.h"

#include <bit>

#include "compiler/trace/meta.h"
#include "compiler/trace/quantized.h"

namespace symtrace {
namespace {

#define SYMTRACE_KERNEL(name) #name, rt::reference::name

ReferenceCall view_call(const Trace& trace, const Operation& view) {
  const Shape& source = trace.type(view.operands[0]).shape;
  Shape strides =
      dense_strides(view.is<prim::Reshape>() ? trace.type(view.results[0]).shape : source);
  Expr offset = 0;
  if (const auto* permutation = view.as<prim::Permute>()) {
    strides = permuted(strides, permutation->order);
  } else if (const auto* part = view.as<prim::Slice>()) {
    offset = part->start * strides[part->axis];
    strides[part->axis] = part->length == 1 ? 0 : part->step * strides[part->axis];
  } else if (view.is<prim::Broadcast>()) {
    for (size_t axis = 0; axis < source.size(); ++axis) {
      strides[axis] = source[axis] == 1 ? 0 : strides[axis];
    }
  }
  return {SYMTRACE_KERNEL(view), joined({offset}, strides)};
}

struct Dispatch {
  using Result = std::optional<ReferenceCall>;
  int operand_rank;

  static Expr code(auto enumerator) { return static_cast<int>(enumerator); }

  Result operator()(const prim::Fill& fill) const {
    return fill.value.is_real() ? ReferenceCall{SYMTRACE_KERNEL(fill), {1, 0}, fill.value}
                                : ReferenceCall{SYMTRACE_KERNEL(fill), {0, fill.value}};
  }
  Result operator()(const prim::Iota& /*iota*/) const { return {{SYMTRACE_KERNEL(iota)}}; }
  Result operator()(const prim::Map& map) const {
    return {{SYMTRACE_KERNEL(map), {code(map.function)}}};
  }
  Result operator()(const prim::Convert& /*convert*/) const { return {{SYMTRACE_KERNEL(convert)}}; }
  Result operator()(const prim::Concat& concat) const {
    return {{SYMTRACE_KERNEL(concat), {concat.axis}}};
  }
  Result operator()(const prim::Update& update) const {
    return {{SYMTRACE_KERNEL(update), {update.axis, update.start, update.step}}};
  }
  Result operator()(const prim::Gather& gather) const {
    return {{SYMTRACE_KERNEL(gather), {gather.axis}}};
  }
  Result operator()(const prim::Scatter& scatter) const {
    return {{SYMTRACE_KERNEL(scatter), {scatter.axis, code(scatter.how)}}};
  }
  Result operator()(const prim::TruePositions& /*positions*/) const {
    return {{SYMTRACE_KERNEL(true_positions)}};
  }
  Result operator()(const prim::Reduce& reduce) const {
    return (*this)(prim::ReduceAlong{reduce.how, {reduce.axes.begin(), reduce.axes.end()}});
  }
  Result operator()(const prim::ReduceAlong& reduce) const {
    Shape attributes = {code(reduce.how)};
    for (int axis = 0; axis < operand_rank; ++axis) {
      attributes.push_back(is_among(axis, reduce.axes));
    }
    return {{SYMTRACE_KERNEL(reduce), attributes}};
  }
  Result operator()(const prim::Scan& scan) const {
    return {{SYMTRACE_KERNEL(scan), {code(scan.how), scan.axis}}};
  }
  Result operator()(const prim::ArgSort& sort) const {
    return {{SYMTRACE_KERNEL(argsort), {sort.descending}}};
  }
  Result operator()(const prim::Fourier& /*fourier*/) const { return {{SYMTRACE_KERNEL(fourier)}}; }
  Result operator()(const prim::MatMul& /*matmul*/) const { return {{SYMTRACE_KERNEL(matmul)}}; }
  Result operator()(const prim::Quantize& rounding) const {
    return {{SYMTRACE_KERNEL(quantize), {rounding.group, rounding.rotates, rounding.weight_bits}}};
  }
  Result operator()(const prim::StoreInPages& store) const {
    return {{SYMTRACE_KERNEL(store_in_pages), {store.bits}}};
  }
  Result operator()(const prim::PagedAttention& paged) const {
    const auto cap = std::bit_cast<int64_t>(*paged.cap.number());
    return {{SYMTRACE_KERNEL(paged_attention), {paged.bits, paged.key_heads, cap}, paged.scale}};
  }
  Result operator()(const prim::Recurrence& kind) const {
    return {{SYMTRACE_KERNEL(recurrence), {kind.has_rates, kind.corrects}}};
  }
  Result operator()(const prim::StoreRows& /*store*/) const {
    return {{SYMTRACE_KERNEL(store_rows)}};
  }
  Result operator()(const prim::PickedMatMul& /*product*/) const {
    return {{SYMTRACE_KERNEL(picked_matmul)}};
  }
  Result operator()(const auto& /*other*/) const { return std::nullopt; }
};

ReferenceCall quantized_call(const Operation& operation, const QuantizedFormat& format) {
  const auto [bits, group, scale_bytes, depth] = format.packing;
  const Shape attributes = {bits, group, scale_bytes, depth, format.rotates, format.columns};
  if (operation.is<prim::PackQuantized>()) {
    return {SYMTRACE_KERNEL(pack_quantized), attributes};
  }
  return operation.is<prim::Dequantize>()
             ? ReferenceCall{SYMTRACE_KERNEL(dequantize), attributes}
             : ReferenceCall{SYMTRACE_KERNEL(quantized_matmul), attributes};
}

#undef SYMTRACE_KERNEL

void write_call(HostCode& host, const Step& step) {
  const Operation& operation = *step.kernel().library_call;
  const ReferenceCall call = reference_call(host.trace(), operation).value();
  CodeWriter& out = host.body();
  const std::vector<Value> tensors = joined(operation.results, operation.operands);
  out.open("");
  declare_tensors(host, tensors);
  out.line("const int64_t attributes[] = {{{}}};",
           call.attributes.empty() ? "0" : host.scalars(call.attributes));
  out.line("reference::{}({{tensors, {}, attributes, {}}});", call.name, tensors.size(),
           host.scalar(call.real));
  out.close();
}

const KernelRow kRow{.name = "reference",
                     .pattern = Pattern::Any,
                     .types = kAllTypes,
                     .entry = "reference::*",
                     .write = write_call,
                     .uses_workers = false};

Step plain_step(const Trace& trace, const Operation& operation) {
  constexpr double kCyclesPerElement = 8;
  const Value result = operation.results[0];
  Expr elements = trace.type(result).count();
  for (const Value operand : operation.operands) {
    elements =
        operation.is<prim::MatMul, prim::QuantizedMatMul>() && operand == operation.operands[0]
            ? elements * trace.type(operand).shape.back()
            : elements + trace.type(operand).count();
  }
  return {.reads = operation.operands,
          .description = fmt::format("reference {} for {}", reference_call(trace, operation)->name,
                                     describe({&operation})),
          .overwrites = operation.is<prim::StoreInPages, prim::StoreRows>()
                            ? std::optional(operation.operands[0])
                            : std::nullopt,
          .selection = {.row = &kRow, .cost = {0, kCyclesPerElement * trace.estimate(elements)}},
          .kernels = {{Kernel{
              .result = result, .operations = {&operation}, .library_call = &operation}}},
          .slowness = "the reference executor has neither vectors nor threads"};
}

class ReferenceExecutor : public Executor {
 public:
  std::string_view name() const override { return "reference"; }
  ExecutorTraits traits() const override { return {.multiplies_narrow = true}; }
  std::span<const KernelRow> rows() const override { return {&kRow, 1}; }

  Claim claim(const Trace& trace, const Operation& operation) const override {
    return reference_call(trace, operation) ? Claim::yes() : Claim::no("it runs only primitives");
  }

  void schedule(const Assignment& assignment, Schedule& schedule) const override {
    for (const Operation* operation : assignment.operations) {
      if (operation->is<prim::Reshape>()) {
        schedule.aliases[operation->results[0]] = operation->operands[0];
        continue;
      }
      schedule.steps[operation->results[0]] = plain_step(assignment.trace, *operation);
    }
  }
};

}  // namespace

std::optional<ReferenceCall> reference_call(const Trace& trace, const Operation& operation) {
  if (operation.is<prim::Reshape, prim::Permute, prim::Broadcast, prim::Slice>()) {
    return view_call(trace, operation);
  }
  if (const auto format = quantized_format(trace, operation); format && !operation.is_composite()) {
    return quantized_call(operation, *format);
  }
  return std::visit(
      Dispatch{operation.operands.empty() ? 0 : trace.type(operation.operands[0]).rank()},
      operation.primitive);
}

void declare_tensors(HostCode& host, const std::vector<Value>& values) {
  CodeWriter& out = host.body();
  out.open("const reference::Tensor tensors[] =");
  for (const Value value : values) {
    const TensorType& type = host.trace().type(value);
    out.line("{{{}, {}, {}, {{{}}}}},", host.buffer(value), HostCode::dtype(type.dtype),
             type.rank(), host.scalars(type.shape));
  }
  out.close(values.empty() ? "{}};" : "};");
}

std::shared_ptr<const Executor> make_reference_executor() {
  return std::make_shared<ReferenceExecutor>();
}

}  // namespace symtrace
