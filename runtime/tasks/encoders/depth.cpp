// A depth for each pixel of an image. The library scales its map to the image's own size.
#include "runtime/tasks/encoders/image_encoder.h"
#include "runtime/tasks/encoders/tasks.h"

namespace symtrace::tasks {
namespace {

class DepthEstimator : public ImageEncoder {
 public:
  explicit DepthEstimator(const Folder& folder) : ImageEncoder(folder, 1) {}

 private:
  std::unique_ptr<Results> new_results(size_t count) const override {
    return std::make_unique<Results>(count, 0);
  }

  void run_batch(const Batch& batch, const EncoderRequest& request,
                 Results& results) const override {
    const int64_t height = batch.images[0].height;
    const int64_t width = batch.images[0].width;
    const BatchValues found =
        forward({batch.pixels[0], Input(height), Input(width)}, {1, height, width}, request.stop);
    results.set_values(batch.first, found[0], width);
  }
};

}  // namespace

std::shared_ptr<Task> open_depth(const Folder& folder) {
  return std::make_shared<DepthEstimator>(folder);
}

}  // namespace symtrace::tasks
