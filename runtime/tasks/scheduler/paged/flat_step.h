// Gathers the arguments of the flat step, and runs it.
#pragma once

#include "runtime/tasks/scheduler/paged/page_cache.h"
#include "runtime/tasks/scheduler/programs.h"

namespace symtrace::tasks::scheduling {

class FlatStep {
 public:
  explicit FlatStep(const PageLayout& layout) : layout_(layout) {}

  size_t tokens() const { return ids_.size(); }
  size_t wanted() const { return wanted_.size(); }

  void clear();
  /// The tokens that follow those in the table, which has room for them and stays as it is until
  /// `run`. The scores after the last `wanted` of them are the next rows of the result.
  void add(const PageTable& table, Tokens known, Tokens guessed, size_t wanted);
  ScoreRows run(Programs& programs, PageCache& cache);

 private:
  const PageLayout& layout_;
  std::vector<int64_t> ids_;
  std::vector<int64_t> positions_;
  std::vector<int64_t> starts_;
  std::vector<int64_t> wanted_;
  std::vector<std::span<const Page>> tables_;
  std::vector<int64_t> pages_;
  std::vector<Input> inputs_;
};

}  // namespace symtrace::tasks::scheduling
