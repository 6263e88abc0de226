// A row of pooled features for each image.
#include "runtime/tasks/encoders/image_encoder.h"
#include "runtime/tasks/encoders/tasks.h"

namespace symtrace::tasks {
namespace {

class ImageEmbedder : public ImageEncoder {
 public:
  explicit ImageEmbedder(const Folder& folder)
      : ImageEncoder(folder, kUsualBatchSize), width_(stated_width()) {}

 private:
  std::unique_ptr<Results> new_results(size_t count) const override {
    return std::make_unique<Results>(count, width_);
  }

  void run_batch(const Batch& batch, const EncoderRequest& request,
                 Results& results) const override {
    fill_rows(batch, request, results);
  }

  size_t width_;
};

}  // namespace

std::shared_ptr<Task> open_image_features(const Folder& folder) {
  return std::make_shared<ImageEmbedder>(folder);
}

}  // namespace symtrace::tasks
