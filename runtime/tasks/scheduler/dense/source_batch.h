// Sources as the arguments of the program "encode".
#pragma once

#include <symtrace/symtrace.hpp>

#include "runtime/tasks/base/search.h"

namespace symtrace::tasks::scheduling {

class SourceBatch {
 public:
  /// Texts are padded on the right to `length`. Arrays have one shape, and a lone one is borrowed.
  SourceBatch(std::span<const Source* const> sources, size_t length, Token pad_id);
  SourceBatch(const SourceBatch&) = delete;

  const std::vector<Input>& inputs() const { return inputs_; }

 private:
  std::vector<int64_t> ids_;
  std::vector<int64_t> mask_;
  std::vector<float> values_;
  std::vector<Input> inputs_;
};

/// Refuses one that is missing or empty, or whose values do not fill its shape.
void check_source(const Source* source);

}  // namespace symtrace::tasks::scheduling
