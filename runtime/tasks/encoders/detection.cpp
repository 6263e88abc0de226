// The objects in an image, each with its class and its box.
#include <algorithm>

#include "runtime/tasks/encoders/image_encoder.h"
#include "runtime/tasks/encoders/labels.h"
#include "runtime/tasks/encoders/tasks.h"

namespace symtrace::tasks {
namespace {

/// A query's row has its box, from 0 to 1, and then the probability of each class.
constexpr size_t kBox = 4;
constexpr double kUsualThreshold = 0.5;

class Detector : public ImageEncoder {
 public:
  explicit Detector(const Folder& folder)
      : ImageEncoder(folder, 1),
        classes_(folder.setting("labels")),
        has_one_label_(folder.setting("one_label").boolean()) {
    if (const Setting most = folder.setting("most_objects"); most.is_set()) {
      most_objects_ = most.integer();
    }
  }

 private:
  struct Object {
    float probability;
    size_t query;
    int32_t which;
  };

  size_t width() const { return kBox + classes_.size(); }

  std::unique_ptr<Results> new_results(size_t count) const override {
    return classes_.new_results(count, 0);
  }

  /// The most probable first.
  std::vector<Object> objects_in(std::span<const float> rows, float threshold) const {
    std::vector<Object> objects;
    for (size_t query = 0; query < rows.size() / width(); ++query) {
      const auto probabilities = rows.subspan(query * width() + kBox, classes_.size());
      const float least = has_one_label_ ? std::ranges::max(probabilities) : threshold;
      for (int32_t which = 0; which < std::ssize(probabilities); ++which) {
        if (probabilities[which] > threshold && probabilities[which] >= least) {
          objects.push_back({probabilities[which], query, which});
        }
      }
    }
    std::ranges::stable_sort(objects, std::greater(), &Object::probability);
    objects.resize(std::min(objects.size(), most_objects_));
    return objects;
  }

  void run_batch(const Batch& batch, const EncoderRequest& request,
                 Results& results) const override {
    const auto threshold = static_cast<float>(request.threshold.value_or(kUsualThreshold));
    const BatchValues found =
        forward(batch.pixels, {std::ssize(batch.images), kAny, static_cast<int64_t>(width())},
                request.stop);
    for (size_t at = 0; at < batch.images.size(); ++at) {
      const int32_t sides[] = {batch.images[at].width, batch.images[at].height};
      for (const auto [probability, query, which] : objects_in(found[at], threshold)) {
        symtrace_label& label = classes_.add(results, batch.first + at, which, probability);
        label.place = query;
        for (size_t edge = 0; edge < kBox; ++edge) {
          label.box[edge] = found[at][query * width() + edge] * static_cast<float>(sides[edge % 2]);
        }
      }
      if (request.keeps_values) {
        results.set_values(batch.first + at, found[at], width());
      }
    }
  }

  Classes classes_;
  /// Whether a query finds only its most probable class.
  bool has_one_label_;
  size_t most_objects_ = SIZE_MAX;
};

}  // namespace

std::shared_ptr<Task> open_detection(const Folder& folder) {
  return std::make_shared<Detector>(folder);
}

}  // namespace symtrace::tasks
