#include "runtime/tasks/encoders/windows.h"

#include <algorithm>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks {

std::vector<Encoding> windows_of(Encoding whole, Segment segment, size_t limit,
                                 std::optional<size_t> overlap, size_t number) {
  constexpr size_t kUsualOverlap = 128;
  if (whole.ids.size() <= limit) {
    return {std::move(whole)};
  }
  const auto first = std::ranges::find(whole.segments, segment) - whole.segments.begin();
  const auto count = std::ranges::count(whole.segments, segment);
  const size_t others = whole.ids.size() - count;
  if (others >= limit) {
    refuse("input {}: the question has {} tokens, which leaves none of {} for the context", number,
           others, limit);
  }
  const auto room = static_cast<ptrdiff_t>(limit - others);
  const size_t shared = overlap.value_or(std::min(kUsualOverlap, (limit - others) / 2));
  if (shared >= limit - others) {
    refuse("stride: got {}, expected less than the {} tokens that a window has of input {}", shared,
           room, number);
  }
  std::vector<Encoding> windows;
  for (ptrdiff_t start = 0, end = 0; end < count; start = end - static_cast<ptrdiff_t>(shared)) {
    end = std::min(start + room, count);
    const auto cut = [&]<class Items>(const Items& all) {
      Items part(all.begin(), all.begin() + first);
      part.insert(part.end(), all.begin() + first + start, all.begin() + first + end);
      part.insert(part.end(), all.begin() + first + count, all.end());
      return part;
    };
    windows.push_back({cut(whole.ids), cut(whole.types), cut(whole.segments), cut(whole.offsets)});
  }
  return windows;
}

}  // namespace symtrace::tasks
