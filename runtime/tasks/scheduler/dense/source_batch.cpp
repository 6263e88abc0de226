#include "runtime/tasks/scheduler/dense/source_batch.h"

#include <algorithm>
#include <numeric>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks::scheduling {

SourceBatch::SourceBatch(std::span<const Source* const> sources, size_t length, Token pad_id) {
  const Source& first = *sources.front();
  std::vector<int64_t> shape{std::ssize(sources)};
  if (first.ids.empty()) {
    shape.insert(shape.end(), first.shape.begin(), first.shape.end());
    for (const Source* source : sources.size() > 1 ? sources : sources.first(0)) {
      values_.insert(values_.end(), source->values.begin(), source->values.end());
    }
    inputs_.emplace_back(values_.empty() ? first.values.data() : values_.data(), shape);
    return;
  }
  for (const Source* source : sources) {
    const size_t end = ids_.size() + length;
    ids_.insert(ids_.end(), source->ids.begin(), source->ids.end());
    mask_.resize(ids_.size(), 1);
    ids_.resize(end, pad_id);
    mask_.resize(end, 0);
  }
  shape.push_back(static_cast<int64_t>(length));
  inputs_ = {{ids_.data(), shape}, {mask_.data(), shape}};
}

void check_source(const Source* source) {
  if (source == nullptr || (source->ids.empty() && source->values.empty())) {
    refuse("got nothing for the model's encoder to read");
  }
  const std::vector<int64_t>& shape = source->shape;
  const double count = std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies());
  if (source->ids.empty() && count != static_cast<double>(source->values.size())) {
    refuse("got {} values for the model's encoder, but their shape has {}", source->values.size(),
           count);
  }
}

}  // namespace symtrace::tasks::scheduling
