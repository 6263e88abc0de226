#include "runtime/tasks/scheduler/dense/cohort.h"

#include <algorithm>

#include "runtime/tasks/scheduler/dense/source_batch.h"

namespace symtrace::tasks::scheduling {
namespace {

// A prompt is read in parts, so that others get their turn, and since its mask and workspace grow
// with the square of a part. The dense step rounds differently when a text is split differently, so
// a later request reuses only whole parts: it then gets the bits that it would have computed.
constexpr size_t kPartColumns = 256;
constexpr size_t kPartTokens = 1024;
constexpr size_t kLeastCapacity = 64;

size_t length_of(const Request& request) {
  return request.search->lines().front().ids.size();
}

}  // namespace

Cohort::Cohort(Programs& programs, const DenseLayout& layout, const Plan& plan, Leftovers leftovers)
    : programs_(programs),
      layout_(layout),
      plan_(plan),
      cache_(std::move(leftovers.cache)),
      sources_(programs.memory(), plan.rows, std::move(leftovers.sources)) {
  const bool pads_prompts = layout.pads && !layout.has_encoder;
  for (Request* request : plan.requests) {
    const size_t padding = pads_prompts ? plan.prompt_length - length_of(*request) : 0;
    members_.push_back({request, members_.size(), padding});
  }
  if (const auto lines = plan.requests[0]->search->lines();
      plan.requests.size() == 1 && lines.size() == 1) {
    const size_t known =
        common_length(lines[0].ids.first(plan.prompt_length - 1), leftovers.prefix);
    length_ = reusable_length_ = known / kPartColumns * kPartColumns;
  }
}

size_t Cohort::lines() const {
  size_t count = 0;
  for (const Member& member : members_) {
    count += std::max<size_t>(member.rows.size(), 1);
  }
  return count;
}

bool Cohort::remove(const Request& request) {
  return std::erase_if(members_, [&](const Member& each) { return each.request == &request; }) > 0;
}

template <class Leaves>
void Cohort::dismiss(Requests& list, const Leaves& leaves) {
  std::erase_if(members_, [&](Member& member) {
    if (!leaves(member)) {
      return false;
    }
    list.push_back(member.request);
    return true;
  });
}

void Cohort::step(Requests& done, Requests& returned) {
  try {
    if (!has_begun_) {
      begin(done);
    }
    if (!is_empty() && members_.back().rows.empty()) {
      return encode();
    }
    dismiss(returned, [&](const Member& member) {
      return member.padding + length_of(*member.request) > plan_.columns;
    });
    if (is_empty()) {
      return;
    }
    arrange();
    const ScoreRows scores = feed(next_width());
    dismiss(done, [&](Member& member) {
      return member.padding + length_of(*member.request) == length_ && !advance(member, scores);
    });
  } catch (...) {
    const bool is_alone = members_.size() == 1;
    reusable_length_ = 0;
    cache_ = DenseCache(programs_.memory(), layout_);
    dismiss(is_alone ? done : returned, [&](const Member& member) {
      member.request->is_suspect = true;
      member.request->failure = is_alone ? std::current_exception() : nullptr;
      return true;
    });
  }
}

Leftovers Cohort::leftovers() && {
  std::vector<Token> prefix;
  if (reusable_length_ > 0 && !rows_.empty()) {
    prefix = std::move(rows_[0].held);
    prefix.resize(reusable_length_);
  }
  return {std::move(cache_), std::move(prefix), std::move(sources_).spare()};
}

void Cohort::begin(Requests& done) {
  has_begun_ = true;
  // The cache is never quite full. Export takes a full one, being dense, for another case.
  const size_t wanted = std::max(kLeastCapacity, plan_.prompt_length + kLeastCapacity / 2);
  const size_t least = length_ > 0 ? cache_.capacity() : 0;
  cache_.reshape(plan_.rows, std::min(std::max(wanted, least), plan_.columns + 1), 1, length_);
  dismiss(done, [&](const Member& member) {
    return !member.request->attempt([&] { member.request->admit(length_); });
  });
  if (layout_.has_encoder) {
    return;
  }
  for (Member& member : members_) {
    const std::span<const Line> lines = member.request->search->lines();
    member.rows.assign(lines.size(), rows_.size());
    const Tokens known = lines[0].ids.first(length_);
    rows_.push_back({member.number, {known.begin(), known.end()}});
  }
}

void Cohort::encode() {
  const size_t first_row = rows_.size();
  const auto first = std::ranges::find_if(members_, [](auto& each) { return each.rows.empty(); });
  Request& request = *first->request;
  const Source& source = *request.job->source();
  const std::optional<Encoded> kept = std::exchange(request.encoded, std::nullopt);
  const bool is_known =
      kept && kept->source.shape == source.shape && kept->source.values == source.values;
  std::vector<const Source*> sources;
  for (auto member = first;
       member != members_.end() && sources.size() < (is_known ? 1 : plan_.sources_at_once);
       ++member) {
    sources.push_back(member->request->job->source());
    member->rows.assign(member->request->search->lines().size(), rows_.size());
    rows_.push_back({member->number});
  }
  const SourceBatch batch(sources, plan_.source_length, layout_.pad_id);
  const auto outputs =
      is_known ? kept->outputs
               : std::make_shared<std::vector<Output>>(programs_.run("encode", batch.inputs()));
  sources_.put(first_row, sources.size(), outputs);
  if (sources.size() == 1 && source.ids.empty() &&
      request.search->most_tokens() <= length_of(request) + 1) {
    request.encoded = {source, outputs};
  }
}

/// Gives each line a row of its own, with no gap among them. A line stays in its parent's row if it
/// can, and else takes one of its own request, which has the source and the early columns already.
/// No row that is overwritten holds the past of any line.
void Cohort::arrange() {
  const size_t count = lines();
  std::vector<bool> is_taken(count);
  std::vector<size_t*> moving;
  for (Member& member : members_) {
    for (size_t& row : member.rows) {
      if (row < count && !is_taken[row]) {
        is_taken[row] = true;
      } else {
        moving.push_back(&row);
      }
    }
  }
  rows_.resize(std::max(count, rows_.size()));
  for (const bool takes_any : {false, true}) {
    std::erase_if(moving, [&](size_t* from) {
      for (size_t to = 0; to < count; ++to) {
        if (!is_taken[to] && (takes_any || rows_[to].owner == rows_[*from].owner)) {
          is_taken[to] = true;
          copy_row(to, std::exchange(*from, to));
          return true;
        }
      }
      return false;
    });
  }
  rows_.resize(count);
}

void Cohort::copy_row(size_t to, size_t from) {
  const bool is_sibling = rows_[to].owner == rows_[from].owner;
  if (!is_sibling) {
    sources_.copy(to, from);
  }
  cache_.copy(to, from, is_sibling ? common_length(rows_[to].held, rows_[from].held) : 0, length_);
  rows_[to] = rows_[from];
}

/// As far as the shortest line goes. Longer ones catch up as the others write.
size_t Cohort::next_width() const {
  size_t width = std::clamp<size_t>(kPartTokens / rows_.size(), 1, kPartColumns);
  for (const Member& member : members_) {
    width = std::min(width, member.padding + length_of(*member.request) - length_);
  }
  return width;
}

ScoreRows Cohort::feed(size_t width) {
  const size_t count = rows_.size();
  if (length_ + width >= cache_.capacity()) {
    const size_t capacity = std::max(2 * cache_.capacity(), length_ + width + 1);
    cache_.reshape(plan_.rows, std::min(capacity, plan_.columns + 1), count, length_);
  }
  ids_.resize(count * width);
  paddings_.resize(count);
  for (const Member& member : members_) {
    const std::span<const Line> lines = member.request->search->lines();
    for (size_t line = 0; line < lines.size(); ++line) {
      const size_t row = member.rows[line];
      paddings_[row] = static_cast<int64_t>(member.padding);
      for (size_t column = length_; column < length_ + width; ++column) {
        const Token token =
            column < member.padding ? layout_.pad_id : lines[line].ids[column - member.padding];
        ids_[row * width + column - length_] = token;
        rows_[row].held.push_back(token);
      }
    }
  }
  const auto batch = static_cast<int64_t>(count);
  inputs_.clear();
  inputs_.push_back({ids_.data(), {batch, static_cast<int64_t>(width)}});
  inputs_.emplace_back(length_);
  cache_.add_arguments(count, inputs_);
  if (layout_.has_encoder) {
    sources_.add_arguments(count, inputs_);
  } else {
    inputs_.emplace_back(paddings_.data(), std::vector{batch});
  }
  ScoreRows scores(programs_.run("step", inputs_), count, programs_.memory());
  if (!layout_.has_encoder && plan_.requests.size() == 1 && count == 1 &&
      length_ == reusable_length_ && width == kPartColumns) {
    reusable_length_ += width;
  }
  length_ += width;
  return scores;
}

bool Cohort::advance(Member& member, const ScoreRows& scores) {
  scores_.clear();
  for (const size_t row : member.rows) {
    scores_.push_back(scores[row]);
  }
  if (!member.request->attempt([&] { member.request->advance(scores_); })) {
    return false;
  }
  const std::span<const Line> lines = member.request->search->lines();
  if (lines.size() != 1 || member.rows.size() != 1) {
    std::vector<size_t> rows;
    for (const Line& line : lines) {
      rows.push_back(member.rows[line.parent]);
    }
    member.rows = std::move(rows);
  }
  return !lines.empty();
}

}  // namespace symtrace::tasks::scheduling
