// The probability of each class, for a text or a pair of them. A model of entailment also takes
// the caller's own labels: it reads the text with a sentence about each.
#include <cmath>

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/encoders/labels.h"
#include "runtime/tasks/encoders/tasks.h"
#include "runtime/tasks/encoders/text_encoder.h"

namespace symtrace::tasks {
namespace {

class TextClassifier : public TextEncoder {
 public:
  explicit TextClassifier(const Folder& folder)
      : TextEncoder(folder, Reads::Whole), classes_(folder.setting("labels")) {
    if (const Setting entailment = folder.setting("entailment"); entailment.is_set()) {
      entailment_ = entailment.integer(0, std::ssize(classes_) - 1);
    }
  }

  std::unique_ptr<Results> run(std::span<const TextInput> inputs,
                               const EncoderRequest& request) const override {
    if (request.labels.empty()) {
      return TextEncoder::run(inputs, request);
    }
    if (!entailment_) {
      refuse("labels: only a model with a class for entailment takes them; if this one has, {}",
             "export it again");
    }
    const Classes given(request.labels);
    std::unique_ptr<Results> results = given.new_results(inputs.size(), given.size());
    run_into({inputs, request, {}, *results, request.sentences("This example is {}.")});
    for (size_t number = 0; number < inputs.size(); ++number) {
      if (!are_independent(request)) {
        softmax(results->row(number));
      }
      given.add_best(*results, number, results->row(number), request.top_k.value_or(given.size()));
    }
    return results;
  }

 private:
  static bool are_independent(const EncoderRequest& request) {
    return request.has_several_labels || request.labels.size() == 1;
  }

  std::unique_ptr<Results> new_results(size_t count) const override {
    return classes_.new_results(count, classes_.size());
  }

  std::vector<Encoding> windows(size_t number, const Call& call) const override {
    if (call.sentences.empty()) {
      return TextEncoder::windows(number, call);
    }
    const auto [premise, second] = call.inputs[number];
    if (second) {
      refuse("input {}: got a pair, expected one text to go with the labels", number);
    }
    EncodeOptions options = text()->options();
    options.limit = text()->settings().limit;
    options.spares_second = true;
    std::vector<Encoding> pairs;
    for (const std::string& sentence : call.sentences) {
      const Encoding& pair = pairs.emplace_back(
          truncates(call.request) ? text()->encode(number, premise, sentence, options)
                                  : text()->encode_whole(number, premise, sentence, options));
      if (pair.is_cut && std::ranges::count(pair.segments, Segment::First) == 0) {
        refuse("labels: label {} leaves none of {} tokens for the text", pairs.size() - 1,
               *options.limit);
      }
    }
    return pairs;
  }

  void check(const Reading& reading) const override { refuse_if_empty(reading); }

  /// For a model of entailment, the library gives the logits after the probabilities.
  void run_batch(Batch batch, const Call& call) const override {
    const size_t count = classes_.size();
    const auto width = static_cast<int64_t>(entailment_ ? 2 * count : count);
    const BatchValues found = forward(batch, call, {std::ssize(batch), width});
    for (size_t at = 0; at < batch.size(); ++at) {
      const std::span row = call.results.row(batch[at].number);
      if (call.sentences.empty()) {
        std::ranges::copy(found[at].first(count), row.begin());
        classes_.add_best(call.results, batch[at].number, row, call.request.top_k.value_or(count));
        continue;
      }
      const std::span logits = found[at].last(count);
      const float entails = logits[*entailment_];
      const float contradicts = *entailment_ == 0 ? logits.back() : logits.front();
      row[batch[at].window] =
          are_independent(call.request) ? 1 / (1 + std::exp(contradicts - entails)) : entails;
    }
  }

  Classes classes_;
  std::optional<size_t> entailment_;
};

}  // namespace

std::shared_ptr<Task> open_text_classification(const Folder& folder) {
  return std::make_shared<TextClassifier>(folder);
}

}  // namespace symtrace::tasks
