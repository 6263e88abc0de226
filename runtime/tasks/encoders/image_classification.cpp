// The probability of each class, for an image.
#include "runtime/tasks/encoders/image_encoder.h"
#include "runtime/tasks/encoders/labels.h"
#include "runtime/tasks/encoders/tasks.h"

namespace symtrace::tasks {
namespace {

class ImageClassifier : public ImageEncoder {
 public:
  explicit ImageClassifier(const Folder& folder)
      : ImageEncoder(folder, kUsualBatchSize), classes_(folder.setting("labels")) {}

 private:
  std::unique_ptr<Results> new_results(size_t count) const override {
    return classes_.new_results(count, classes_.size());
  }

  void run_batch(const Batch& batch, const EncoderRequest& request,
                 Results& results) const override {
    fill_rows(batch, request, results);
    for (size_t number = batch.first; number < batch.first + batch.images.size(); ++number) {
      classes_.add_best(results, number, results.row(number),
                        request.top_k.value_or(classes_.size()));
    }
  }

  Classes classes_;
};

}  // namespace

std::shared_ptr<Task> open_image_classification(const Folder& folder) {
  return std::make_shared<ImageClassifier>(folder);
}

}  // namespace symtrace::tasks
