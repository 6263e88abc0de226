// The routines that only move things.
#include "runtime/reference/access.h"
#include "runtime/routines/routines.h"
#include "runtime/threads/copy.h"

namespace symtrace::rt::routines {

using reference::count_of;
using reference::elements;

void reinterpret(const Workers& workers, const Arguments& arguments) {
  const auto bytes = [](const reference::Tensor& x) { return count_of(x) * size_of(x.dtype); };
  copy_in_parallel(workers, elements<char>(arguments.results[0]), arguments.operands[0].data,
                   smaller(bytes(arguments.operands[0]), bytes(arguments.results[0])));
}

void order_after_swaps(const Workers& /*workers*/, const Arguments& arguments) {
  const reference::Split swaps(arguments.operands[0], arguments.operands[0].rank - 1);
  const reference::Split rows(arguments.results[0], arguments.results[0].rank - 1);
  for (int64_t matrix = 0; matrix < rows.outer; ++matrix) {
    const int64_t* other = elements<int64_t>(arguments.operands[0]) + matrix * swaps.extent;
    int64_t* order = elements<int64_t>(arguments.results[0]) + matrix * rows.extent;
    for (int64_t row = 0; row < rows.extent; ++row) {
      order[row] = row;
    }
    for (int64_t row = 0; row < smaller(swaps.extent, rows.extent); ++row) {
      std::swap(order[row], order[std::clamp<int64_t>(other[row], 0, rows.extent - 1)]);
    }
  }
}

}  // namespace symtrace::rt::routines
