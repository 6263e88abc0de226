#include "compiler/support/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace symtrace {

void in_parallel(size_t count, const std::function<void(size_t)>& work) {
  static const size_t kCores = std::thread::hardware_concurrency();
  std::atomic<size_t> next = 0;
  const auto take_tasks = [&] {
    for (size_t index = next++; index < count; index = next++) {
      work(index);
    }
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min(count, kCores)) {
    helpers.push_back(std::async(std::launch::async, take_tasks));
  }
  take_tasks();
  for (std::future<void>& helper : helpers) {
    helper.get();
  }
}

}  // namespace symtrace
