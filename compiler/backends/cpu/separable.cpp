#include "compiler/backends/cpu/separable.h"

#include <algorithm>

namespace symtrace {
namespace {

const prim::Convolution* geometry_of(const Kernel& kernel) {
  return kernel.library_call != nullptr ? kernel.library_call->as<prim::Convolution>() : nullptr;
}

bool treats_rows_alike(const LoopNest& epilogue) {
  return std::none_of(epilogue.nodes.begin(), epilogue.nodes.end(), [&](const LoopNode& node) {
    return node.expr.mentions(epilogue.loops[0].counter);
  });
}

bool is_pointwise(const Trace& trace, const Kernel& kernel) {
  const prim::Convolution& geometry = *geometry_of(kernel);
  const Shape ones(geometry.strides.size(), 1);
  const Shape zeros(ones.size(), 0);
  return geometry.groups == 1 && geometry.strides == ones && geometry.padding_before == zeros &&
         geometry.padding_after == zeros &&
         sublist(trace.type(kernel.library_call->operands[1]).shape, 0, -2) == ones;
}

}  // namespace

std::vector<Separable> find_separable(const Trace& trace, const Fusion& fusion,
                                      const std::set<Value>& needed) {
  std::multiset<Value> reads(needed.begin(), needed.end());
  for (const Value alias : fusion.aliases) {
    reads.insert(trace.producer(alias)->operands[0]);
  }
  std::map<Value, const Kernel*> convolutions;
  std::map<Value, const Kernel*> readers;  // by their image
  for (const Kernel& kernel : fusion.kernels) {
    const std::vector<Value> own = kernel.reads();
    reads.insert(own.begin(), own.end());
    if (geometry_of(kernel) != nullptr) {
      convolutions[kernel.result] = readers[kernel.operands[0].buffer] = &kernel;
    }
  }
  std::set<const Kernel*> taken;
  const auto feeds = [&](const Kernel& from, const Kernel& to) {
    return reads.count(from.result) == 1 && !taken.contains(&from) &&
           treats_rows_alike(from.nests[0]) && trace.type(from.result).dtype == DType::F32 &&
           trace.type(from.library_call->results[0]) == trace.type(to.library_call->operands[0]);
  };
  std::vector<Separable> groups;
  for (const auto& [result, kernel] : convolutions) {
    if (geometry_of(*kernel)->groups == 1) {
      continue;
    }
    Separable group{.depthwise = *kernel};
    if (const auto before = convolutions.find(kernel->operands[0].buffer);
        before != convolutions.end() && geometry_of(*before->second)->groups == 1 &&
        feeds(*before->second, *kernel)) {
      group.before = *before->second;
    }
    if (const auto after = readers.find(result); after != readers.end() &&
                                                 is_pointwise(trace, *after->second) &&
                                                 feeds(*kernel, *after->second)) {
      group.after = *after->second;
      taken.insert(after->second);
    }
    if (group.before || group.after) {
      groups.push_back(std::move(group));
    }
  }
  return groups;
}

}  // namespace symtrace
