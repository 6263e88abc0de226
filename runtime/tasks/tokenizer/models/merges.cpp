#include "runtime/tasks/tokenizer/models/merges.h"

#include <algorithm>
#include <bit>

namespace symtrace::tasks::tokenizing {
namespace {

/// Up to this many symbols, looking at all for each merge is quicker than a heap.
constexpr size_t kMostScanned = 48;

void apply_by_scans(const Merges& merges, std::vector<Symbol>& symbols) {
  while (true) {
    size_t best = 0;
    uint32_t rank = Merge::kNever;
    for (size_t at = 0; at + 1 < symbols.size(); ++at) {
      best = symbols[at].merge.rank < rank ? at : best;
      rank = std::min(rank, symbols[at].merge.rank);
    }
    if (rank == Merge::kNever) {
      return;
    }
    Symbol& symbol = symbols[best];
    symbol = {symbol.merge.id, symbol.length + symbols[best + 1].length};
    symbols.erase(symbols.begin() + best + 1);
    if (best > 0) {
      symbols[best - 1].merge = merges.find(symbols[best - 1].id, symbol.id);
    }
    if (best + 1 < symbols.size()) {
      symbol.merge = merges.find(symbol.id, symbols[best + 1].id);
    }
  }
}

}  // namespace

Merges::Merges(size_t most)
    : slots_(std::bit_ceil(2 * most + 2)), shift_(64 - std::countr_zero(slots_.size())) {}

void Merges::add(Token left, Token right, Token merged) {
  const uint64_t pair = pair_of(left, right);
  slots_[slot_of(pair)] = {pair, {count_++, merged}};
}

void Merger::apply(const Merges& merges, std::vector<Symbol>& symbols) {
  for (size_t at = 0; at + 1 < symbols.size(); ++at) {
    symbols[at].merge = merges.find(symbols[at].id, symbols[at + 1].id);
  }
  if (symbols.size() <= kMostScanned) {
    apply_by_scans(merges, symbols);
  } else {
    apply_by_heap(merges, symbols);
  }
}

void Merger::apply_by_heap(const Merges& merges, std::vector<Symbol>& symbols) {
  const uint32_t count = symbols.size();
  const auto offer = [&](uint32_t at) {
    if (symbols[at].merge.rank != Merge::kNever) {
      heap_.push_back(uint64_t{symbols[at].merge.rank} << 32 | at);
      std::ranges::push_heap(heap_, std::greater());
    }
  };
  heap_.clear();
  links_.resize(count);
  for (uint32_t at = 0; at < count; ++at) {
    links_[at] = {at - 1, at + 1};  // beyond either end, a link is at least `count`
    offer(at);
  }
  while (!heap_.empty()) {
    std::ranges::pop_heap(heap_, std::greater());
    const uint32_t rank = heap_.back() >> 32;
    const auto at = static_cast<uint32_t>(heap_.back());
    heap_.pop_back();
    Symbol& symbol = symbols[at];
    if (symbol.merge.rank != rank) {  // it, or its neighbour, has merged since
      continue;
    }
    const auto [previous, taken] = links_[at];
    symbol = {symbol.merge.id, symbol.length + symbols[taken].length};
    symbols[taken] = {kNoToken, 0};
    const uint32_t next = links_[at].next = links_[taken].next;
    if (previous < count) {
      symbols[previous].merge = merges.find(symbols[previous].id, symbol.id);
      offer(previous);
    }
    if (next < count) {
      links_[next].previous = at;
      symbol.merge = merges.find(symbol.id, symbols[next].id);
      offer(at);
    }
  }
  std::erase_if(symbols, [](const Symbol& symbol) { return symbol.id == kNoToken; });
}

}  // namespace symtrace::tasks::tokenizing
