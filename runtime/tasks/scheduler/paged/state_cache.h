// The recurrent states of texts. A step reads one slot and writes another, so a state never
// changes: beams share it, a step that fails leaves it, and to remember it costs no copy.
#pragma once

#include <list>

#include "runtime/tasks/base/token.h"
#include "runtime/tasks/scheduler/paged/page_pool.h"

namespace symtrace::tasks::scheduling {

/// The slot is free again when its last holder lets go. Null stands for zeros.
using State = std::shared_ptr<const Page>;

class StateCache {
 public:
  /// It must outlive its states. Past `most_kept` of those, it forgets the least recently used.
  StateCache(const CacheMemory& memory, const PageLayout& layout, size_t most_slots,
             size_t most_kept);
  StateCache(const StateCache&) = delete;

  /// One to write to. The caller sees to it that texts hold fewer than all the slots.
  State take();

  struct Memory {
    uint64_t family = 0;
    std::vector<Token> text;
    State state;
  };
  void remember(Memory memory);
  /// The state after the longest prefix that has one.
  Memory recall(uint64_t family, Tokens text);

  void add_arguments(std::vector<Input>& inputs) { pool_.add_arguments(inputs); }

 private:
  size_t most_slots_;
  size_t most_kept_;
  PagePool pool_;
  /// The oldest first.
  std::list<Memory> kept_;
};

}  // namespace symtrace::tasks::scheduling
