#include "runtime/tasks/generation/speech/timestamps.h"

#include <algorithm>
#include <cmath>

#include "runtime/tasks/sampling/passes.h"

namespace symtrace::tasks {
namespace {

// transformers takes these for granted, whatever a model's preprocessor says.
constexpr int64_t kFramesPerTimestamp = 2;
constexpr double kFramesPerSecond = 100;

void ban(Scores scores, size_t first, size_t end) {
  for (size_t at = first; at < std::min(end, scores.size()); ++at) {
    scores[at] = -std::numeric_limits<float>::infinity();
  }
}

/// transformers counts in floats, and so loses one now and then.
int64_t timestamps_in(size_t frames) {
  return static_cast<int64_t>(static_cast<float>(frames) * 0.01F / 0.02F);
}

}  // namespace

void Timestamps::mask(Tokens written, Scores scores) const {
  const size_t first = std::min<size_t>(zero, scores.size());
  ban(scores, zero - 1, zero);
  if (written.empty()) {
    ban(scores, 0, first);
    ban(scores, latest_first ? first + *latest_first + 1 : scores.size(), scores.size());
    return;
  }
  // They come in pairs, of which the first closes a passage and the second opens the next.
  const bool follows_one = has(written.back());
  const bool has_closed = follows_one && written.size() > 1 && !has(written[written.size() - 2]);
  if (has_closed) {
    ban(scores, 0, end);
  } else if (follows_one) {
    ban(scores, first, scores.size());
  }
  const auto last =
      std::find_if(written.rbegin(), written.rend(), [&](Token at) { return has(at); });
  if (last != written.rend()) {
    ban(scores, first, static_cast<size_t>(*last) + (has_closed ? 0 : 1));
  }
  // Their chance is spread over neighbours, so they compete as one.
  const Scores times = scores.subspan(first);
  if (const float top = greatest(times);
      std::isfinite(top) && top + log_sum(times, top) > greatest(scores.first(first))) {
    ban(scores, 0, first);
  }
}

Division Timestamps::divide(Tokens written, size_t first_frame, size_t frames) const {
  Division division{{}, frames};
  const auto add = [&](size_t first, size_t after, int64_t opens, int64_t closes) {
    const auto seconds = [&](int64_t timestamp) {
      const int64_t frame = static_cast<int64_t>(first_frame) + timestamp * kFramesPerTimestamp;
      return static_cast<double>(frame) / kFramesPerSecond;
    };
    division.passages.push_back({seconds(opens), seconds(closes), first, after - first});
  };
  size_t first = 0;
  for (size_t at = 1; at < written.size(); ++at) {
    if (has(written[at - 1]) && has(written[at])) {
      add(first, at, written[first] - zero, written[at - 1] - zero);
      first = at;
    }
  }
  if (division.passages.empty()) {
    const auto last =
        std::find_if(written.rbegin(), written.rend(), [&](Token at) { return has(at); });
    const bool is_closed = last != written.rend() && *last != zero;
    add(0, written.size(), 0, is_closed ? *last - zero : timestamps_in(frames));
    if (Passage& only = division.passages.back(); !is_closed) {
      only.end = std::clamp(duration, only.start, only.end);
    }
  } else if (has(written.back()) && !has(written[written.size() - 2])) {  // the rest is silent
    add(first, written.size(), written[first] - zero, written.back() - zero);
  } else {  // the last passage is unfinished, and the next window begins with it
    ++division.passages.back().count;
    const auto heard = static_cast<size_t>((written[first - 1] - zero) * kFramesPerTimestamp);
    division.frames = heard > 0 ? heard : frames;  // transformers would never end
  }
  return division;
}

}  // namespace symtrace::tasks
