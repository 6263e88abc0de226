#include "runtime/tasks/scheduler/paged/page_cache.h"

#include <algorithm>

namespace symtrace::tasks::scheduling {
namespace {

std::vector<std::vector<int64_t>> page_shapes(const PageLayout& layout) {
  std::vector<std::vector<int64_t>> shapes;
  for (const size_t bytes : layout.page_bytes) {
    shapes.push_back({static_cast<int64_t>(bytes)});
  }
  return shapes;
}

}  // namespace

PageCache::PageCache(const CacheMemory& memory, const PageLayout& layout, const CacheSizes& sizes)
    : layout_(layout),
      most_pages_(sizes.most_pages),
      easy_pages_(std::min(sizes.easy_pages, most_pages_)),
      pool_(memory, {kDLUInt, 8, 1}, page_shapes(layout), most_pages_),
      states_(memory, layout, sizes.most_states, sizes.kept_states) {}

/// A state cannot be wound back, so the text goes on from the last one that was remembered.
PageTable PageCache::open(uint64_t family, Tokens ids) {
  PageTable table = open_pages(family, ids);
  if (!has_states()) {
    return table;
  }
  const size_t shared = table.length;
  StateCache::Memory memory = states_.recall(family, ids.first(shared));
  if (memory.text.size() < shared) {
    close(table);
    table = open_pages(family, memory.text);
  }
  table.text = std::move(memory.text);
  table.state = std::move(memory.state);
  table.state_length = table.length;
  table.shared_length = shared;
  return table;
}

PageTable PageCache::open_pages(uint64_t family, Tokens ids) {
  PageTable table{.family = family};
  while (table.tail.empty() && table.length < ids.size()) {
    const Tokens next =
        ids.subspan(table.length, std::min(layout_.page_tokens, ids.size() - table.length));
    const PrefixTree::Match match = tree_.find(parent_at(table, table.pages.size()), next);
    if (match.common == 0) {
      break;
    }
    table.pages.push_back(match.page);
    hold(match.page);
    table.length += match.common;
    if (match.common < layout_.page_tokens) {
      table.tail.assign(next.begin(), next.begin() + static_cast<ptrdiff_t>(match.common));
    }
  }
  return table;
}

PageTable PageCache::fork(const PageTable& table) {
  PageTable other = table;
  other.next_state.reset();
  other.pages.resize(layout_.pages_for(table.length));
  for (const Page page : other.pages) {
    hold(page);
  }
  return other;
}

size_t PageCache::lacking(const PageTable& table, size_t length) const {
  const bool shares_tail =
      !table.tail.empty() && uses_[table.pages[table.length / layout_.page_tokens]].holders > 1;
  return std::max(layout_.pages_for(length), table.pages.size()) - table.pages.size() +
         (shares_tail ? 1 : 0);
}

bool PageCache::make_room(PageTable& table, size_t length) {
  if (lacking(table, length) > available()) {
    return false;
  }
  if (!table.tail.empty()) {
    Page& page = table.pages[table.length / layout_.page_tokens];
    // With no page to copy it to, nothing is idle, so it has no child.
    if (uses_[page].holders == 1 && tree_.contains(page) && available() == 0) {
      tree_.erase(page);
    }
    if (uses_[page].holders > 1 || tree_.contains(page)) {
      const Page own = take();
      pool_.copy(own, page);
      release(std::exchange(page, own));
    }
  }
  while (table.pages.size() < layout_.pages_for(length)) {
    table.pages.push_back(take());
  }
  if (has_states() && !table.next_state) {
    table.next_state = states_.take();
  }
  return true;
}

void PageCache::append(PageTable& table, Tokens tokens) {
  if (has_states()) {
    table.text.insert(table.text.end(), tokens.begin(), tokens.end());
  }
  for (const Token token : tokens) {
    table.tail.push_back(token);
    const size_t index = table.length++ / layout_.page_tokens;
    if (table.tail.size() == layout_.page_tokens) {
      const Page known = publish(table, index);
      hold(known);
      release(std::exchange(table.pages[index], known));
      table.tail.clear();
    }
  }
}

void PageCache::advance_state(PageTable& table, size_t length) const {
  table.state = std::move(table.next_state);
  table.state_length = has_states() ? length : 0;
}

void PageCache::publish_state(const PageTable& table) {
  if (table.state && table.state_length == table.length) {
    states_.remember({table.family, table.text, table.state});
  }
}

void PageCache::publish_tail(const PageTable& table) {
  const size_t index = table.length / layout_.page_tokens;
  if (!table.tail.empty() && !tree_.contains(table.pages[index])) {
    publish(table, index);
  }
}

void PageCache::close(PageTable& table) {
  std::for_each(table.pages.rbegin(), table.pages.rend(), [&](Page page) { release(page); });
  table = {};
}

Page PageCache::publish(const PageTable& table, size_t index) {
  const PrefixTree::Parent parent = parent_at(table, index);
  if (const auto match = tree_.find(parent, table.tail); match.common == table.tail.size()) {
    return match.page;
  }
  const std::optional<Page> outgrown = tree_.insert(parent, table.tail, table.pages[index]);
  if (outgrown && uses_[*outgrown].holders == 0) {
    unlink(*outgrown);
    pool_.give_back(*outgrown);
  }
  return table.pages[index];
}

Page PageCache::take() {
  if (pool_.freed() == 0 && pool_.touched() >= easy_pages_ && oldest_ != kNone) {
    const Page page = oldest_;
    unlink(page);
    tree_.erase(page);
    pool_.give_back(page);
  }
  const Page page = pool_.take();
  uses_.resize(pool_.touched());
  hold(page);
  return page;
}

void PageCache::hold(Page page) {
  if (uses_[page].holders++ == 0) {
    ++held_;
    if (tree_.contains(page)) {
      unlink(page);
    }
  }
}

void PageCache::release(Page page) {
  Use& use = uses_[page];
  if (--use.holders > 0) {
    return;
  }
  --held_;
  if (!tree_.contains(page)) {
    return pool_.give_back(page);
  }
  use.older = newest_;
  use.newer = kNone;
  (newest_ == kNone ? oldest_ : uses_[newest_].newer) = page;
  newest_ = page;
}

void PageCache::unlink(Page page) {
  const Use& use = uses_[page];
  (use.older == kNone ? oldest_ : uses_[use.older].newer) = use.newer;
  (use.newer == kNone ? newest_ : uses_[use.newer].older) = use.older;
}

}  // namespace symtrace::tasks::scheduling
