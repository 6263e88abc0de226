#include "runtime/tasks/scheduler/paged/sequence.h"

#include <algorithm>

namespace symtrace::tasks::scheduling {
namespace {

/// A state is remembered so far before the end of a prompt, since a chat template may lay out the
/// start of the answer otherwise in the next turn.
constexpr size_t kUnsettledTokens = 8;
/// To stop for a state costs a step, which takes as long as reading about so many tokens.
constexpr size_t kWorthState = 16;

/// The scores after a line's last token are never cached.
Tokens all_but_last(const Line& line) {
  return line.ids.first(line.ids.size() - 1);
}

size_t excess(size_t value, size_t over) {
  return std::max(value, over) - over;
}

}  // namespace

size_t Sequence::unread() const {
  const std::span<const Line> all = lines();
  const size_t length = all[0].ids.size();
  return length - cached() + (all.size() - tables_.size()) * length;
}

bool Sequence::is_reading() const {
  return unread() > 1;
}

uint64_t Sequence::family() const {
  const std::optional<Stretching>& stretching = layout_->stretching;
  const bool is_stretched = stretching && givens_.prompt_length > stretching->length;
  const uint64_t rotations = !is_stretched ? 0 : stretching->is_gradual ? givens_.prompt_length : 1;
  return uint64_t{givens_.adapter ? givens_.adapter->serial : 0} << 32 | rotations;
}

Picture* Sequence::missing_picture() const {
  const auto found = std::ranges::find_if(givens_.tiles, [&](const TileRun& run) {
    return run.end > cached() && run.tile >= run.picture->encoded;
  });
  return found != givens_.tiles.end() ? found->picture.get() : nullptr;
}

Tokens Sequence::keys_of(size_t first, Tokens ids) {
  if (givens_.tiles.empty() || first >= givens_.tiles.back().end) {
    return ids;
  }
  keys_.assign(ids.begin(), ids.end());
  for (const TileRun& run : givens_.tiles) {
    for (size_t at = excess(run.first, first); at < std::min(excess(run.end, first), ids.size());) {
      keys_[at++] = run.picture->key;
    }
  }
  return keys_;
}

PageTable Sequence::open_line(PageCache& cache, size_t line) {
  return cache.open(family(), keys_of(0, all_but_last(lines()[line])));
}

void Sequence::open(PageCache& cache) {
  if (layout_->stretching && layout_->stretching->rereads) {
    givens_.prompt_length = std::max(givens_.prompt_length, lines()[0].ids.size());
  }
  tables_.push_back(open_line(cache, 0));
}

size_t Sequence::lacking(const PageCache& cache) const {
  const PageLayout& layout = *layout_;
  const std::span<const Line> all = lines();
  const size_t length = all[0].ids.size();
  size_t pages = cache.lacking(tables_[0], length);
  for (const Line& line : all.subspan(1)) {
    const size_t shared = common_length(all_but_last(line), all[0].ids) / layout.page_tokens;
    pages += layout.pages_for(length) - shared;
  }
  return pages;
}

void Sequence::claim(PageCache& cache) {
  cache.make_room(tables_[0], lines()[0].ids.size());
}

void Sequence::close(PageCache& cache) {
  for (PageTable& table : tables_) {
    cache.publish_tail(table);
    cache.publish_state(table);
    cache.close(table);
  }
  tables_.clear();
}

/// It stops where a later text is likely to go on from its state, and never within a tile whose
/// tokens all see one another.
size_t Sequence::part_to_read(size_t most) const {
  const size_t length = lines()[0].ids.size();
  for (const size_t stop : {tables_.back().shared_length, excess(length, kUnsettledTokens)}) {
    if (!layout_->states.empty() && stop >= cached() + kWorthState) {
      most = std::min(most, stop - cached());
    }
  }
  for (const TileRun& run : givens_.tiles) {
    if (layout_->tiles->is_seen_whole && run.first < cached() + most && cached() + most < run.end) {
      most = run.end - cached();
    }
  }
  return most;
}

bool Sequence::plan(PageCache& cache, size_t most) {
  const std::span<const Line> all = lines();
  const size_t length = all[0].ids.size();
  while (tables_.size() < all.size() && cached() + 1 == length) {
    cache.publish_tail(tables_.back());
    tables_.push_back(open_line(cache, tables_.size()));
  }
  guesses_.clear();
  const size_t rest = length - cached();
  was_reading_ = rest > 1;
  most = was_reading_ ? part_to_read(most) : most;
  const bool are_level = tables_.size() == all.size() && tables_[0].length == cached();
  is_due_ = are_level && (all.size() > 1 || rest <= most);
  width_ = is_due_ ? rest : std::min(rest - 1, most);
  return std::all_of(is_due_ ? tables_.begin() : tables_.end() - 1, tables_.end(),
                     [&](PageTable& table) { return cache.make_room(table, cached() + width_); });
}

size_t Sequence::end_of_guesses(size_t context) const {
  const std::optional<Stretching>& stretching = layout_->stretching;
  const bool will_reread =
      stretching && stretching->rereads && givens_.prompt_length <= stretching->length;
  return will_reread ? std::min(context, stretching->length) : context;
}

void Sequence::foresee(PageCache& cache, size_t most, size_t context) {
  if (is_due_ && tables_.size() == 1) {
    const Tokens sure = request_->search->foreseen();
    const size_t room = excess(end_of_guesses(context), cached() + width_);
    const Tokens taken = sure.first(std::min({sure.size(), most, room}));
    guesses_.assign(taken.begin(), taken.end());
    keep_guesses_that_fit(cache);
  }
}

void Sequence::guess(PageCache& cache, StepWorth& worth, size_t most, size_t context) {
  const Search& search = *request_->search;
  // A wrong guess cannot be taken out of a state.
  if (is_due_ && tables_.size() == 1 && guesses_.empty() && search.takes_drafts() &&
      layout_->states.empty()) {
    const Tokens text = lines()[0].ids;
    const size_t room =
        excess(std::min(end_of_guesses(context), excess(search.most_tokens(), 1)), text.size());
    drafts_.guess(text, std::min(most, room), worth, guesses_);
    keep_guesses_that_fit(cache);
  }
}

void Sequence::keep_guesses_that_fit(PageCache& cache) {
  while (!guesses_.empty() && !cache.make_room(tables_[0], cached() + width_ + guesses_.size())) {
    guesses_.pop_back();
  }
}

Tokens Sequence::planned_of(size_t line) const {
  return lines()[line].ids.subspan(tables_[line].length, width_);
}

void Sequence::join(FlatStep& step) {
  first_row_ = step.wanted();
  for (size_t line = is_due_ ? 0 : tables_.size() - 1; line < tables_.size(); ++line) {
    step.add(tables_[line], givens_, planned_of(line), guesses_, is_due_ ? 1 + guesses_.size() : 0);
  }
}

bool Sequence::finish(PageCache& cache, const ScoreRows& scores) {
  for (size_t line = is_due_ ? 0 : tables_.size() - 1; line < tables_.size(); ++line) {
    PageTable& table = tables_[line];
    cache.append(table, keys_of(table.length, planned_of(line)));
    cache.advance_state(table, table.length + guesses_.size());
  }
  if (!is_due_) {
    cache.publish_state(tables_.back());
    return true;
  }
  for (size_t guess = 0;; ++guess) {
    scores_.clear();
    for (size_t line = 0; line < tables_.size(); ++line) {
      scores_.push_back(scores[first_row_ + guess + line]);
    }
    if (!request_->attempt([&] { request_->advance(scores_); }) || lines().empty()) {
      return false;
    }
    const std::span<const Line> all = lines();
    if (guess == guesses_.size() || all.size() > 1 || all[0].ids.size() != cached() + 1 ||
        all[0].ids.back() != guesses_[guess]) {
      break;
    }
    cache.append(tables_[0], all[0].ids.last(1));
  }
  if (was_reading_) {
    cache.publish_tail(tables_[0]);  // for those that wait with the same prompt
  }
  if (must_reread()) {
    close(cache);
    open(cache);
  } else {
    follow_lines(cache);
  }
  return true;
}

bool Sequence::must_reread() const {
  return lines()[0].ids.size() > end_of_guesses(SIZE_MAX) || tables_[0].state_length > cached();
}

/// A line's last child takes its table, and the others share the pages until they write.
void Sequence::follow_lines(PageCache& cache) {
  const std::span<const Line> all = lines();
  if (all.size() == 1 && tables_.size() == 1) {
    return;
  }
  std::vector<size_t> children(tables_.size());
  for (const Line& line : all) {
    ++children[line.parent];
  }
  std::vector<PageTable> tables;
  for (const Line& line : all) {
    PageTable& parent = tables_[line.parent];
    tables.push_back(--children[line.parent] > 0 ? cache.fork(parent) : std::exchange(parent, {}));
  }
  for (PageTable& childless : std::exchange(tables_, std::move(tables))) {
    cache.close(childless);
  }
}

}  // namespace symtrace::tasks::scheduling
