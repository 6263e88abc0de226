// What the user lets the compiler trade for speed.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace symtrace {

enum class WeightFormat : uint8_t { AsSaved, BFloat16, Int8, Int6, Int5, Int4 };
enum class ActivationFormat : uint8_t { AsSaved, BFloat16, Int8 };

struct Precision {
  /// Forbids what changes where a NaN spreads: Winograd's method, and skipping masked keys.
  bool is_strict = false;
  /// Of matrix products and embeddings, and of convolutions that have narrow activations.
  WeightFormat weights = WeightFormat::AsSaved;
  /// Lets cuBLASLt and cuDNN round the factors of f32 products to TF32.
  bool allows_tf32 = false;
  /// What products and convolutions multiply. Weights that are as saved become the same.
  ActivationFormat activations = ActivationFormat::AsSaved;
  /// Shell patterns of the layers that `weights` and `activations` leave alone.
  std::vector<std::string> kept_float;
  /// Lets the rows of a result that a mask hides be zeros.
  bool skips_padding = false;
};

}  // namespace symtrace
