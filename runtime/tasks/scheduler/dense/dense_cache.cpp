#include "runtime/tasks/scheduler/dense/dense_cache.h"

#include <algorithm>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks::scheduling {

DenseCache::DenseCache(const CacheMemory& memory, const DenseLayout& layout) : memory_(&memory) {
  for (const auto& [heads, width] : layout.arrays) {
    arrays_.push_back({heads,
                       width * sizeof(float),
                       {0, static_cast<int64_t>(heads), 0, static_cast<int64_t>(width)}});
  }
}

size_t DenseCache::bytes() const {
  size_t bytes = 0;
  for (const Array& array : arrays_) {
    bytes += CacheMemory::size_of(array.block);
  }
  return bytes;
}

void DenseCache::reshape(size_t most_rows, size_t capacity, size_t kept_rows, size_t kept_columns) {
  const bool stays = capacity == capacity_ || kept_columns == 0;
  for (Array& array : arrays_) {
    const size_t pitch = capacity * array.width_bytes;
    const size_t bytes = most_rows * array.heads * pitch;
    if (!stays || bytes > CacheMemory::size_of(array.block)) {
      CacheMemory::Block block = memory_->allocate(bytes);
      memory_->copy({block.get(), pitch}, {array.block.get(), capacity_ * array.width_bytes},
                    kept_columns * array.width_bytes, kept_rows * array.heads);
      array.block = std::move(block);
    }
  }
  capacity_ = capacity;
}

void DenseCache::copy(size_t to_row, size_t from_row, size_t first_column, size_t end_column) {
  for (const Array& array : arrays_) {
    const size_t pitch = capacity_ * array.width_bytes;
    std::byte* first = array.block.get() + first_column * array.width_bytes;
    memory_->copy({first + to_row * array.heads * pitch, pitch},
                  {first + from_row * array.heads * pitch, pitch},
                  (end_column - first_column) * array.width_bytes, array.heads);
  }
}

void DenseCache::add_arguments(size_t rows, std::vector<Input>& inputs) {
  for (Array& array : arrays_) {
    array.shape[0] = static_cast<int64_t>(rows);
    array.shape[2] = static_cast<int64_t>(capacity_);
    inputs.push_back(memory_->argument(array.block.get(), {kDLFloat, 32, 1}, array.shape));
  }
}

/// In one block, which so is large enough for huge pages.
void SourceRows::lay_out(const std::vector<Output>& outputs, bool adopts) {
  const auto room_for = [&](const Output& output) {
    constexpr size_t kAlignment = 256;
    return (most_rows_ * row_bytes_of(output) + kAlignment - 1) / kAlignment * kAlignment;
  };
  size_t bytes = 0;
  for (const Output& output : outputs) {
    bytes += room_for(output);
  }
  if (adopts || bytes > CacheMemory::size_of(block_)) {
    block_.reset();
    block_ = adopts ? nullptr : memory_.allocate(bytes);
  }
  size_t offset = 0;
  for (const Output& output : outputs) {
    arrays_.push_back(
        {output.tensor().dtype,
         {output.shape().begin(), output.shape().end()},
         row_bytes_of(output),
         adopts ? static_cast<std::byte*>(output.tensor().data) : block_.get() + offset});
    offset += room_for(output);
  }
}

void SourceRows::put(size_t first_row, size_t count, std::shared_ptr<std::vector<Output>> outputs) {
  const bool adopts = count == most_rows_ && memory_.gpu() == nullptr;
  if (arrays_.empty()) {
    lay_out(*outputs, adopts);
  }
  for (size_t index = 0; index < outputs->size(); ++index) {
    const Output& output = (*outputs)[index];
    auto* data = static_cast<std::byte*>(output.tensor().data);
    const size_t row_bytes = row_bytes_of(output);
    if (output.shape().empty() || output.shape()[0] != static_cast<int64_t>(count) ||
        index >= arrays_.size() || row_bytes != arrays_[index].row_bytes) {
      fail(SYMTRACE_INVALID_MODEL, "the model's encoder does not give one row for each source");
    }
    if (!adopts) {
      memory_.copy({arrays_[index].data + first_row * row_bytes}, {data}, count * row_bytes);
    }
  }
  if (adopts) {
    adopted_ = std::move(outputs);
  } else if (memory_.gpu() != nullptr) {
    memory_.gpu()->wait();  // the outputs are about to be freed
  }
}

void SourceRows::copy(size_t to_row, size_t from_row) {
  for (const Array& array : arrays_) {
    memory_.copy({array.data + to_row * array.row_bytes}, {array.data + from_row * array.row_bytes},
                 array.row_bytes);
  }
}

void SourceRows::add_arguments(size_t rows, std::vector<Input>& inputs) {
  for (Array& array : arrays_) {
    array.shape[0] = static_cast<int64_t>(rows);
    inputs.push_back(memory_.argument(array.data, array.type, array.shape));
  }
}

size_t row_bytes_of(const Output& output) {
  size_t bytes = output.tensor().dtype.bits / 8;
  for (size_t axis = 1; axis < output.shape().size(); ++axis) {
    bytes *= static_cast<size_t>(std::max<int64_t>(output.shape()[axis], 0));
  }
  return bytes;
}

}  // namespace symtrace::tasks::scheduling
