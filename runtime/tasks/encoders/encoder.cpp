#include "runtime/tasks/encoders/encoder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/platform/cpu_count.h"
#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks {
namespace {

/// More would only take turns on the CPUs. With two, a short call need not wait for a long one.
size_t most_contexts() {
  return std::max(2, rt::available_cpus());
}

bool is_for_gpu(const Model& library) {
  const Json manifest = parse_json("the manifest", library.manifest());
  return std::ranges::count(manifest.at("targets"), Json("cuda")) != 0;
}

bool has_shape(const Output& output, std::span<const int64_t> shape) {
  return output.value().kind == SYMTRACE_TENSOR && output.tensor().dtype.code == kDLFloat &&
         output.tensor().dtype.bits == 32 &&
         std::ranges::equal(output.shape(), shape, [](int64_t found, int64_t wanted) {
           return wanted < 0 ? found > 0 : found == wanted;
         });
}

}  // namespace

Encoder::Encoder(const Folder& folder, std::string program)
    : folder_(folder),
      program_(std::move(program)),
      threads_(folder.options().threads != 0 ? folder.options().threads : rt::available_cpus()),
      is_on_gpu_(is_for_gpu(folder.library())),
      contexts_(folder.library(), folder.options().threads, most_contexts()) {
  folder.setting("programs")[program_].json();
}

size_t Encoder::stated_width() const {
  constexpr int64_t kWidest = 1 << 24;
  return folder_.setting("width").integer(1, kWidest);
}

BatchValues Encoder::forward(const std::vector<Input>& inputs, std::initializer_list<int64_t> shape,
                             const Stop& stop) const {
  ContextPool::Lease lease(contexts_, stop);
  const Stop::Watch watch(stop, lease.context().handle());
  stop.check();
  std::vector<Output> outputs = folder_.run(lease.context(), program_, inputs);
  if (outputs.size() != 1 || !has_shape(outputs[0], shape)) {
    folder_.reject_library(fmt::format("it does not give one array of f32{}", shape));
  }
  return BatchValues(std::move(outputs[0]));
}

void Encoder::keep_row(std::span<const float> found, std::span<float> row,
                       const EncoderRequest& request) {
  constexpr double kLeastLength = 1e-12;
  float length = 1;
  if (request.normalizes) {
    const double squares = std::inner_product(found.begin(), found.end(), found.begin(), 0.0);
    length = static_cast<float>(std::max(std::sqrt(squares), kLeastLength));
  }
  std::ranges::transform(found, row.begin(), [&](float each) { return each / length; });
}

void Encoder::report(const EncoderRequest& request, size_t done) {
  request.stop.check();
  if (request.on_progress && done != 0) {
    request.on_progress(done);
  }
}

}  // namespace symtrace::tasks
