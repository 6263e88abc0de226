#include "runtime/tasks/scheduler/paged/page_pool.h"

#include <algorithm>

namespace symtrace::tasks::scheduling {
namespace {

constexpr size_t kLeastCommitted = 16;

}  // namespace

PagePool::PagePool(const CacheMemory& memory, DLDataType type,
                   const std::vector<std::vector<int64_t>>& shapes, size_t most_pages)
    : memory_(memory), type_(type), most_pages_(most_pages) {
  for (std::vector<int64_t> shape : shapes) {
    const size_t bytes =
        std::accumulate(shape.begin(), shape.end(), size_t{type.bits} / 8, std::multiplies());
    shape.insert(shape.begin(), 0);
    arrays_.push_back({memory.reserve(bytes * most_pages), bytes, std::move(shape)});
  }
}

Page PagePool::take() {
  if (!freed_.empty()) {
    const Page page = freed_.back();
    freed_.pop_back();
    return page;
  }
  if (touched_ == committed_) {
    const size_t pages = std::min(committed_ + committed_ / 2 + kLeastCommitted, most_pages_);
    for (Array& array : arrays_) {
      memory_.commit(array.block, pages * array.page_bytes);
    }
    freed_.reserve(pages);  // so that giving back cannot fail
    committed_ = pages;
  }
  return static_cast<Page>(touched_++);
}

void PagePool::copy(Page to, Page from) {
  for (const auto& [block, bytes, shape] : arrays_) {
    memory_.copy({block.get() + to * bytes}, {block.get() + from * bytes}, bytes);
  }
}

void PagePool::add_arguments(std::vector<Input>& inputs) {
  for (Array& array : arrays_) {
    array.shape[0] = static_cast<int64_t>(committed_);
    inputs.push_back(memory_.argument(array.block.get(), type_, array.shape));
  }
}

}  // namespace symtrace::tasks::scheduling
