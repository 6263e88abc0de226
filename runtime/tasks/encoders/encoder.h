// What all tasks share that run one program once for each batch of their inputs.
#pragma once

#include "runtime/tasks/encoders/contexts.h"
#include "runtime/tasks/encoders/request.h"
#include "runtime/tasks/encoders/results.h"

namespace symtrace::tasks {

/// The floats that the library gave for a batch.
class BatchValues {
 public:
  explicit BatchValues(Output output)
      : output_(std::move(output)),
        values_(output_.elements<float>()),
        each_(values_.size() / static_cast<size_t>(output_.shape().front())) {}

  /// All those of one input.
  std::span<const float> operator[](size_t at) const { return values_.subspan(at * each_, each_); }
  size_t extent(size_t axis) const { return static_cast<size_t>(output_.shape()[axis]); }
  /// The extent of the last axis.
  size_t columns() const { return static_cast<size_t>(output_.shape().back()); }

 private:
  Output output_;
  std::span<const float> values_;
  size_t each_;
};

class Encoder : public Task {
 protected:
  /// Of images or recordings.
  static constexpr size_t kUsualBatchSize = 8;
  /// As an extent: any but 0.
  static constexpr int64_t kAny = -1;

  explicit Encoder(const Folder& folder, std::string program = "forward");

  const Folder& folder() const { return folder_; }
  /// How many threads one run may use.
  size_t threads() const { return threads_; }
  bool is_on_gpu() const { return is_on_gpu_; }
  /// The description's `width`.
  size_t stated_width() const;

  /// Runs the library, whose result must have this `shape`.
  BatchValues forward(const std::vector<Input>& inputs, std::initializer_list<int64_t> shape,
                      const Stop& stop) const;
  /// Before each batch.
  static void report(const EncoderRequest& request, size_t done);
  /// Copies a row of the library to the results, at a length of 1 if the request says so.
  static void keep_row(std::span<const float> found, std::span<float> row,
                       const EncoderRequest& request);

 private:
  const Folder& folder_;
  std::string program_;
  size_t threads_;
  bool is_on_gpu_;
  mutable ContextPool contexts_;
};

}  // namespace symtrace::tasks
