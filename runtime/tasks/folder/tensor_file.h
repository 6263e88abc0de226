// The arrays of floats in a small safetensors file.
#pragma once

#include <filesystem>
#include <optional>

#include "runtime/tasks/folder/setting.h"

namespace symtrace::tasks {

struct StoredTensor {
  std::vector<int64_t> shape;
  std::vector<float> values;
};

/// Damage fails with SYMTRACE_INVALID_MODEL.
class TensorFile {
 public:
  explicit TensorFile(const std::filesystem::path& path);

  /// Nothing if there is none of that name, or if it has been taken.
  std::optional<StoredTensor> take(const std::string& name);
  /// The name of one that has not been taken.
  std::optional<std::string> any_left() const;

 private:
  std::string name_;
  std::string bytes_;
  std::string_view data_;
  Json header_;
};

}  // namespace symtrace::tasks
