// The memory of pages or of states, and which of them are free.
#pragma once

#include "runtime/tasks/scheduler/cache_memory.h"
#include "runtime/tasks/scheduler/paged/layout.h"

namespace symtrace::tasks::scheduling {

class PagePool {
 public:
  /// `shapes` has that of one page in each array.
  PagePool(const CacheMemory& memory, DLDataType type,
           const std::vector<std::vector<int64_t>>& shapes, size_t most_pages);

  /// How many pages have ever been used. Their numbers are the lowest.
  size_t touched() const { return touched_; }
  /// How many of those are free again.
  size_t freed() const { return freed_.size(); }

  /// One that was freed, or else a fresh one, which the caller knows that there is.
  Page take();
  void give_back(Page page) { freed_.push_back(page); }
  void copy(Page to, Page from);
  void add_arguments(std::vector<Input>& inputs);

 private:
  struct Array {
    CacheMemory::Block block;
    size_t page_bytes;
    std::vector<int64_t> shape;
  };

  const CacheMemory& memory_;
  DLDataType type_;
  size_t most_pages_;
  std::vector<Array> arrays_;
  std::vector<Page> freed_;
  size_t touched_ = 0;
  size_t committed_ = 0;
};

}  // namespace symtrace::tasks::scheduling
