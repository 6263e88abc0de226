#include "runtime/loader/late_arena.h"

#include <algorithm>

#include "runtime/common/module.h"
#include "runtime/common/sizes.h"

namespace symtrace::rt {

int64_t LateArena::take(int64_t bytes) {
  // Even an empty buffer has an address of its own, by which it is given back.
  const int64_t size = round_up(larger(bytes, 1), kAlignment);
  int64_t begin = 0;
  auto next = taken_.begin();
  for (; next != taken_.end() && next->begin - begin < size; ++next) {
    begin = next->end;
  }
  taken_.insert(next, {begin, begin + size});
  reach_ = larger(reach_, begin + size);
  return begin;
}

void LateArena::give_back(int64_t offset) {
  std::erase_if(taken_, [&](const Piece& piece) { return piece.begin == offset; });
}

}  // namespace symtrace::rt
