// Finds the depthwise convolutions that can share a kernel with their neighbours.
#pragma once

#include "compiler/loops/fusion.h"

namespace symtrace {

/// As runtime/kernels' separable_convolution takes them. At least one neighbour is there.
struct Separable {
  std::optional<Kernel> before;
  Kernel depthwise;
  std::optional<Kernel> after;
};

/// `needed` are the values that something besides the kernels reads.
std::vector<Separable> find_separable(const Trace& trace, const Fusion& fusion,
                                      const std::set<Value>& needed);

}  // namespace symtrace
