// The rows of runtime/kernels/conv.
#include "compiler/backends/convolution_shape.h"
#include "compiler/backends/cpu/kernel_call.h"
#include "compiler/backends/cpu/rows/rows.h"
#include "runtime/kernels/conv/conv.h"

namespace symtrace {
namespace {

Claim conditions(const Problem& problem) {
  const ConvolutionShape shape(problem.trace, problem.operation);
  return shape.geometry.groups == 1 && shape.spatial() >= 1 && shape.spatial() <= 2
             ? Claim::yes()
             : Claim::no("it has one group, and one or two dimensions");
}

void write(HostCode& host, const Step& step) {
  KernelCall call(host, step.kernel());
  const ConvolutionShape shape(host.trace(), call.operation());
  call.field("batch", shape.batch).field("height", shape.window(host, shape.spatial() - 2));
  call.field("width", shape.window(host, shape.spatial() - 1));
  call.field("channels", shape.channels).field("filters", shape.filters);
  call.field("image", call.pointer(0)).field("weights", call.strided(1, Shape{shape.filters, 1}));
  call.flag("weights_are_packed", !step.row()->encoding.is_plain()).epilogue();
  call.call(step.row()->entry);
}

}  // namespace

KernelRows convolution_rows() {
  KernelRows rows = {{.name = "conv.separable", .pattern = Pattern::Separable}};
  for (const Encoding encoding : {Encoding::panels(DType::F32), Encoding()}) {
    rows.push_back({.name = "conv.patches",
                    .pattern = Pattern::Convolution,
                    .types = kComputedInF32,
                    .encoding = encoding,
                    .conditions = conditions,
                    .cost = [](const Problem& p) { return p.at_share(arithmetic_of(p), 0.7); },
                    .scratch = [](const Problem&) { return Expr(rt::kProductScratchBytes); },
                    .use =
                        [](const Problem& p) {
                          return LibraryUse{
                              {{p.operation.operands[0], true}, {p.operation.operands[1], true}},
                              true};
                        },
                    .entry = "convolution",
                    .header = "conv/conv.h",
                    .write = write});
  }
  return rows;
}

}  // namespace symtrace
