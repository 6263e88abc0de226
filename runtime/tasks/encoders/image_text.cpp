// Images and texts in one space, and so a probability for any label of an image.
#include <cmath>
#include <numeric>

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/encoders/image_encoder.h"
#include "runtime/tasks/encoders/labels.h"
#include "runtime/tasks/encoders/tasks.h"
#include "runtime/tasks/encoders/text_encoder.h"

namespace symtrace::tasks {
namespace {

class TextHalf : public TextEncoder {
 public:
  explicit TextHalf(const Folder& folder)
      : TextEncoder(folder, Reads::Whole, "text"), width_(stated_width()) {}

 private:
  std::unique_ptr<Results> new_results(size_t count) const override {
    return std::make_unique<Results>(count, width_);
  }
  void run_batch(Batch batch, const Call& call) const override { fill_rows(batch, call); }

  size_t width_;
};

class ImageHalf : public ImageEncoder {
 public:
  explicit ImageHalf(const Folder& folder)
      : ImageEncoder(folder, kUsualBatchSize),
        texts_(folder),
        width_(stated_width()),
        scale_(folder.setting("match")["scale"].real()) {
    if (const Setting bias = folder.setting("match")["bias"]; bias.is_set()) {
      bias_ = bias.real();
    }
  }

  const Text* text() const override { return texts_.text(); }
  Task* other_half() override { return &texts_; }

  std::unique_ptr<Results> run(std::span<const symtrace_image> images,
                               const EncoderRequest& request) const override {
    if (request.labels.empty()) {
      return ImageEncoder::run(images, request);
    }
    const std::shared_ptr<Results> captions = embed_labels(request);
    EncoderRequest unit = request;
    unit.normalizes = true;
    const std::unique_ptr<Results> embedded = ImageEncoder::run(images, unit);
    const Classes classes(request.labels);
    std::unique_ptr<Results> results = classes.new_results(images.size(), classes.size());
    for (size_t number = 0; number < images.size(); ++number) {
      match(embedded->row(number), *captions, results->row(number));
      classes.add_best(*results, number, results->row(number),
                       request.top_k.value_or(classes.size()));
    }
    return results;
  }

 private:
  struct LastLabels {
    std::mutex mutex;
    std::vector<std::string> captions;
    std::shared_ptr<Results> rows;
  };

  /// Callers mostly give the same labels again and again.
  std::shared_ptr<Results> embed_labels(const EncoderRequest& request) const {
    std::vector<std::string> captions = request.sentences("This is a photo of {}.");
    LastLabels& last = last_.get();
    if (const std::lock_guard turn(last.mutex); last.captions == captions) {
      return last.rows;
    }
    std::vector<TextInput> inputs;
    for (const std::string& caption : captions) {
      inputs.push_back({caption});
    }
    std::shared_ptr<Results> rows;
    try {
      rows = texts_.run(inputs, {.truncates = false, .normalizes = true, .stop = request.stop});
    } catch (const InputError& error) {
      refuse("labels: {}", error.what());
    }
    const std::lock_guard turn(last.mutex);
    last.captions = std::move(captions);
    return last.rows = rows;
  }

  void match(std::span<const float> image, Results& captions, std::span<float> chances) const {
    for (size_t label = 0; label < chances.size(); ++label) {
      const double logit = scale_ * std::transform_reduce(image.begin(), image.end(),
                                                          captions.row(label).begin(), 0.0);
      chances[label] = static_cast<float>(bias_ ? 1 / (1 + std::exp(-logit - *bias_)) : logit);
    }
    if (!bias_) {
      softmax(chances);
    }
  }

  std::unique_ptr<Results> new_results(size_t count) const override {
    return std::make_unique<Results>(count, width_);
  }

  void run_batch(const Batch& batch, const EncoderRequest& request,
                 Results& results) const override {
    fill_rows(batch, request, results);
  }

  TextHalf texts_;
  size_t width_;
  double scale_;
  /// A model that has one judges each label alone.
  std::optional<double> bias_;
  mutable PerProcess<LastLabels> last_;
};

}  // namespace

std::shared_ptr<Task> open_image_text(const Folder& folder) {
  return std::make_shared<ImageHalf>(folder);
}

}  // namespace symtrace::tasks
