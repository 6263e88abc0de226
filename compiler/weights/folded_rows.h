// The operations of a recipe, in a form that any thread can run on any band of a value's rows.
#pragma once

#include "compiler/trace/trace.h"
#include "runtime/reference/reference.h"

namespace symtrace {

using Bytes = std::shared_ptr<const char[]>;

/// Indices along the first axis. A scalar has one.
struct Band {
  int64_t first = 0;
  int64_t count = 0;
};

/// A value that is not held computes the rows that it is asked for, from those of its operands.
class FoldedValue {
 public:
  explicit FoldedValue(const WeightData& weight);
  /// The operation is a Reshape, or has a reference kernel.
  FoldedValue(const Trace& trace, const Operation& operation, std::vector<FoldedValue*> operands);

  const std::vector<FoldedValue*>& operands() const { return operands_; }
  Band all_rows() const { return {0, tensor_.rank == 0 ? 1 : tensor_.shape[0]}; }
  int64_t row_bytes() const;
  int64_t bytes() const { return all_rows().count * row_bytes(); }

  /// Whether it can compute some of its rows without the others.
  bool has_bands() const { return form_ != Form::Whole; }
  /// Whether a band of it needs only a band of that operand.
  bool reads_bands_of(size_t operand) const;
  /// Whether its bytes lie somewhere already, in a file or in its operand.
  bool is_alias() const;

  /// Dense. These two may be called from several threads at once.
  Bytes read(Band band) const;
  void write(Band band, char* to) const;

  void hold(Bytes whole) { held_ = std::move(whole); }

 private:
  enum class Form : uint8_t {
    Weight,
    Reshape,
    /// Each row is made from the same row of each operand.
    RowByRow,
    /// A view that takes each row from one row of its operand.
    ViewOfRows,
    /// Any other view, such as a transpose.
    View,
    /// A Concat along the first axis.
    Stack,
    /// A PackQuantized, whose rows are panels.
    Panels,
    Whole
  };

  Form form_of(const Operation& operation) const;
  bool takes_rows_from_rows() const;
  Band needed_of(size_t operand, Band band) const;
  const char* stored_rows(Band band) const;
  bool is_stored_densely() const;
  void write_weight(Band band, char* to) const;
  void write_stack(Band band, char* to) const;
  void run_kernel(Band band, char* to) const;

  rt::reference::Tensor tensor_;
  std::vector<FoldedValue*> operands_;
  const WeightData* weight_ = nullptr;
  rt::reference::Kernel kernel_ = nullptr;
  std::vector<int64_t> attributes_;
  double real_ = 0;
  Form form_ = Form::Weight;
  Bytes held_;
};

}  // namespace symtrace
