// The merges of byte-pair encoding, and their application to a row of symbols.
#pragma once

#include <vector>

#include "runtime/tasks/tokenizer/text/trie.h"

namespace symtrace::tasks::tokenizing {

struct Merge {
  static constexpr uint32_t kNever = UINT32_MAX;

  uint32_t rank = kNever;
  Token id = kNoToken;
};

class Merges {
 public:
  explicit Merges(size_t most);

  /// Each has the next rank, also where it replaces an earlier one of the same pair.
  void add(Token left, Token right, Token merged);

  Merge find(Token left, Token right) const { return slots_[slot_of(pair_of(left, right))].merge; }

 private:
  static constexpr uint64_t kFree = UINT64_MAX;

  struct Slot {
    uint64_t pair = kFree;
    Merge merge;
  };

  static uint64_t pair_of(uint32_t left, uint32_t right) { return uint64_t{left} << 32 | right; }

  size_t slot_of(uint64_t pair) const {
    size_t slot = pair * 0x9E3779B97F4A7C15 >> shift_;
    while (slots_[slot].pair != pair && slots_[slot].pair != kFree) {
      slot = (slot + 1) & (slots_.size() - 1);
    }
    return slot;
  }

  std::vector<Slot> slots_;
  int shift_;
  uint32_t count_ = 0;
};

struct Symbol {
  Token id;
  /// In bytes.
  uint32_t length;
  /// With the next symbol.
  Merge merge;
};

/// Merges the pair of the lowest rank, and the leftmost of those, until there is none.
class Merger {
 public:
  void apply(const Merges& merges, std::vector<Symbol>& symbols);

 private:
  void apply_by_heap(const Merges& merges, std::vector<Symbol>& symbols);

  struct Links {
    uint32_t previous;
    uint32_t next;
  };

  std::vector<Links> links_;
  /// Ranks, and below them places.
  std::vector<uint64_t> heap_;
};

}  // namespace symtrace::tasks::tokenizing
