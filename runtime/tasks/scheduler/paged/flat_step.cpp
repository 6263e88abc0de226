#include "runtime/tasks/scheduler/paged/flat_step.h"

#include <algorithm>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks::scheduling {
namespace {

Input list(const std::vector<int64_t>& values) {
  return Input(values.data(), {std::ssize(values)});
}

}  // namespace

void FlatStep::clear() {
  for (auto* values :
       {&ids_, &positions_, &wanted_, &lengths_, &feature_rows_, &blocks_, &sources_, &targets_}) {
    values->clear();
  }
  starts_.assign(1, 0);
  tables_.clear();
  features_.clear();
  adapters_.clear();
}

void FlatStep::add(const PageTable& table, const Givens& givens, Tokens known, Tokens guessed,
                   size_t wanted) {
  ids_.insert(ids_.end(), known.begin(), known.end());
  ids_.insert(ids_.end(), guessed.begin(), guessed.end());
  const size_t end = table.length + known.size() + guessed.size();
  for (size_t position = table.length; position < end; ++position) {
    positions_.push_back(static_cast<int64_t>(position));
    lengths_.push_back(static_cast<int64_t>(std::max(position + 1, givens.prompt_length)));
  }
  if (layout_.tiles) {
    add_tiles(givens, table.length, end);
  }
  sources_.push_back(table.state ? int64_t{*table.state} : -1);
  targets_.push_back(table.next_state ? *table.next_state : 0);
  adapters_.push_back(givens.adapter.get());
  for (size_t row = ids_.size() - wanted; row < ids_.size(); ++row) {
    wanted_.push_back(static_cast<int64_t>(row));
  }
  starts_.push_back(std::ssize(ids_));
  tables_.emplace_back(table.pages.data(), layout_.pages_for(end));
}

void FlatStep::add_tiles(const Givens& givens, size_t first, size_t end) {
  const size_t width = layout_.tiles->width;
  auto run = std::ranges::upper_bound(givens.tiles, first, {}, &TileRun::end);
  for (size_t position = first; position < end; ++position) {
    run += run != givens.tiles.end() && run->end == position ? 1 : 0;
    const bool is_text = run == givens.tiles.end() || position < run->first;
    feature_rows_.push_back(is_text ? -1 : static_cast<int64_t>(features_.size() / width));
    blocks_.push_back(static_cast<int64_t>(is_text ? position : run->first));
    blocks_.push_back(static_cast<int64_t>(is_text ? position : run->end - 1));
    if (!is_text) {
      const size_t row = run->tile * layout_.tiles->tokens + position - run->first;
      const float* features = &run->picture->features[row * width];
      features_.insert(features_.end(), features, features + width);
    }
  }
}

void FlatStep::add_optional_arguments(const CacheMemory& memory, PageCache& cache) {
  if (layout_.stretching) {
    inputs_.push_back(list(lengths_));
  }
  if (layout_.tiles) {
    const size_t width = layout_.tiles->width;
    features_.resize(std::max(features_.size(), 2 * width));  // the export needs two rows
    const auto rows = static_cast<int64_t>(features_.size() / width);
    inputs_.push_back({features_.data(), {rows, static_cast<int64_t>(width)}});
    inputs_.push_back(list(feature_rows_));
    inputs_.push_back({blocks_.data(), {std::ssize(ids_), 2}});
  }
  if (!layout_.states.empty()) {
    inputs_.push_back(list(sources_));
    inputs_.push_back(list(targets_));
    cache.add_states(inputs_);
  }
  if (layout_.adapted_products != 0) {
    adapter_pool_.add_arguments(memory, adapters_, layout_.adapted_products, inputs_);
  }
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
  inputs_.clear();
  inputs_.push_back(list(ids_));
  inputs_.push_back(list(positions_));
  inputs_.push_back(list(starts_));
  inputs_.push_back({pages_.data(), {std::ssize(tables_), static_cast<int64_t>(width)}});
  inputs_.push_back(list(wanted_));
  inputs_.emplace_back(layout_.bits);
  cache.add_arguments(inputs_);
  add_optional_arguments(programs.memory(), cache);
  return {programs.run("step", inputs_), wanted_.size(), programs.memory()};
}

void encode_tile(Programs& programs, const TileLayout& layout, Picture& picture) {
  if (picture.tiles.empty()) {
    picture.tiles = picture.cut_into_tiles();
  }
  Pixels& tile = picture.tiles.at(picture.encoded);
  const auto [channels, height, width] = tile.shape;
  const ScoreRows rows(programs.run("encode", {{tile.values.data(), {1, channels, height, width}}}),
                       layout.tokens, programs.memory());
  if (rows[0].size() != layout.width) {
    fail(SYMTRACE_INVALID_MODEL, "the model's encoder does not give rows of {}", layout.width);
  }
  picture.features.insert(picture.features.end(), rows[0].data(),
                          rows[0].data() + layout.tokens * layout.width);
  tile = {};
  ++picture.encoded;
}

}  // namespace symtrace::tasks::scheduling
