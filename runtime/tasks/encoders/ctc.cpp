#include "runtime/tasks/encoders/ctc.h"

#include <algorithm>
#include <cmath>

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/encoders/batches.h"
#include "runtime/tasks/encoders/letters.h"
#include "runtime/tasks/encoders/tasks.h"
#include "runtime/tasks/folder/text.h"

namespace symtrace::tasks {
namespace {

constexpr int64_t kHighestRate = 1 << 20;

std::vector<Token> best_of_each_row(std::span<const float> rows, size_t width) {
  std::vector<Token> best;
  for (; !rows.empty(); rows = rows.subspan(width)) {
    best.push_back(static_cast<Token>(std::ranges::max_element(rows.first(width)) - rows.begin()));
  }
  return best;
}

}  // namespace

CtcSpeller::CtcSpeller(const Folder& folder)
    : Encoder(folder),
      rate_(folder.setting("audio")["rate"].integer(1, kHighestRate)),
      takes_any_scale_(folder.setting("audio")["normalizes"].boolean_or(false)),
      letters_(folder.setting("letters").texts()),
      lowers_(folder.setting("lowers").boolean_or(false)),
      cleans_up_spaces_(folder.setting("cleans_up_spaces").boolean_or(false)) {
  if (const Setting most = folder.setting("audio")["most_samples"]; !most.json().is_null()) {
    most_samples_ = most.integer(1);
  }
  if (letters_.empty()) {
    folder.setting("letters").reject("what each class spells");
  }
}

void CtcSpeller::check(size_t number, const symtrace_recording& recording) const {
  // Mixing and filtering take samples past 1, and resampling further, but not this far.
  constexpr float kLoudest = 16;
  if (recording.rate != rate_) {
    refuse("input {}: got a rate of {} Hz, expected {}; resample it", number, recording.rate,
           rate_);
  }
  if (recording.count == 0) {
    refuse("input {} has no samples", number);
  }
  if (recording.count > most_samples_) {
    refuse("input {}: got {} samples, expected at most {}", number, recording.count, most_samples_);
  }
  if (recording.samples == nullptr) {
    fail(SYMTRACE_INVALID_ARGUMENT, "the samples of input {} are null", number);
  }
  for (const float sample : std::span(recording.samples, recording.count)) {
    if (!std::isfinite(sample) || (std::abs(sample) > kLoudest && !takes_any_scale_)) {
      refuse("input {}: got a sample of {}, expected floats from -1 to 1", number, sample);
    }
  }
}

std::unique_ptr<Results> CtcSpeller::run(std::span<const symtrace_recording> recordings,
                                         const EncoderRequest& request) const {
  std::vector<size_t> lengths;
  for (const symtrace_recording& recording : recordings) {
    check(lengths.size(), recording);
    lengths.push_back(recording.count);
  }
  auto results = std::make_unique<Results>(recordings.size(), 0);
  std::vector<float> samples;
  for (size_t first = 0, count = 0; first < recordings.size(); first += count) {
    report(request, first);
    // Padding would be heard.
    count = leading_equals(std::span(lengths).subspan(first),
                           request.batch_size.value_or(kUsualBatchSize));
    samples.clear();
    for (const symtrace_recording& recording : recordings.subspan(first, count)) {
      samples.insert(samples.end(), recording.samples, recording.samples + recording.count);
    }
    const auto rows = static_cast<int64_t>(count);
    const BatchValues found =
        forward({Input(samples.data(), {rows, static_cast<int64_t>(lengths[first])})},
                {rows, kAny, std::ssize(letters_)}, request.stop);
    for (size_t at = 0; at < count; ++at) {
      results->set_text(first + at, spell(best_of_each_row(found[at], letters_.size())));
      if (request.keeps_values) {
        results->set_values(first + at, found[at], letters_.size());
      }
    }
  }
  return results;
}

std::string CtcSpeller::spell(Tokens frames) const {
  std::string letters;
  for (size_t at = 0; at < frames.size(); ++at) {
    if (frames[at] < 0 || frames[at] >= std::ssize(letters_)) {
      refuse("token {}: got {}, expected 0 to {}", at, frames[at], letters_.size() - 1);
    }
    if (at == 0 || frames[at] != frames[at - 1]) {
      letters += letters_[frames[at]];
    }
  }
  std::string text = lowers_ ? in_lower_case(stripped(letters)) : std::string(stripped(letters));
  return cleans_up_spaces_ ? without_stray_spaces(std::move(text)) : text;
}

std::shared_ptr<Task> open_ctc(const Folder& folder) {
  return std::make_shared<CtcSpeller>(folder);
}

}  // namespace symtrace::tasks
