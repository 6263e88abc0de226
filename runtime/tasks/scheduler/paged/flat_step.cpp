#include "runtime/tasks/scheduler/paged/flat_step.h"

#include <algorithm>

namespace symtrace::tasks::scheduling {

void FlatStep::clear() {
  ids_.clear();
  positions_.clear();
  starts_.assign(1, 0);
  wanted_.clear();
  tables_.clear();
}

void FlatStep::add(const PageTable& table, Tokens known, Tokens guessed, size_t wanted) {
  ids_.insert(ids_.end(), known.begin(), known.end());
  ids_.insert(ids_.end(), guessed.begin(), guessed.end());
  const size_t end = table.length + known.size() + guessed.size();
  for (size_t position = table.length; position < end; ++position) {
    positions_.push_back(static_cast<int64_t>(position));
  }
  for (size_t row = ids_.size() - wanted; row < ids_.size(); ++row) {
    wanted_.push_back(static_cast<int64_t>(row));
  }
  starts_.push_back(std::ssize(ids_));
  tables_.emplace_back(table.pages.data(), layout_.pages_for(end));
}

ScoreRows FlatStep::run(Programs& programs, PageCache& cache) {
  if (wanted_.empty()) {
    wanted_.push_back(0);  // the step needs one
  }
  const size_t width = std::ranges::max(tables_, {}, &std::span<const Page>::size).size();
  pages_.assign(tables_.size() * width, 0);
  for (size_t row = 0; row < tables_.size(); ++row) {
    std::ranges::copy(tables_[row], &pages_[row * width]);
  }
  const auto list = [](const std::vector<int64_t>& values) {
    return Input(values.data(), {std::ssize(values)});
  };
  inputs_.clear();
  inputs_.push_back(list(ids_));
  inputs_.push_back(list(positions_));
  inputs_.push_back(list(starts_));
  inputs_.push_back({pages_.data(), {std::ssize(tables_), static_cast<int64_t>(width)}});
  inputs_.push_back(list(wanted_));
  inputs_.emplace_back(layout_.bits);
  cache.add_arguments(inputs_);
  return {programs.run("step", inputs_), wanted_.size(), programs.memory()};
}

}  // namespace symtrace::tasks::scheduling
