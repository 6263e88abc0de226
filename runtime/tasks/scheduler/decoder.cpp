#include "runtime/tasks/scheduler/decoder.h"

#include <algorithm>

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/scheduler/dense/dense_decoder.h"
#include "runtime/tasks/scheduler/paged/paged_decoder.h"

namespace symtrace::tasks::scheduling {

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
  const auto size = [](const Setting& setting) { return static_cast<size_t>(setting.integer(1)); };
  const size_t context = settings["context"].is_set()
                             ? static_cast<size_t>(settings["context"].integer(1, INT64_MAX))
                             : SIZE_MAX;
  std::unique_ptr<Programs> programs = programs_of(folder);
  const Budget budget = Budget::of(folder.options().cache_bytes, programs->memory().gpu());
  if (const Setting paged = settings["paged"]; paged.is_set()) {
    PageLayout layout{size(paged["page_tokens"]), paged["bits"].integer()};
    for (const Setting& bytes : paged["page_bytes"].items()) {
      layout.page_bytes.push_back(size(bytes));
    }
    return paged_decoder(std::move(programs), layout, context, budget);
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
