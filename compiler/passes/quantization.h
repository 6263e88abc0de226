// The passes that make products of narrow elements. Each gives nothing if it has nothing to change.
#pragma once

#include "compiler/passes/calibration.h"
#include "compiler/passes/passes.h"
#include "compiler/trace/executor_traits.h"
#include "compiler/trace/precision.h"

namespace symtrace {

struct QuantizationContext {
  const Precision& precision;
  /// Of the executor that would run an operation.
  std::function<ExecutorTraits(const Trace&, const Operation&)> claimant;
  /// The least and the greatest element of one of the `folded_values`.
  std::function<std::pair<double, double>(const Trace&, Value)> range_of;
  Remarks& remarks;
  /// Null without --calibrate.
  Calibration* calibration = nullptr;
  /// As Executor::cycles, from the one that would run it.
  std::function<std::optional<double>(const Trace&, const Operation&)> cycles;
  /// The convolutions that `quantize` leaves to `keep_images_in_bytes`.
  std::set<const Origin*>* left_for_bytes = nullptr;

  bool can_quantize(const Trace& trace, const Operation& operation) const {
    return claimant(trace, operation).multiplies_narrow;
  }

  /// A GPU multiplies narrow weights by floats, and has no narrow convolutions.
  bool is_on_gpu(const Trace& trace, const Operation& operation) const {
    return claimant(trace, operation).runs_on_gpu;
  }

  void remark(const Operation& layer, std::string text) const {
    const std::string path = layer.origin->module_path();
    remarks.push_back({"precision", path.empty() ? layer.origin->name : path, std::move(text)});
  }
};

/// Finds weights and activations that the model itself converts from 8-bit integers, and multiplies
/// the integers. It keeps the model's scales, and changes only the rounding of float arithmetic.
std::optional<Trace> recognize_quantized(const Trace& trace, const QuantizationContext& context);

/// Rounds weights and activations as the precision says, and gives a bf16 model's products their
/// dot-product form. With calibration, the products' weights are fitted to their inputs.
std::optional<Trace> quantize(const Trace& trace, const QuantizationContext& context);

/// With calibrated scales, convolutions multiply bytes wherever that is quicker, and images stay in
/// bytes between them. A branch computes a call again, with scales of its own, if it clips too
/// much.
std::optional<Trace> keep_images_in_bytes(const Trace& trace, const QuantizationContext& context);

/// Makes the scales, residual sum, bounds and rounding after a ByteConvolution part of it. Images
/// must have their channels last by now.
std::optional<Trace> fuse_byte_images(const Trace& trace);

}  // namespace symtrace
