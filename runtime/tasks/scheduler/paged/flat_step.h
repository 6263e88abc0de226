// Gathers the arguments of the flat step, and runs it.
#pragma once

#include "runtime/tasks/scheduler/paged/adapter_pool.h"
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
  void add(const PageTable& table, const Givens& givens, Tokens known, Tokens guessed,
           size_t wanted);
  ScoreRows run(Programs& programs, PageCache& cache);

 private:
  void add_tiles(const Givens& givens, size_t first, size_t end);
  void add_optional_arguments(const CacheMemory& memory, PageCache& cache);

  const PageLayout& layout_;
  std::vector<int64_t> ids_;
  std::vector<int64_t> positions_;
  std::vector<int64_t> starts_;
  std::vector<int64_t> wanted_;
  std::vector<std::span<const Page>> tables_;
  std::vector<int64_t> pages_;
  /// For each token: the length at which it is rotated, its row of the features or -1, and the
  /// first and the last position of its tile.
  std::vector<int64_t> lengths_;
  std::vector<int64_t> feature_rows_;
  std::vector<int64_t> blocks_;
  std::vector<float> features_;
  /// For each sequence.
  std::vector<int64_t> sources_;
  std::vector<int64_t> targets_;
  std::vector<const Adapter*> adapters_;
  AdapterPool adapter_pool_;
  std::vector<Input> inputs_;
};

/// Runs the program "encode" on the picture's next tile.
void encode_tile(Programs& programs, const TileLayout& layout, Picture& picture);

}  // namespace symtrace::tasks::scheduling
