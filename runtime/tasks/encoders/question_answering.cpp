// The stretch of a context that answers a question.
#include <algorithm>
#include <set>

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/encoders/labels.h"
#include "runtime/tasks/encoders/places.h"
#include "runtime/tasks/encoders/tasks.h"
#include "runtime/tasks/encoders/text_encoder.h"
#include "runtime/tasks/encoders/windows.h"

namespace symtrace::tasks {
namespace {

/// Both are those with which such models are trained and measured.
constexpr size_t kWindowTokens = 384;
constexpr size_t kUsualAnswerTokens = 15;

class Answerer : public TextEncoder {
 public:
  explicit Answerer(const Folder& folder)
      : TextEncoder(folder, Reads::Places),
        context_(folder.setting("question_first").boolean() ? Segment::Second : Segment::First) {
    if (const Setting id = folder.setting("no_answer_id"); id.is_set()) {
      no_answer_ = static_cast<Token>(id.integer());
    }
  }

 private:
  std::unique_ptr<Results> new_results(size_t count) const override {
    return std::make_unique<Results>(count, 0);
  }

  std::vector<Encoding> windows(size_t number, const Call& call) const override {
    const auto [question, context] = call.inputs[number];
    Encoding whole = tokenize_all(
        number, context_ == Segment::Second ? call.inputs[number] : TextInput{*context, question});
    for (const Segment segment : {Segment::First, Segment::Second}) {
      if (std::ranges::count(whole.segments, segment) == 0) {
        refuse("input {}: the {} is empty", number, segment == context_ ? "context" : "question");
      }
    }
    const size_t limit = std::min(text()->settings().limit.value_or(SIZE_MAX), kWindowTokens);
    return windows_of(std::move(whole), context_, limit, call.request.stride, number);
  }

  void run_batch(Batch batch, const Call& call) const override {
    const BatchValues found = forward(batch, call, {std::ssize(batch), length_of(batch), 2});
    for (size_t at = 0; at < batch.size(); ++at) {
      const std::span logits = found[at].first(2 * batch[at].ids.size());
      add_answers(batch[at], chances_of(batch[at], logits, 0), chances_of(batch[at], logits, 1),
                  call);
      if (call.request.keeps_values && batch[at].window == 0) {
        call.results.set_values(batch[at].number, logits, 2);
      }
    }
  }

  /// That each token is the answer's first, or its last. The token for no answer takes its share.
  std::vector<float> chances_of(const Reading& window, std::span<const float> logits,
                                size_t side) const {
    std::vector<float> chances(window.ids.size(), -INFINITY);
    for (size_t token = 0; token < chances.size(); ++token) {
      if (window.segments[token] == context_ || window.ids[token] == no_answer_) {
        chances[token] = logits[2 * token + side];
      }
    }
    softmax(chances);
    return chances;
  }

  void add_answers(const Reading& window, std::span<const float> firsts,
                   std::span<const float> lasts, const Call& call) const {
    const size_t longest = call.request.answer_tokens.value_or(kUsualAnswerTokens);
    std::vector<Offsets> spans;
    std::vector<float> chances;
    for (size_t first = 0; first < firsts.size(); ++first) {
      for (size_t last = first; last < lasts.size() && last - first < longest; ++last) {
        if (window.segments[first] == context_ && window.segments[last] == context_) {
          spans.push_back({window.offsets[first].start, window.offsets[last].end});
          chances.push_back(firsts[first] * lasts[last]);
        }
      }
    }
    for (const int32_t best : greatest(chances, call.request.top_k.value_or(1))) {
      call.results.add_label(window.number) = {.probability = chances[best],
                                               .place = window.window,
                                               .start = spans[best].start,
                                               .end = spans[best].end};
    }
  }

  /// Two windows may find one answer.
  void finish(size_t number, const Call& call) const override {
    const std::string_view context = *call.inputs[number].second;
    const std::vector<symtrace_label> found = call.results.take_labels(number);
    std::vector<float> chances(found.size());
    std::ranges::transform(found, chances.begin(), &symtrace_label::probability);
    std::set<std::pair<size_t, size_t>> given;
    Places places(context);
    for (const int32_t best : greatest(chances, chances.size())) {
      // Some tokens start with the space before their word.
      const size_t end = found[best].end;
      const size_t start = std::min(context.find_first_not_of(' ', found[best].start), end);
      if (given.size() < call.request.top_k.value_or(1) && given.emplace(start, end).second) {
        symtrace_label& answer = call.results.add_label(number) =
            places.next({static_cast<uint32_t>(start), static_cast<uint32_t>(end)});
        answer.name = call.results.keep(number, std::string(context.substr(start, end - start)));
        answer.probability = chances[best];
      }
    }
    call.results[number].text = call.results[number].labels[0].name;
  }

  Segment context_;
  std::optional<Token> no_answer_;
};

}  // namespace

std::shared_ptr<Task> open_question_answering(const Folder& folder) {
  return std::make_shared<Answerer>(folder);
}

}  // namespace symtrace::tasks
