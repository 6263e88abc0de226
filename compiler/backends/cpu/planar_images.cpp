#include "compiler/backends/cpu/planar_images.h"

namespace symtrace {

Trace choose_planar_images(Trace trace, std::span<const KernelRow>, const Tuning&,
                           const std::function<bool(const Operation&)>&) {
  return trace;
}

}  // namespace symtrace
