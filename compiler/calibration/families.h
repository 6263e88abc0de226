// Sorts the layers that are to be fitted by the weights and the inputs that they share.
#pragma once

#include "compiler/calibration/interpreter.h"
#include "compiler/passes/calibration.h"

namespace symtrace::calibration {

/// What becomes of a matrix, with the weights that it names.
struct Outcome {
  LayerFit fit = std::string("no calibration input reaches it");
  std::map<std::string, WeightData> weights;
};

/// Weights, and all the layers that multiply by them.
struct Matrix {
  std::vector<const LayerToFit*> layers;
  /// Names its weights in the trace.
  std::string name;
  int64_t depth = 0;
  int64_t columns = 0;
  Outcome* outcome = nullptr;
  /// The one that it is to get.
  prim::PackQuantized format;

  Value weights() const { return layers[0]->product->operands[1]; }
  FittedLayer* fitted() const { return std::get_if<FittedLayer>(&outcome->fit); }
  int64_t bytes_in(const prim::PackQuantized& packing) const;
};

/// Matrices that get one format.
struct Unit {
  std::vector<Matrix*> matrices;
  /// Of rounding them as the flag asks, on the model's outputs.
  std::optional<double> effect;
};

/// Matrices that share their inputs, and so their moments and their smoothing.
struct Family {
  /// The left factor of a product, and the ends of its experts' rows if it has those.
  struct Source {
    Value rows;
    std::optional<Value> ends;

    bool operator==(const Source&) const = default;
  };

  std::vector<Source> sources;
  std::vector<Unit> units;
  int64_t experts = 1;
  /// The positions of a run before anything has read the weights, and with all the sources known.
  size_t start = 0;
  size_t ready = 0;
  /// Empty for none. Nothing until it has been chosen.
  std::optional<std::vector<float>> smoothing;

  std::vector<Matrix*> matrices() const;
  std::vector<Value> watched() const;
  double elements() const;
};

/// In the order in which they get ready.
std::vector<Family> find_families(const Interpreter& interpreter, std::span<Matrix> matrices);

}  // namespace symtrace::calibration
