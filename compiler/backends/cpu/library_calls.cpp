#include "compiler/backends/cpu/library_calls.h"

#include "compiler/backends/cpu/loop_writer.h"
#include "compiler/backends/cpu/pack_weights.h"
#include "compiler/backends/fused_steps.h"
#include "runtime/kernels/attention/attention.h"
#include "runtime/kernels/conv/conv.h"

namespace symtrace {
namespace {

std::optional<int64_t> attention_widths(const Trace& trace, const Operation& attention) {
  return (trace.type(attention.operands[1]).shape[3] + trace.type(attention.operands[2]).shape[3])
      .constant();
}

class CallWriter {
 public:
  CallWriter(HostCode& host, const Kernel& kernel)
      : host_(host), out_(host.body()), kernel_(kernel), operation_(*kernel.library_call) {}

  void matmul() {
    const Shape& left = operand_shape(0);
    const std::string epilogue = write_epilogue(host_, kernel_, "epilogue");
    const bool is_grouped = operation_.is<prim::GroupedMatMul>();
    begin(is_grouped ? "grouped_matmul" : "matmul");
    field("batch_axes", left.size() - 2);
    out_.line(".batch = {{{}}},", host_.scalars(sublist(left, 0, -2)));
    field("rows", left[left.size() - 2]);
    field("depth", left.back());
    field("columns", host_.trace().type(operation_.results[0]).shape.back());
    strided("left", 0);
    strided("right", 1);
    out_.line(".right_is_packed = {},", is_packed());
    out_.line(".epilogue = {},", epilogue);
    out_.close(is_grouped
                   ? fmt::format("}}, {}, {});", pointer(2), host_.scalar(operand_shape(2)[0]))
                   : "});");
  }

  /// Declares the arguments as `name`.
  void convolution(std::string_view name) {
    const auto* winograd = operation_.as<prim::Winograd>();
    const prim::Convolution geometry = winograd != nullptr
                                           ? prim::Convolution{{1, 1},
                                                               winograd->padding_before,
                                                               winograd->padding_after,
                                                               {1, 1},
                                                               1}
                                           : *operation_.as<prim::Convolution>();
    const Shape& image = operand_shape(0);
    const Shape weights =
        winograd != nullptr ? Shape{3, 3, image.back(), winograd->filters} : operand_shape(1);
    const Shape& result = host_.trace().type(operation_.results[0]).shape;
    const int last = static_cast<int>(geometry.strides.size()) - 1;
    const std::string epilogue = write_epilogue(host_, kernel_, fmt::format("{}_epilogue", name));
    out_.open("const ConvolutionArguments {} =", name);
    field("batch", image[0]);
    out_.line(".height = {},", window_axis(host_, operation_, geometry, weights, last - 1));
    out_.line(".width = {},", window_axis(host_, operation_, geometry, weights, last));
    field("channels", image.back());
    field("filters", weights.back());
    out_.line(".image = {},", pointer(0));
    strided("weights", 1, Shape{weights.back(), 1});
    out_.line(".weights_are_packed = {},", is_packed());
    out_.line(".epilogue = {},", epilogue);
    out_.close("};");
  }

  void attention(const prim::Attention& attention, bool is_strict) {
    const Shape& query = operand_shape(0);
    const Shape& value = operand_shape(2);
    begin("attention");
    field("batch", query[0]);
    field("heads", query[1]);
    field("key_heads", value[1]);
    field("queries", query[2]);
    field("keys", value[2]);
    field("key_width", query[3]);
    field("value_width", value[3]);
    const char* const names[] = {"query", "key", "value", "mask"};
    for (size_t index = 0; index < kernel_.operands.size(); ++index) {
      strided(names[index], index);
    }
    out_.line(".causal = {},", attention.causal);
    out_.line(".is_strict = {},", is_strict);
    out_.line(".scale = float({}),", host_.scalar(attention.scale));
    out_.line(".result = {},", host_.buffer(kernel_.result));
    end();
  }

 private:
  const Shape& operand_shape(size_t index) const {
    return host_.trace().type(operation_.operands[index]).shape;
  }
  bool is_packed() const { return packed_factor(host_.trace(), operation_).has_value(); }

  void begin(std::string_view kernel) {
    out_.line("{}(workers, {{", kernel);
    out_.indent();
  }
  void end() { out_.close("});"); }
  void field(std::string_view name, Expr value) {
    out_.line(".{} = {},", name, host_.scalar(value));
  }

  std::string pointer(size_t index) const { return pointer_to(host_, kernel_.operands[index]); }

  void strided(std::string_view name, size_t index, const std::optional<Shape>& strides = {}) {
    const StridedView& view = kernel_.operands[index];
    out_.line(".{} = {{{}, {}, {{{}}}}},", name, pointer(index),
              HostCode::dtype(host_.trace().type(view.buffer).dtype),
              host_.scalars(strides.value_or(view.strides)));
  }

  HostCode& host_;
  CodeWriter& out_;
  const Kernel& kernel_;
  const Operation& operation_;
};

}  // namespace

std::optional<std::string> library_refusal(const Trace& trace, const Operation& operation) {
  if (!operation.is<prim::MatMul, prim::GroupedMatMul, prim::Convolution, prim::Winograd,
                    prim::Attention>()) {
    return fmt::format("it has no kernel for {}", name_of(operation.primitive));
  }
  for (size_t index = 0; index < operation.operands.size(); ++index) {
    const DType dtype = trace.type(operation.operands[index]).dtype;
    if (compute_type(dtype) != DType::F32 && !(index == 3 && dtype == DType::B8) &&
        !(index == 2 && operation.is<prim::GroupedMatMul>())) {
      return fmt::format("its tuned kernels do not take {}", name_of(dtype));
    }
  }
  if (const auto* convolution = operation.as<prim::Convolution>()) {
    const bool is_f32 = trace.type(operation.operands[1]).dtype == DType::F32;
    if ((convolution->groups != 1 && !(is_f32 && is_depthwise(trace, operation))) ||
        convolution->strides.empty() || convolution->strides.size() > 2) {
      return "its tuned convolutions have one or two dimensions, and one group or one for each "
             "channel";
    }
  } else if (const auto* winograd = operation.as<prim::Winograd>()) {
    const TensorType& weights = trace.type(operation.operands[1]);
    const Expr columns = (winograd->tile + 2) * (winograd->tile + 2) *
                         ceil_div(winograd->filters, rt::kPanel) * rt::kPanel;
    const auto panels = packed_factor(trace, operation);
    if (!panels || trace.type(*panels).dtype != DType::F32 ||
        mod(weights.shape[0], rt::kPanel) != 0 || weights.shape[1] != columns) {
      return "its weights are not as this executor prepares them";
    }
  } else if (operation.is<prim::Attention>()) {
    if (!attention_widths(trace, operation)) {
      return "its tuned attention needs heads of a fixed width";
    }
  } else if (trace.type(operation.results[0]).rank() > rt::kMostBatchAxes + 2) {
    return fmt::format("its tuned matmul has at most {} batch dimensions", rt::kMostBatchAxes);
  }
  return std::nullopt;
}

std::optional<LibraryUse> library_use(const Trace& trace, const Operation& operation) {
  if (library_refusal(trace, operation)) {
    return std::nullopt;
  }
  LibraryUse use{.takes_epilogue = !operation.is<prim::Attention>()};
  for (const Value operand : operation.operands) {
    use.operands.push_back({operand, operation.is<prim::Convolution, prim::Winograd>() ||
                                         trace.type(operand).dtype == DType::I64});
  }
  if (const auto panels = use.takes_epilogue ? packed_factor(trace, operation) : std::nullopt) {
    use.operands[1] = {*panels, true};
  }
  return use;
}

int64_t scratch_bytes(const Trace& trace, const Operation& operation) {
  if (const auto* winograd = operation.as<prim::Winograd>()) {
    return rt::winograd_scratch_bytes(*trace.type(operation.operands[1]).shape[0].constant(),
                                      winograd->tile);
  }
  return operation.is<prim::Attention>()
             ? rt::kAttentionScratchBytes +
                   rt::kAttentionScratchBytesPerWidth * *attention_widths(trace, operation)
             : rt::kProductScratchBytes;
}

void write_separable(HostCode& host, const Separable& group) {
  const auto declare = [&](const std::optional<Kernel>& kernel, const std::string& name) {
    if (kernel) {
      CallWriter(host, *kernel).convolution(name);
    }
    return kernel ? "&" + name : "nullptr";
  };
  host.body().open("");
  const std::string before = declare(group.before, "before");
  CallWriter(host, group.depthwise).convolution("depthwise");
  const std::string after = declare(group.after, "after");
  host.body().line("separable_convolution(workers, {}, depthwise, {});", before, after);
  host.body().close();
}

void write_library_call(HostCode& host, const Kernel& kernel, bool is_strict) {
  CallWriter writer(host, kernel);
  host.body().open("");
  if (const auto* convolution = kernel.library_call->as<prim::Convolution>()) {
    writer.convolution("layer");
    host.body().line("{}convolution(workers, layer);",
                     convolution->groups != 1 ? "depthwise_" : "");
  } else if (const auto* attention = kernel.library_call->as<prim::Attention>()) {
    writer.attention(*attention, is_strict);
  } else if (const auto* winograd = kernel.library_call->as<prim::Winograd>()) {
    writer.convolution("layer");
    host.body().line("winograd_convolution(workers, layer, {});", winograd->tile);
  } else {
    writer.matmul();
  }
  host.body().close();
}

}  // namespace symtrace
