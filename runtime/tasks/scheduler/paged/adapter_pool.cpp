#include "runtime/tasks/scheduler/paged/adapter_pool.h"

#include <set>

namespace symtrace::tasks::scheduling {

/// When it is full it starts again, with only those of this step and room for as many more.
void AdapterPool::hold(const CacheMemory& memory, std::span<const Adapter* const> adapters) {
  constexpr size_t kLeastCapacity = 1 << 10;
  std::set distinct(adapters.begin(), adapters.end());
  distinct.erase(nullptr);
  size_t all = 0;
  size_t lacking = 0;
  for (const Adapter* adapter : distinct) {
    all += adapter->values.size();
    lacking += firsts_.contains(adapter->serial) ? 0 : adapter->values.size();
  }
  const auto capacity = static_cast<size_t>(capacity_[0]);
  if (!block_ || used_ + lacking > capacity) {
    firsts_.clear();
    used_ = 0;
    if (const size_t wanted = std::max(2 * all, kLeastCapacity); wanted > capacity) {
      block_ = memory.allocate(wanted * sizeof(float));
      capacity_[0] = static_cast<int64_t>(wanted);
    }
  }
  for (const Adapter* adapter : distinct) {
    if (firsts_.try_emplace(adapter->serial, used_).second) {
      auto* values = reinterpret_cast<std::byte*>(const_cast<float*>(adapter->values.data()));
      memory.copy({block_.get() + used_ * sizeof(float)}, {values},
                  adapter->values.size() * sizeof(float));
      used_ += adapter->values.size();
    }
  }
}

void AdapterPool::add_arguments(const CacheMemory& memory, std::span<const Adapter* const> adapters,
                                size_t products, std::vector<Input>& inputs) {
  hold(memory, adapters);
  picks_.assign(products * adapters.size() * 3, 0);
  for (size_t sequence = 0; sequence < adapters.size(); ++sequence) {
    const Adapter* adapter = adapters[sequence];
    const size_t first = adapter != nullptr ? firsts_.at(adapter->serial) : 0;
    for (size_t product = 0; adapter != nullptr && product < products; ++product) {
      int64_t* pick = &picks_[(product * adapters.size() + sequence) * 3];
      std::ranges::copy(adapter->picks.at(product), pick);
      pick[0] += static_cast<int64_t>(first);
    }
  }
  inputs.push_back({picks_.data(), {static_cast<int64_t>(products), std::ssize(adapters), 3}});
  inputs.push_back(memory.argument(block_.get(), {kDLFloat, 32, 1}, capacity_));
}

}  // namespace symtrace::tasks::scheduling
