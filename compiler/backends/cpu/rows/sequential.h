// A row that calls runtime/kernels/sort/sequential.h with the arguments of a reference kernel.
#pragma once

#include "compiler/backends/cpu/kernel_call.h"
#include "compiler/backends/cpu/rows/rows.h"
#include "compiler/backends/reference/reference_executor.h"

namespace symtrace {

inline void write_threaded(HostCode& host, const Step& step) {
  const KernelCall call(host, step.kernel());
  CodeWriter& out = host.body();
  const auto tensor = [&](const std::string& data, const TensorType& type) {
    out.line("{{{}, {}, {}, {}}},", data, HostCode::dtype(type.dtype), type.rank(),
             call.list(type.shape));
  };
  out.open("");
  out.open("const reference::Tensor tensors[] =");
  tensor(call.result_pointer(), call.result());
  for (size_t index = 0; index < call.operation().operands.size(); ++index) {
    tensor(call.pointer(index), call.operand(index));
  }
  out.close("};");
  out.line("const int64_t attributes[] = {};",
           call.list(joined(reference_call(host.trace(), call.operation())->attributes, {0})));
  out.line("{}(workers, {{tensors, std::extent_v<decltype(tensors)>, attributes, 0}});",
           step.row()->entry);
  out.close();
}

inline KernelRow threaded_row(std::string_view name, Pattern pattern, std::string_view entry) {
  return {.name = name,
          .pattern = pattern,
          .types = kAllTypes,
          .conditions =
              [](const Problem& p) {
                return p.operation.is_composite() ? Claim::no("it runs only primitives")
                                                  : Claim::yes();
              },
          .cost =
              [](const Problem& p) {
                return Cost{0, 4 * p.estimate(p.operand(0).count())};
              },
          .may_overwrite = pattern == Pattern::Scatter,
          .entry = entry,
          .header = "sort/sequential.h",
          .write = write_threaded};
}

}  // namespace symtrace
