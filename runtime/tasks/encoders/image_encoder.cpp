#include "runtime/tasks/encoders/image_encoder.h"

#include <algorithm>

#include "runtime/tasks/encoders/batches.h"

namespace symtrace::tasks {

ImageEncoder::ImageEncoder(const Folder& folder, size_t usual_batch_size)
    : Encoder(folder), steps_(folder.setting("image")), usual_batch_size_(usual_batch_size) {}

std::unique_ptr<Results> ImageEncoder::run(std::span<const symtrace_image> images,
                                           const EncoderRequest& request) const {
  std::vector<std::array<int64_t, 3>> shapes;
  for (const symtrace_image& image : images) {
    shapes.push_back(steps_.shape_of(image));
  }
  std::unique_ptr<Results> results = new_results(images.size());
  std::vector<float> pixels;
  for (size_t first = 0, count = 0; first < images.size(); first += count) {
    report(request, first);
    count = leading_equals(std::span(shapes).subspan(first),
                           request.batch_size.value_or(usual_batch_size_));
    const auto [channels, height, width] = shapes[first];
    const size_t each = channels * height * width;
    pixels.resize(count * each);
    for (size_t at = 0; at < count; ++at) {
      request.stop.check();
      steps_.prepare(images[first + at], &pixels[at * each]);
    }
    const Input input(pixels.data(), {static_cast<int64_t>(count), channels, height, width});
    run_batch({first, images.subspan(first, count), {input}}, request, *results);
  }
  return results;
}

void ImageEncoder::fill_rows(const Batch& batch, const EncoderRequest& request,
                             Results& results) const {
  const auto width = static_cast<int64_t>(results.width);
  const BatchValues found = forward(batch.pixels, {std::ssize(batch.images), width}, request.stop);
  for (size_t at = 0; at < batch.images.size(); ++at) {
    keep_row(found[at], results.row(batch.first + at), request);
  }
}

}  // namespace symtrace::tasks
