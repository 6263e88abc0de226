// The options of one call, once they have been checked.
#pragma once

#include <symtrace/tasks/encoders.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/tasks/base/stop.h"

namespace symtrace::tasks {

/// An option that is not set has the task's own default.
struct EncoderRequest {
  /// One for each of the labels.
  std::vector<std::string> sentences(std::string_view usual_template) const;

  std::optional<size_t> batch_size;
  std::optional<bool> truncates;
  bool normalizes = false;
  std::optional<std::string_view> prompt;
  std::optional<std::string_view> prompt_name;
  std::optional<size_t> top_k;
  std::optional<double> threshold;
  bool keeps_values = false;
  std::vector<std::string> labels;
  std::optional<std::string_view> label_template;
  bool has_several_labels = false;
  symtrace_grouping grouping = SYMTRACE_GROUP_NONE;
  std::optional<size_t> stride;
  std::optional<size_t> answer_tokens;
  Stop stop;
  /// Gets how many inputs are done. It may throw.
  std::function<void(size_t)> on_progress;
};

}  // namespace symtrace::tasks
