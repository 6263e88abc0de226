// What the tasks on images share. No image is padded, so only those of one shape share a batch.
#pragma once

#include "runtime/tasks/encoders/encoder.h"
#include "runtime/tasks/folder/image.h"

namespace symtrace::tasks {

class ImageEncoder : public Encoder {
 public:
  virtual std::unique_ptr<Results> run(std::span<const symtrace_image> images,
                                       const EncoderRequest& request) const;

 protected:
  /// Images that follow one another, from the input `first` on, and their prepared `pixels`.
  struct Batch {
    size_t first;
    std::span<const symtrace_image> images;
    std::vector<Input> pixels;
  };

  ImageEncoder(const Folder& folder, size_t usual_batch_size);

  virtual std::unique_ptr<Results> new_results(size_t count) const = 0;
  virtual void run_batch(const Batch& batch, const EncoderRequest& request,
                         Results& results) const = 0;

  /// For a library that gives a row for each image.
  void fill_rows(const Batch& batch, const EncoderRequest& request, Results& results) const;

 private:
  ImageSteps steps_;
  size_t usual_batch_size_;
};

}  // namespace symtrace::tasks
