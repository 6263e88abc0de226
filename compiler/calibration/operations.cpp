#include "compiler/calibration/operations.h"

#include <algorithm>

#include "compiler/backends/reference/reference_executor.h"

namespace symtrace::calibration {
namespace {

class OperationRunner {
 public:
  using Result = std::optional<Buffer>;

  OperationRunner(Numerics& numerics, const Trace& trace, const Operation& operation,
                  const Symbols& symbols, Buffers& operands)
      : numerics_(numerics),
        trace_(trace),
        operation_(operation),
        symbols_(symbols),
        in_(operands),
        dtype_(compute_type(trace.type(operation.results[0]).dtype)),
        shape_(symbols.sizes(trace.type(operation.results[0]).shape)) {}

  Result run() {
    if (operation_.results.size() == 1 && std::ranges::count(shape_, 0) != 0) {
      return Buffer::make(dtype_, shape_);
    }
    return std::visit([&](const auto& primitive) { return rule(primitive); }, operation_.primitive);
  }

 private:
  Result rule(const prim::Weight& weight) {
    return Buffer::of(trace_.metadata->weights.at(weight.key));
  }
  Result rule(const prim::State& /*state*/) { return in_[0]; }
  Result rule(const prim::Permute& permute) { return in_[0].permuted(permute.order); }
  Result rule(const prim::Broadcast& /*broadcast*/) { return in_[0].broadcast(shape_); }

  Result rule(const prim::Slice& part) {
    return in_[0].sliced(part.axis, symbols_.integer(part.start), shape_[part.axis],
                         symbols_.integer(part.step));
  }

  Result rule(const prim::Reshape& /*reshape*/) {
    const Result view = in_[0].reshaped(shape_);
    return view ? view : numerics_.dense(in_[0], in_[0].dtype).reshaped(shape_);
  }

  Result rule(const prim::Fill& /*fill*/) {
    return by_reference(Buffer::make(dtype_, Sizes(shape_.size(), 1))).broadcast(shape_);
  }

  Result rule(const prim::Convert& /*convert*/) {
    return compute_type(in_[0].dtype) == dtype_ ? in_[0] : numerics_.dense(in_[0], dtype_);
  }

  Result rule(const prim::Map& /*map*/) { return in_parts(static_cast<int>(shape_.size())); }

  Result rule(const prim::Reduce& reduce) {
    in_[0] = numerics_.dense(in_[0]);
    return in_parts(reduce.axes.empty() ? 0 : std::ranges::min(reduce.axes));
  }

  /// A table is not widened for the sake of a few rows.
  Result rule(const prim::Gather& /*gather*/) {
    const DType stored = in_[0].dtype;
    in_[0] = numerics_.dense(in_[0], stored);
    return by_reference(Buffer::make(stored, shape_), 1);
  }

  Result rule(const prim::MatMul& /*product*/) {
    if (dtype_ != DType::F32 || shape_.size() > rt::kMostBatchAxes + 2) {
      return by_reference(Buffer::make(dtype_, shape_));
    }
    const Buffer result = Buffer::make(dtype_, shape_);
    numerics_.multiply(in_[0], in_[1], result);
    return result;
  }

  Result rule(const prim::GroupedMatMul& /*product*/) {
    if (dtype_ != DType::F32) {
      return std::nullopt;
    }
    const Buffer result = Buffer::zeros(dtype_, shape_);
    const Buffer ends = numerics_.dense(in_[2]);
    for (int64_t group = 0, first = 0; group < ends.count(); ++group) {
      const int64_t rows = std::clamp(ends.elements<int64_t>()[group], first, shape_[0]) - first;
      numerics_.multiply(in_[0].sliced(0, first, rows),
                         in_[1].sliced(1, group * shape_[1], shape_[1]),
                         result.sliced(0, first, rows));
      first += rows;
    }
    return result;
  }

  Result rule(const prim::RaggedAttention& ragged) { return rule(ragged.whole()); }

  Result rule(const prim::Attention& attention) {
    if (dtype_ != DType::F32 || (in_.size() > 3 && in_[3].dtype == DType::F64)) {
      return std::nullopt;
    }
    make_dense(0, 3);
    make_dense(4, in_.size());
    const bool is_ragged = in_.size() > 4;
    const Sizes& query = in_[0].shape;
    const Sizes& value = in_[2].shape;
    const Sizes scores = is_ragged ? in_[3].shape : replaced(query, 3, value[2]);
    const Buffer result = Buffer::make(dtype_, shape_);
    numerics_.kernels().attention(
        numerics_.workers(rt::kAttentionScratchBytes +
                          rt::kAttentionScratchBytesPerWidth * (query[3] + value[3])),
        {.batch = scores[0],
         .heads = query[1],
         .key_heads = value[1],
         .queries = scores[2],
         .keys = scores[3],
         .key_width = query[3],
         .value_width = value[3],
         .query = strided(in_[0]),
         .key = strided(in_[1]),
         .value = strided(in_[2]),
         .mask = in_.size() > 3 ? strided(in_[3]) : rt::Strided{},
         .causal = attention.causal,
         .scale = static_cast<float>(symbols_.real(attention.scale)),
         .result = result.elements<float>(),
         .plain_softmax = attention.plain_softmax,
         .starts = is_ragged ? in_[4].elements<int64_t>() : nullptr,
         .firsts = is_ragged ? in_[5].elements<int64_t>() : nullptr,
         .rows = is_ragged ? query[2] : 0});
    return result;
  }

  Result rule(const prim::StoreInPages& store) {
    make_dense(0, in_.size());
    const Buffer result = in_[0].owner.use_count() == 1 ? in_[0] : Buffer::make(dtype_, shape_);
    numerics_.kernels().store_in_pages(
        numerics_.workers(0),
        {.layout = {in_[1].shape[2], in_[2].shape[2], symbols_.integer(store.bits)},
         .rows = in_[1].shape[0],
         .key_heads = in_[1].shape[1],
         .key = head_rows(1),
         .value = head_rows(2),
         .slots = in_[3].elements<int64_t>(),
         .page_count = shape_[0],
         .cache = in_[0].elements<uint8_t>(),
         .result = result.elements<uint8_t>()});
    return result;
  }

  Result rule(const prim::PagedAttention& attention) {
    make_dense(0, in_.size());
    const rt::PageLayout layout{in_[0].shape[2], shape_[2], symbols_.integer(attention.bits)};
    const Buffer result = Buffer::make(dtype_, shape_);
    numerics_.kernels().paged_attention(
        numerics_.workers(rt::paged_scratch_bytes(layout, shape_[0] * shape_[1])),
        {.layout = layout,
         .rows = shape_[0],
         .heads = shape_[1],
         .key_heads = symbols_.integer(attention.key_heads),
         .query = head_rows(0),
         .cache = in_[1].elements<uint8_t>(),
         .page_count = in_[1].shape[0],
         .pages = in_[2].elements<int64_t>(),
         .sequence_count = in_[2].shape[0],
         .width = in_[2].shape[1],
         .sequences = in_[3].elements<int64_t>(),
         .firsts = in_[4].elements<int64_t>(),
         .lasts = in_[5].elements<int64_t>(),
         .sinks = in_.size() > 6 ? in_[6].elements<float>() : nullptr,
         .scale = static_cast<float>(symbols_.real(attention.scale)),
         .cap = static_cast<float>(symbols_.real(attention.cap)),
         .result = result.elements<float>()});
    return result;
  }

  Result rule(const prim::Recurrence& recurrence) {
    make_dense(0, in_.size());
    const Sizes& states = in_[0].shape;
    const Buffer result = Buffer::make(dtype_, shape_);
    numerics_.kernels().recurrence(
        numerics_.workers(4 * rt::kMostStateColumns * states[2]),
        {.rows = in_[3].shape[0],
         .sequences = in_[1].shape[0],
         .slots = states[0],
         .heads = states[1],
         .groups = in_[3].shape[1],
         .depth = states[2],
         .width = states[3],
         .states = in_[0].elements<float>(),
         .sources = in_[1].elements<int64_t>(),
         .starts = in_[2].elements<int64_t>(),
         .queries = in_[3].elements<float>(),
         .keys = in_[4].elements<float>(),
         .values = in_[5].elements<float>(),
         .decays = in_[6].elements<float>(),
         .rates = recurrence.has_rates ? in_[7].elements<float>() : nullptr,
         .strengths = recurrence.corrects ? in_[7].elements<float>() : nullptr,
         .result = result.elements<float>()});
    return result;
  }

  Result rule(const auto& /*other*/) {
    return operation_.is_composite() ? Result() : by_reference(Buffer::make(dtype_, shape_));
  }

  void make_dense(size_t first, size_t end) {
    for (size_t index = first; index < end; ++index) {
      in_[index] = numerics_.dense(in_[index]);
    }
  }

  rt::HeadRows head_rows(size_t index) const {
    return {in_[index].elements<float>(), {in_[index].strides[0], in_[index].strides[1]}};
  }

  Buffer in_parts(int free_axes) {
    const ReferenceCall call = reference_call(trace_, operation_).value();
    Buffer result = Buffer::make(dtype_, shape_);
    numerics_.in_parts(call.kernel, symbols_.sizes(call.attributes), result, in_, free_axes);
    return result;
  }

  /// The first `ready` operands are taken as they are.
  Buffer by_reference(Buffer result, size_t ready = 0) {
    make_dense(ready, in_.size());
    std::vector<rt::reference::Tensor> tensors = {plain_tensor(result)};
    std::ranges::transform(in_, std::back_inserter(tensors), plain_tensor);
    const ReferenceCall call = reference_call(trace_, operation_).value();
    const Sizes attributes = symbols_.sizes(call.attributes);
    call.kernel({tensors.data(), std::ssize(tensors), attributes.data(), symbols_.real(call.real)});
    return result;
  }

  Numerics& numerics_;
  const Trace& trace_;
  const Operation& operation_;
  const Symbols& symbols_;
  Buffers& in_;
  DType dtype_;
  Sizes shape_;
};

}  // namespace

bool Symbols::knows(Expr expr) const {
  return std::ranges::all_of(expr.symbols(), [&](Expr symbol) { return values_.contains(symbol); });
}

Expr Symbols::operator()(Expr expr) const {
  if (expr.is_static()) {
    return expr;
  }
  return expr.is_symbol() ? values_.at(expr)
                          : substitute(expr, [&](Expr symbol) { return values_.at(symbol); });
}

Sizes Symbols::sizes(const Shape& shape) const {
  Sizes sizes;
  for (const Expr size : shape) {
    sizes.push_back(integer(size));
  }
  return sizes;
}

std::optional<Buffer> run_operation(Numerics& numerics, const Trace& trace,
                                    const Operation& operation, const Symbols& symbols,
                                    Buffers& operands) {
  return OperationRunner(numerics, trace, operation, symbols, operands).run();
}

}  // namespace symtrace::calibration
