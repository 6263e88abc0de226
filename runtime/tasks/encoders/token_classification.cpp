// A class for each token of a text, but for those that the tokenizer adds.
#include "runtime/tasks/encoders/labels.h"
#include "runtime/tasks/encoders/places.h"
#include "runtime/tasks/encoders/tasks.h"
#include "runtime/tasks/encoders/text_encoder.h"

namespace symtrace::tasks {
namespace {

class TokenClassifier : public TextEncoder {
 public:
  explicit TokenClassifier(const Folder& folder)
      : TextEncoder(folder, Reads::Places), classes_(folder.setting("labels")) {}

 private:
  std::unique_ptr<Results> new_results(size_t count) const override {
    return classes_.new_results(count, 0);
  }

  void run_batch(Batch batch, const Call& call) const override {
    const BatchValues found =
        forward(batch, call, {std::ssize(batch), length_of(batch), std::ssize(classes_)});
    for (size_t at = 0; at < batch.size(); ++at) {
      label(batch[at], found[at].first(batch[at].ids.size() * classes_.size()), call);
    }
  }

  void label(const Reading& reading, std::span<const float> rows, const Call& call) const {
    const size_t width = classes_.size();
    Places places(call.inputs[reading.number].first);
    for (size_t token = 0; token < reading.ids.size(); ++token) {
      if (reading.segments[token] != Segment::None) {
        classes_.add_best(call.results, reading.number, rows.subspan(token * width, width),
                          call.request.top_k.value_or(1), places.next(reading.offsets[token]));
      }
    }
    if (call.request.keeps_values) {
      call.results.set_values(reading.number, rows, width);
    }
  }

  Classes classes_;
};

}  // namespace

std::shared_ptr<Task> open_token_classification(const Folder& folder) {
  return std::make_shared<TokenClassifier>(folder);
}

}  // namespace symtrace::tasks
