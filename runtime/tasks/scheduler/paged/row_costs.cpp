#include "runtime/tasks/scheduler/paged/row_costs.h"

#include <algorithm>

namespace symtrace::tasks::scheduling {
namespace {

constexpr float kLeastShare = 0.03F;
constexpr float kMostShare = 0.7F;

/// Moves `value` part of the way. A step that was held up moves it no more than one that was quick.
void approach(float& value, float seen, float rate, float most_error) {
  value += rate * std::clamp(seen - value, -most_error, most_error);
}

void learn_share(float& share, float seen) {
  approach(share, seen, 0.15F, 0.2F);
  share = std::clamp(share, kLeastShare, kMostShare);
}

}  // namespace

float RowCosts::of(size_t rows) const {
  return rows > 1 ? 1 + second_ + later_ * static_cast<float>(rows - 2) : 1;
}

void RowCosts::learn(size_t rows, float seconds) {
  if (rows == 1) {
    // A step may be held up, but never hurried.
    const bool is_quick = seconds_of_one_ == 0 || seconds < seconds_of_one_ / 2;
    seconds_of_one_ = is_quick ? seconds : seconds_of_one_;
    approach(seconds_of_one_, seconds, 0.5F, seconds_of_one_ / 2);
    // Rows that seem too dear are not tried, so nothing else would correct that.
    approach(second_, std::min(second_, kUsualSecond), 0.002F, 1);
    approach(later_, std::min(later_, kUsualLater), 0.002F, 1);
  } else if (seconds_of_one_ > 0) {
    const float more = seconds / seconds_of_one_ - 1;
    if (rows == 2) {
      learn_share(second_, more);
    } else {
      learn_share(later_, (more - second_) / static_cast<float>(rows - 2));
    }
  }
}

bool StepWorth::takes(float chance) {
  if ((tokens_ + chance) * costs_.of(rows_) <= tokens_ * costs_.of(rows_ + 1)) {
    return false;
  }
  ++rows_;
  tokens_ += chance;
  return true;
}

}  // namespace symtrace::tasks::scheduling
