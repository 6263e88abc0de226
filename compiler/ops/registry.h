// The table of PyTorch operators, each with the rule that turns it into primitives.
#pragma once

#include <map>

#include "compiler/ops/invocation.h"

namespace symtrace {

/// Serves all overloads of an operator, told apart by their arguments.
using Rule = std::function<Argument(Invocation&)>;

/// Whether a write to the result shows in the first argument.
enum class Aliasing : uint8_t { Never, Always, IfLayoutAllows };

class Registry {
 public:
  /// `names` are separated by spaces, and have no "aten." or overload.
  void add(std::string_view names, const Rule& rule, Aliasing aliasing = Aliasing::Never);
  /// For calls that have a complex argument or ask for a complex result.
  void add_complex(std::string_view names, const Rule& rule, Aliasing aliasing = Aliasing::Never);
  /// The operators that are added from now on belong to it.
  void begin_family(std::string_view family) { family_ = family; }
  /// A Markdown table of the operators, by family.
  std::string list() const;
  /// The bare rule of an operator on real tensors.
  const Rule& rule(std::string_view name) const { return entries_.find(name)->second.rule; }
  Aliasing aliasing(std::string_view name) const { return entries_.find(name)->second.aliasing; }

  /// Emits the operator `name`. The in-place, `out=` and `_copy` forms need no entry of their own.
  /// `layout_allows_view` says whether the example's strides let `reshape` and its like avoid a
  /// copy. Throws Unsupported, or InvalidTrace if the arguments do not fit together.
  Argument apply(std::string_view name, Invocation& invocation,
                 const std::function<bool()>& layout_allows_view) const;
  /// Whether the operator is known, and its result may share memory with its argument.
  bool gives_view(std::string_view name) const;

 private:
  struct Entry {
    Rule rule;
    Aliasing aliasing;
    std::string_view family;
  };
  using Entries = std::map<std::string, Entry, std::less<>>;
  void add_to(Entries& entries, std::string_view names, const Rule& rule, Aliasing aliasing) const;

  Entries entries_;
  Entries complex_entries_;
  std::string_view family_;
};

const Registry& operators();

/// Whether the name is that of an operator that writes to its first argument.
bool is_in_place(std::string_view name);

// One for each family, in the file of that name.
void add_activations(Registry& registry);
void add_arranging(Registry& registry);
void add_assertions(Registry& registry);
void add_boxes(Registry& registry);
void add_calculus(Registry& registry);
void add_complex(Registry& registry);
void add_complex_functions(Registry& registry);
void add_complex_products(Registry& registry);
void add_contractions(Registry& registry);
void add_control_flow(Registry& registry);
void add_convolutions(Registry& registry);
void add_creation(Registry& registry);
void add_decompositions(Registry& registry);
void add_distances(Registry& registry);
void add_flat_steps(Registry& registry);
void add_fourier(Registry& registry);
void add_fused_layers(Registry& registry);
void add_higher_functions(Registry& registry);
void add_indexing(Registry& registry);
void add_interpolation(Registry& registry);
void add_linear_systems(Registry& registry);
void add_losses(Registry& registry);
void add_matrices(Registry& registry);
void add_movement(Registry& registry);
void add_normalization(Registry& registry);
void add_ordering(Registry& registry);
void add_packed_sequences(Registry& registry);
void add_pointwise(Registry& registry);
void add_pooling(Registry& registry);
void add_quantized(Registry& registry);
void add_random(Registry& registry);
void add_recurrent(Registry& registry);
void add_reductions(Registry& registry);
void add_sampling(Registry& registry);
void add_segments(Registry& registry);
void add_special_functions(Registry& registry);
void add_statistics(Registry& registry);
void add_views(Registry& registry);

}  // namespace symtrace
