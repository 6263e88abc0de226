// The part of a context's arena for buffers whose sizes are known only when they are reached: those
// that depend on data, and those of branches and loops.
#pragma once

#include <cstdint>
#include <vector>

namespace symtrace::rt {

/// It hands out offsets in a range with no end. The context backs as much of the range as the
/// largest call so far has needed, so only a call that needs more allocates.
class LateArena {
 public:
  /// The first gap that fits. Throws std::bad_alloc.
  int64_t take(int64_t bytes);
  void give_back(int64_t offset);
  void clear() { taken_.clear(); }
  /// The furthest that any buffer has reached.
  int64_t reach() const { return reach_; }
  void forget_reach() { reach_ = 0; }

 private:
  struct Piece {
    int64_t begin;
    int64_t end;
  };

  std::vector<Piece> taken_;  // in order
  int64_t reach_ = 0;
};

}  // namespace symtrace::rt
