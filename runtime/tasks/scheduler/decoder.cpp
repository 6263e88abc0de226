#include "runtime/tasks/scheduler/decoder.h"

#include <algorithm>

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/scheduler/dense/dense_decoder.h"
#include "runtime/tasks/scheduler/paged/paged_decoder.h"

namespace symtrace::tasks::scheduling {
namespace {

size_t size(const Setting& setting) {
  return static_cast<size_t>(setting.integer(1));
}

std::vector<int64_t> state_shape(const Setting& setting) {
  std::vector<int64_t> shape;
  int64_t count = 1;
  for (const Setting& extent : setting.items()) {
    count *= shape.emplace_back(extent.integer(1, Setting::kMost / count));
  }
  return shape;
}

PageLayout page_layout(const Setting& paged, const Setting& adapters) {
  PageLayout layout{size(paged["page_tokens"]), paged["bits"].integer()};
  for (const Setting& bytes : paged["page_bytes"].items()) {
    layout.page_bytes.push_back(size(bytes));
  }
  if (const Setting stretching = paged["stretching"]; stretching.is_set()) {
    layout.stretching = {size(stretching["length"]), stretching["is_gradual"].boolean(),
                         stretching["rereads"].boolean()};
  }
  if (const Setting tiles = paged["tiles"]; tiles.is_set()) {
    layout.tiles = {size(tiles["tokens"]), size(tiles["width"]), tiles["is_seen_whole"].boolean()};
  }
  if (paged["states"].is_set()) {
    std::ranges::transform(paged["states"].items(), std::back_inserter(layout.states), state_shape);
  }
  layout.adapted_products = adapters.is_set() ? 2 * adapters["layers"].items().size() : 0;
  return layout;
}

}  // namespace

void Request::advance(std::span<const Scores> scores) {
  const size_t length = search->lines().front().ids.size();
  search->advance(scores);
  const std::span<const Line> lines = search->lines();
  const auto goes_on = [&](const Line& line) {
    return line.parent < scores.size() && line.ids.size() > length &&
           line.ids.size() == lines.front().ids.size();
  };
  if (lines.size() > search->most_lines() || !std::ranges::all_of(lines, goes_on)) {
    fail(SYMTRACE_SYSTEM_ERROR, "a search made lines that do not go on from those that it had");
  }
}

void Request::admit(size_t cached_tokens) {
  if (!std::exchange(was_admitted, true)) {
    job->on_admitted(cached_tokens);
  }
}

size_t Request::needed_tokens(size_t context, bool is_strict) const {
  const size_t most = is_strict && job->has_stated_length() ? search->most_tokens() : 0;
  return std::max(search->lines().front().ids.size(), std::min(most, context));
}

std::unique_ptr<Decoder> decoder_for(const Folder& folder) {
  const Setting settings = folder.setting("generation");
  const size_t context = settings["context"].is_set()
                             ? static_cast<size_t>(settings["context"].integer(1, INT64_MAX))
                             : SIZE_MAX;
  std::unique_ptr<Programs> programs = programs_of(folder);
  const Budget budget = Budget::of(folder.options().cache_bytes, programs->memory().gpu());
  if (const Setting paged = settings["paged"]; paged.is_set()) {
    return paged_decoder(std::move(programs), page_layout(paged, folder.setting("adapters")),
                         context, budget);
  }
  DenseLayout layout{.context = context,
                     .pads = settings["pads"].boolean_or(true),
                     .pad_id = static_cast<Token>(folder.setting("text")["pad_id"].integer()),
                     .has_encoder = folder.setting("programs")["encode"].is_set()};
  for (const Setting& array : settings["cache"].items()) {
    const std::vector<Setting> extents = array.items(2);
    layout.arrays.push_back({size(extents[0]), size(extents[1])});
  }
  return dense_decoder(std::move(programs), layout, budget);
}

void check_length(const Search& search, size_t context) {
  const size_t length = search.lines().front().ids.size();
  if (length == 0) {
    refuse("got no token to go on from");
  }
  if (length > context) {
    refuse("got {} tokens, expected at most {}", length, context);
  }
}

size_t common_length(Tokens first, Tokens second) {
  return static_cast<size_t>(std::ranges::mismatch(first, second).in1 - first.begin());
}

}  // namespace symtrace::tasks::scheduling
