// The options of one call, once they have been checked.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "runtime/tasks/base/stop.h"

namespace symtrace::tasks {

/// An option that is not set has the task's own default.
struct EncoderRequest {
  std::optional<size_t> batch_size;
  std::optional<bool> truncates;
  bool normalizes = false;
  std::optional<std::string_view> prompt;
  std::optional<std::string_view> prompt_name;
  std::optional<size_t> top_k;
  std::optional<double> threshold;
  bool keeps_values = false;
  Stop stop;
  /// Gets how many inputs are done. It may throw.
  std::function<void(size_t)> on_progress;
};

}  // namespace symtrace::tasks
