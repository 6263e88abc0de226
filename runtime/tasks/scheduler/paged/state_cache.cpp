#include "runtime/tasks/scheduler/paged/state_cache.h"

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/scheduler/decoder.h"

namespace symtrace::tasks::scheduling {

StateCache::StateCache(const CacheMemory& memory, const PageLayout& layout, size_t most_slots,
                       size_t most_kept)
    : most_slots_(most_slots),
      most_kept_(most_kept),
      pool_(memory, {kDLFloat, 32, 1}, layout.states, most_slots) {}

State StateCache::take() {
  while (pool_.freed() == 0 && pool_.touched() == most_slots_) {
    if (kept_.empty()) {
      fail(SYMTRACE_OUT_OF_MEMORY, "no slot is left for a text's state; raise cache_bytes");
    }
    kept_.pop_front();
  }
  auto slot = std::make_unique<Page>();
  *slot = pool_.take();
  return {slot.release(), [this](const Page* page) {
            pool_.give_back(*page);
            delete page;
          }};
}

void StateCache::remember(Memory memory) {
  kept_.remove_if(
      [&](const Memory& each) { return each.family == memory.family && each.text == memory.text; });
  kept_.push_back(std::move(memory));
  if (kept_.size() > most_kept_) {
    kept_.pop_front();
  }
}

StateCache::Memory StateCache::recall(uint64_t family, Tokens text) {
  auto best = kept_.end();
  for (auto each = kept_.begin(); each != kept_.end(); ++each) {
    if (each->family == family && common_length(each->text, text) == each->text.size() &&
        (best == kept_.end() || each->text.size() > best->text.size())) {
      best = each;
    }
  }
  if (best == kept_.end()) {
    return {};
  }
  kept_.splice(kept_.end(), kept_, best);
  return *best;
}

}  // namespace symtrace::tasks::scheduling
