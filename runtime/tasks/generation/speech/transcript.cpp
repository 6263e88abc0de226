#include "runtime/tasks/generation/speech/transcript.h"

#include <algorithm>

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/sampling/passes.h"

namespace symtrace::tasks {
namespace {

constexpr size_t kUsualNewTokens = 20;  // of transformers, for a model that sets no length

/// It is its own search, which detects the language if need be, and then hands on to a writer.
class Windows final : public Transcript, private Search, private Guide {
 public:
  explicit Windows(Dictation dictation)
      : plan_(std::move(dictation)),
        caller_(plan_.order.guide != nullptr ? *plan_.order.guide : idle_),
        detects_(!plan_.languages.empty()) {
    plan_.order.guide = this;
    open_window();
  }

  Search* next_search() override {
    if (std::exchange(is_fresh_, false)) {
      source_ = plan_.spectrogram ? plan_.spectrogram->window(0) : std::move(plan_.samples);
    } else if (!std::exchange(is_paused_, false)) {
      if (!close_window()) {
        return nullptr;
      }
      open_window();
      source_ = plan_.spectrogram->window(frame_);
    }
    return this;
  }

  const Source* source() const override { return &source_; }
  Tokens prompt() const override { return prompt_; }
  bool gives_passages() const override { return plan_.gives_passages; }
  const Written& written() const override { return written_; }
  std::span<const Passage> passages() const override { return passages_; }

 private:
  std::span<const Line> lines() const override {
    if (detects_ || is_paused_) {
      return {&first_line_, is_paused_ ? 0U : 1U};
    }
    return writer_->lines();
  }
  size_t most_lines() const override { return only_detects() ? 1 : writer_->most_lines(); }
  size_t most_tokens() const override { return only_detects() ? 1 : writer_->most_tokens(); }
  bool takes_drafts() const override { return !detects_ && writer_->takes_drafts(); }

  void advance(std::span<const Scores> scores) override {
    if (!detects_) {
      return writer_->advance(scores);
    }
    plan_.first_tokens[1] = language_by(scores[0]);
    is_paused_ = only_detects();
    detects_ = false;
    open_window();
  }

  /// The caller's prompt comes first in the writer's line, so that needs a search of its own.
  bool only_detects() const { return detects_ && !plan_.prompt.empty(); }

  Token language_by(Scores scores) const {
    Witness* witness = plan_.order.witness;
    if (witness != nullptr) {
      witness->see(first_line_.ids, scores);
    }
    std::vector<float> kept(scores.size(), -std::numeric_limits<float>::infinity());
    for (const Token language : plan_.languages) {
      if (static_cast<size_t>(language) < scores.size()) {
        kept[language] = scores[language];
      }
    }
    check_best(greatest(kept));
    return best_of(kept, 1)[0].token;
  }

  void mask(Tokens ids, Scores scores) override {
    caller_.mask(ids, scores);
    if (plan_.writes_timestamps) {
      plan_.timestamps.mask(ids.subspan(prompt_.size()), scores);
    }
  }

  bool must_stop(Tokens ids) override { return caller_.must_stop(ids); }

  /// What follows a pair of timestamps stays only if its passage is finished.
  bool on_token(const Choice& choice) override {
    if (is_end(choice.token)) {
      return true;
    }
    const Timestamps& timestamps = plan_.timestamps;
    const bool makes_pair = plan_.spectrogram && !window_.empty() &&
                            timestamps.has(window_.back().token) && timestamps.has(choice.token);
    window_.push_back(choice);
    if (makes_pair || !has_pair_) {
      release(window_.size());
    }
    has_pair_ = has_pair_ || makes_pair;
    return !is_stopped_;
  }

  /// Gives the caller the window's tokens up to `count`.
  void release(size_t count) {
    for (; released_ < count && !is_stopped_; ++released_) {
      written_.choices.push_back(window_[released_]);
      is_stopped_ = !caller_.on_token(written_.choices.back());
    }
  }

  bool is_end(Token token) const {
    return std::ranges::count(plan_.order.policy->end_ids, token) > 0;
  }

  void open_window() {
    prompt_ = plan_.prompt;
    if (plan_.recalls && frame_ > 0) {
      const size_t most = std::max<size_t>(plan_.order.context / 2, 2) - 1;
      const Tokens recent = Tokens(plan_.history).last(std::min(most, plan_.history.size()));
      prompt_.assign(plan_.marker ? 1 : 0, plan_.marker.value_or(0));
      prompt_.insert(prompt_.end(), recent.begin(), recent.end());
    }
    prompt_.insert(prompt_.end(), plan_.first_tokens.begin(), plan_.first_tokens.end());
    Order order = plan_.order;
    order.prompt = prompt_;
    order.most_new = most_new();
    order.seed += frame_ * 0x9E3779B97F4A7C15;  // each window has its own draws
    writer_ = make_writer(std::move(order));
    window_.clear();
    released_ = 0;
    has_pair_ = false;
  }

  size_t most_new() const {
    const size_t start = prompt_.size();
    if (start >= plan_.order.context) {
      refuse("prompt: with the first tokens it fills the model's {} positions; give a shorter one",
             plan_.order.context);
    }
    if (plan_.order.most_new > 0) {
      return plan_.order.most_new;
    }
    if (!plan_.max_length) {
      return std::min(kUsualNewTokens, plan_.order.context - start);
    }
    if (start >= *plan_.max_length) {
      refuse(
          "a prompt of {} tokens fills the max_length of {} in the model's "
          "generation_config.json; give max_new_tokens",
          start, *plan_.max_length);
    }
    return *plan_.max_length - start;
  }

  /// False if it was the last.
  bool close_window() {
    const Written& result = writer_->written().front();
    const bool has_ended = result.ending == Ending::End;
    window_.assign(result.choices.begin(), result.choices.end() - (has_ended ? 1 : 0));
    const bool goes_on = settle(result.ending == Ending::Stop);
    written_.ending = is_stopped_ ? Ending::Stop : result.ending;
    written_.score += result.score;
    if (!goes_on && written_.ending == Ending::End) {
      written_.choices.push_back(result.choices.back());
      caller_.on_token(written_.choices.back());
    }
    return goes_on;
  }

  /// Keeps the window's finished passages, and moves on. False if nothing is left to hear.
  bool settle(bool has_stop) {
    if (!plan_.spectrogram) {
      release(window_.size());
      return false;
    }
    std::vector<Token> tokens(window_.size());
    std::ranges::transform(window_, tokens.begin(), &Choice::token);
    const size_t frames =
        std::min(plan_.spectrogram->window_frames(), plan_.spectrogram->frames() - frame_);
    Division division = plan_.timestamps.divide(tokens, frame_, frames);
    size_t kept = division.passages.back().first + division.passages.back().count;
    if (has_stop && kept < tokens.size()) {  // the stop lies in the unfinished passage
      const double start = division.passages.back().end;
      const double end = plan_.timestamps.divide({}, frame_, frames).passages[0].end;
      division.passages.push_back({start, std::max(start, end), kept, tokens.size() - kept});
      kept = tokens.size();
    }
    const size_t before = written_.choices.size() - released_;
    release(kept);
    for (Passage passage : division.passages) {
      if (passage.first <= released_ - (is_stopped_ ? 1 : 0)) {
        passage.count = std::min(passage.count, released_ - passage.first);
        remember(Tokens(tokens).subspan(passage.first, passage.count));
        passage.first += before;
        passages_.push_back(passage);
      }
    }
    frame_ += division.frames;
    return !has_stop && !is_stopped_ && frame_ < plan_.spectrogram->frames();
  }

  /// Without the second timestamp of a pair at its end.
  void remember(Tokens passage) {
    const size_t size = passage.size();
    const bool ends_twice = size > 2 && plan_.timestamps.has(passage[size - 2]);
    plan_.history.insert(plan_.history.end(), passage.begin(),
                         passage.end() - (ends_twice ? 1 : 0));
  }

  Dictation plan_;
  Guide idle_;
  Guide& caller_;
  const Line first_line_{Tokens(plan_.first_tokens).first(1)};
  bool detects_;
  bool is_fresh_ = true;
  /// Between the search that detects the language and the next.
  bool is_paused_ = false;
  bool is_stopped_ = false;
  Written written_;
  std::vector<Passage> passages_;

  // Of the current window.
  size_t frame_ = 0;
  Source source_;
  std::vector<Token> prompt_;
  std::unique_ptr<Writer> writer_;
  std::vector<Choice> window_;
  size_t released_ = 0;
  bool has_pair_ = false;
};

}  // namespace

std::unique_ptr<Transcript> make_transcript(Dictation dictation) {
  return std::make_unique<Windows>(std::move(dictation));
}

}  // namespace symtrace::tasks
