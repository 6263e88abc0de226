// What the C interface's symtrace_results stands for: the memory behind its pointers.
#pragma once

#include <symtrace/tasks/encoders.h>

#include <forward_list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/tasks/base/token.h"

namespace symtrace::tasks {

/// Threads may fill in different inputs at once.
class Results : public symtrace_results {
 public:
  /// Each input has a row of `row_width`, unless that is 0.
  Results(size_t input_count, size_t row_width);

  symtrace_result& operator[](size_t number) { return items_[number]; }
  std::span<float> row(size_t number) { return {rows_.get() + number * width, width}; }

  void set_values(size_t number, std::span<const float> found, size_t columns);
  void set_text(size_t number, std::string text);
  void set_tokens(size_t number, std::vector<Token> tokens);
  /// The label lasts until the input gets another.
  symtrace_label& add_label(size_t number);
  /// Leaves it none.
  std::vector<symtrace_label> take_labels(size_t number);
  /// Keeps a text for as long as the results.
  symtrace_text keep(size_t number, std::string text);
  /// And this, to which labels point.
  void share(std::shared_ptr<const void> owner) { shared_ = std::move(owner); }

 private:
  struct Owned {
    std::vector<float> values;
    std::vector<Token> tokens;
    std::vector<symtrace_label> labels;
    std::forward_list<std::string> texts;
  };

  Owned& owned(size_t number);

  std::vector<symtrace_result> items_;
  std::unique_ptr<float[]> rows_;
  std::vector<std::unique_ptr<Owned>> owned_;
  std::shared_ptr<const void> shared_;
};

}  // namespace symtrace::tasks
