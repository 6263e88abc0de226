// The probability of each class, for a text or a pair of them.
#include "runtime/tasks/encoders/labels.h"
#include "runtime/tasks/encoders/tasks.h"
#include "runtime/tasks/encoders/text_encoder.h"

namespace symtrace::tasks {
namespace {

class TextClassifier : public TextEncoder {
 public:
  explicit TextClassifier(const Folder& folder)
      : TextEncoder(folder, Reads::Whole), classes_(folder.setting("labels")) {}

 private:
  std::unique_ptr<Results> new_results(size_t count) const override {
    return classes_.new_results(count, classes_.size());
  }

  void check(const Reading& reading) const override { refuse_if_empty(reading); }

  void run_batch(Batch batch, const Call& call) const override {
    fill_rows(batch, call);
    for (const Reading& reading : batch) {
      classes_.add_best(call.results, reading.number, call.results.row(reading.number),
                        call.request.top_k.value_or(classes_.size()));
    }
  }

  Classes classes_;
};

}  // namespace

std::shared_ptr<Task> open_text_classification(const Folder& folder) {
  return std::make_shared<TextClassifier>(folder);
}

}  // namespace symtrace::tasks
