// Turns a row of probabilities into labels.
#pragma once

#include <unordered_set>

#include "runtime/tasks/encoders/results.h"
#include "runtime/tasks/folder/setting.h"

namespace symtrace::tasks {

/// The places of the `count` greatest values. The earlier of equals comes first, and NaN last.
std::vector<int32_t> greatest(std::span<const float> values, size_t count);

/// Turns logits into probabilities.
void softmax(std::span<float> values);

/// The names of one list of labels, which may serve as the keys of a mapping.
class DistinctNames {
 public:
  /// One that is taken gets the number too.
  std::string add(std::string name, int32_t number);

 private:
  std::unordered_set<std::string> taken_;
};

/// The names of a model's classes.
class Classes {
 public:
  explicit Classes(const Setting& labels);
  explicit Classes(std::vector<std::string> names);

  const std::string& name(size_t which) const { return names_->at(which); }
  size_t size() const { return names_->size(); }
  /// Results, to which these may be added.
  std::unique_ptr<Results> new_results(size_t count, size_t width) const;
  /// Gives the input `number` one more label.
  symtrace_label& add(Results& results, size_t number, int32_t which, float probability) const;
  /// Gives it the most probable, which are copies of `like` but for their class.
  void add_best(Results& results, size_t number, std::span<const float> probabilities, size_t count,
                const symtrace_label& like = {}) const;

 private:
  std::shared_ptr<const std::vector<std::string>> names_;
  bool are_distinct_;
};

}  // namespace symtrace::tasks
