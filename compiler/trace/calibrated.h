// How the results of calibration lie among a trace's weights.
//
// Fitted weights are a PackQuantized of four operands: integers, a zero point, scales, and the
// floats that they were fitted to. It reads only the first three. The fourth is for new weights,
// which are rounded plainly into the same places.
#pragma once

#include "compiler/trace/trace.h"

namespace symtrace {

/// Of the keys of all the weights that calibration makes.
inline constexpr std::string_view kCalibratedPrefix = "calibration.";

inline bool is_fitted(const Operation& pack) {
  return pack.is<prim::PackQuantized>() && pack.operands.size() == 4;
}
bool has_fitted(const Trace& recipe);

/// The recipe that packs the fitted integers, and never touches their floats.
Trace with_fitted_integers(const Trace& recipe);
/// The recipe that rounds those floats.
Trace with_plain_rounding(const Trace& recipe);

/// Of elements that lie in row-major order.
WeightData dense_weight(std::shared_ptr<const void> owner, const void* data,
                        const TensorType& type);

/// Adds measurements of the model's activations to the trace's weights. The key follows from the
/// contents, so variants and entry points share them.
prim::Weight add_statistics(Trace& trace, std::vector<float> elements, const Shape& shape);
/// Whether it reads any. They hold only for the weights that they were measured with.
bool has_statistics(const Trace& recipe);

}  // namespace symtrace
