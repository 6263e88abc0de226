// What passes may learn from the inputs of --calibrate. compiler/calibration runs them.
#pragma once

#include <span>

#include "compiler/trace/calibrated.h"

namespace symtrace {

/// One value in one call: dense, row-major, and widened to f32.
struct Sample {
  std::vector<int64_t> shape;
  std::span<const float> elements;
};

/// A MatMul or a GroupedMatMul by weights, whose depth is whole groups in each of its formats.
struct LayerToFit {
  const Operation* product = nullptr;
  /// Those that it may get, from the fewest bits up.
  std::vector<prim::PackQuantized> formats;
  /// The one that the flag names, in which its effect is measured.
  prim::PackQuantized asked;
  /// Together, the layers take no more bytes than they would with these, as without calibration.
  prim::PackQuantized plain;
  /// Layers of one input get one format, so that they can be merged. Those that have this set may
  /// get another than those that do not.
  bool stands_apart = false;
  /// The transpose of its weights, if an embedding reads that.
  std::optional<Value> table;
};

struct FittedLayer {
  prim::PackQuantized format;
  prim::Weight integers;  // i8[columns, depth]
  prim::Weight scales;    // bf16[columns, groups]
  /// f32[depth], which the input is to be multiplied by. The weights have been divided by it.
  std::optional<prim::Weight> smoothing;
  /// Of the error that all the fitted weights cause, if that was measured.
  std::optional<double> share;
};

/// Or else why the layer was not fitted.
using LayerFit = std::variant<FittedLayer, std::string>;

/// Its methods throw BadInput if the model refuses a call.
class Calibration {
 public:
  virtual ~Calibration() = default;

  /// Runs the trace on this entry point's calls, and calls `see` for each of `values`, in the
  /// trace's order, with what it is in all of them. A value in a region has a sample for each time
  /// that it was computed, and is passed over if it has none. Gives "", or why it did not run as
  /// far as all the values.
  virtual std::string observe(const Trace& trace, const std::vector<Value>& values,
                              const std::function<void(Value, std::span<const Sample>)>& see) = 0;

  /// The elements of a value that depends only on weights.
  virtual std::vector<float> constant(const Trace& trace, Value value) = 0;

  /// Chooses the formats, and rounds the weights to suit their inputs. What it makes is added to
  /// the trace's weights. Equal matrices are fitted once, for all variants and entry points.
  virtual std::vector<LayerFit> fit(Trace& trace, const std::vector<LayerToFit>& layers) = 0;
};

}  // namespace symtrace
