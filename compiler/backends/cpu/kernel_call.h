// Writes the call of a prebuilt kernel, whose arguments are one struct with designated fields.
#pragma once

#include "compiler/backends/fused_steps.h"

namespace symtrace {

class KernelCall {
 public:
  KernelCall(HostCode& host, const ScheduledKernel& kernel) : host_(host), kernel_(kernel) {}

  const Operation& operation() const { return *kernel_.library_call; }
  const TensorType& operand(size_t index) const {
    return host_.trace().type(operation().operands[index]);
  }
  const TensorType& result(size_t index = 0) const {
    return host_.trace().type(operation().results[index]);
  }
  /// These count the operands that the row's `use` asked for.
  const Shape& strides(size_t index) const { return kernel_.operands[index].strides; }
  std::string pointer(size_t index) const { return pointer_to(host_, kernel_.operands[index]); }
  /// The initialiser of a Strided.
  std::string strided(size_t index, const std::optional<Shape>& other_strides = {}) const;
  /// "nullptr" for a result that nothing reads. Not for a kernel with an epilogue.
  std::string result_pointer(size_t index = 0) const;
  /// The same for one that the kernel cannot do without.
  std::string required_result(size_t index) const;
  /// The initialiser of the ByteResult of a call that rounds by its operand `table`.
  std::string byte_result(size_t table, const std::string& other = "nullptr") const;
  /// "{a, b}"
  std::string list(const Shape& sizes) const { return "{" + host_.scalars(sizes) + "}"; }

  /// In the order of the struct.
  KernelCall& field(std::string_view name, const std::string& value);
  KernelCall& field(std::string_view name, Expr value) { return field(name, host_.scalar(value)); }
  KernelCall& flag(std::string_view name, bool value) {
    return field(name, std::string(value ? "true" : "false"));
  }
  /// The field "epilogue".
  KernelCall& epilogue();

  /// Writes `entry(workers, {fields});`.
  void call(std::string_view entry);
  /// The same with the entry of the first of the rows that the CPU can run.
  void call(const Selection& selection);
  /// Makes the epilogue round what it has stored, if the step says so. It comes before `call`.
  KernelCall& then_rounding(const Step& step);
  /// Declares the arguments as a variable instead.
  void declare(std::string_view type, std::string_view variable);

 private:
  void write(const std::string& head, std::string_view closer, std::string_view epilogue_name);

  HostCode& host_;
  const ScheduledKernel& kernel_;
  const ScheduledKernel* rounding_ = nullptr;
  std::vector<std::pair<std::string, std::string>> fields_;
};

/// Declares the QuantizeArguments of a Quantize as `rounding`, and gives the type that it reads.
std::string declare_rounding(HostCode& host, const ScheduledKernel& kernel);

}  // namespace symtrace
