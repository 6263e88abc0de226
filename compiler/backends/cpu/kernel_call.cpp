#include "compiler/backends/cpu/kernel_call.h"

#include <algorithm>

#include "compiler/backends/cpu/loop_writer.h"
#include "compiler/support/text.h"

namespace symtrace {

std::string KernelCall::strided(size_t index, const std::optional<Shape>& other_strides) const {
  return fmt::format("{{{}, {}, {}}}", pointer(index),
                     HostCode::dtype(host_.trace().type(kernel_.operands[index].buffer).dtype),
                     list(other_strides.value_or(strides(index))));
}

std::string KernelCall::result_pointer(size_t index) const {
  const Value value = operation().results[index];
  const std::vector<Value>& others = kernel_.other_results;
  return value == kernel_.result || std::count(others.begin(), others.end(), value) != 0
             ? host_.buffer(value)
             : "nullptr";
}

std::string KernelCall::required_result(size_t index) const {
  std::string pointer = result_pointer(index);
  if (pointer == "nullptr") {
    throw Unsupported("nothing reads result {} of a {}", index, name_of(operation().primitive));
  }
  return pointer;
}

std::string KernelCall::byte_result(size_t table, const std::string& other) const {
  const Shape& image = result().shape;
  return fmt::format(
      "{{{}, {}, {}, {}, {}}}",
      host_.scalars({image[0], product(sublist(image, 1, -1)), operand(table).shape[1]}),
      pointer(table), required_result(0), result_pointer(1), other);
}

KernelCall& KernelCall::field(std::string_view name, const std::string& value) {
  fields_.emplace_back(name, value);
  return *this;
}

KernelCall& KernelCall::epilogue() {
  return field("epilogue", std::string());
}

void KernelCall::call(std::string_view entry) {
  host_.body().open("");
  write(fmt::format("{}(workers,", entry), "});", "epilogue");
  host_.body().close();
}

void KernelCall::call(const Selection& selection) {
  const std::string upgrades = join(selection.upgrades, "", [&](const KernelRow* row) {
    host_.include(row->header);
    return fmt::format("has(Extension::{}) ? &{} : ", rt::info(*row->extension).enumerator,
                       row->entry);
  });
  call(upgrades.empty() ? std::string(selection.row->entry)
                        : fmt::format("({}&{})", upgrades, selection.row->entry));
}

KernelCall& KernelCall::then_rounding(const Step& step) {
  rounding_ = step.rounding ? &*step.rounding : nullptr;
  return *this;
}

std::string declare_rounding(HostCode& host, const ScheduledKernel& kernel) {
  KernelCall call(host, kernel);
  const auto& [group, rotates, weight_bits] = *call.operation().as<prim::Quantize>();
  host.include("quantized/quantized.h");
  call.field("rows", call.operand(0).shape[0]).field("depth", call.operand(0).shape[1]);
  call.field("source", call.strided(0));
  call.field("rounding", fmt::format("{{{}, {}, {}}}", group, rotates, weight_bits));
  call.field("result", call.result_pointer()).declare("QuantizeArguments", "rounding");
  return HostCode::storage(call.operand(0).dtype);
}

void KernelCall::declare(std::string_view type, std::string_view variable) {
  write(fmt::format("const {} {} =", type, variable), "};", fmt::format("{}_epilogue", variable));
}

void KernelCall::write(const std::string& head, std::string_view closer,
                       std::string_view epilogue_name) {
  for (auto& [name, value] : fields_) {
    const bool makes_bytes =
        rounding_ != nullptr && rounding_->library_call->is<prim::RoundToBytes>();
    if (name == "epilogue") {
      value = write_epilogue(host_, kernel_, epilogue_name, makes_bytes);
    }
    if (name == "epilogue" && makes_bytes) {
      host_.body().line("const ThenRoundToBytes then_rounding{{{}, {}}};", value,
                        KernelCall(host_, *rounding_).byte_result(1));
      value = "then_rounding.start()";
    } else if (name == "epilogue" && rounding_ != nullptr) {
      const std::string storage = declare_rounding(host_, *rounding_);
      host_.body().line("const ThenQuantize<{}> then_rounding{{{}, rounding}};", storage, value);
      value = "then_rounding.epilogue()";
    }
    if (name == "epilogue" && kernel_.nests[0].reads_pairs) {
      host_.include("gemm/pairs.h");
      host_.body().line("const InPairs in_pairs{{{}}};", value);
      value = "in_pairs.epilogue()";
    }
  }
  CodeWriter& out = host_.body();
  out.open("{}", head);
  for (const auto& [name, value] : fields_) {
    out.line(".{} = {},", name, value);
  }
  out.close(closer);
}

}  // namespace symtrace
