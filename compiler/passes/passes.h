// The passes, in the order that the pipeline first runs them. Each is in the file of its name.
#pragma once

#include "compiler/trace/builder.h"

namespace symtrace {

/// What a pass did, or why it did not, for --explain.
struct Remark {
  std::string topic;
  std::string subject;
  std::string text;
};
using Remarks = std::vector<Remark>;
/// The topic of those that every compile prints as warnings.
inline constexpr const char* kWarning = "warning";

/// Turns the axes that vmap hides into ordinary leading axes.
Trace remove_batching(const Trace& trace);

/// Replaces each Write by new values. What it does to inputs and buffers becomes writebacks.
Trace remove_mutation(const Trace& trace);

/// Turns matmul, softmax, matmul into Attention, which never holds all the scores. A NaN under a
/// mask, or one that the model turns into 0, may spread differently.
Trace recognize_attention(const Trace& trace);

/// Replaces the composites that `stays_whole` rejects by their decompositions.
Trace decompose_composites(const Trace& trace,
                           const std::function<bool(const Trace&, const Operation&)>& stays_whole);

/// Merges views and repeats, drops identities, and computes before broadcasting, not after.
Trace simplify(const Trace& trace);
/// Emits one operation with those rewrites applied.
Tensor emit_simplified(Builder& builder, const Primitive& primitive, const Tensors& operands);

// The next three give nothing if they have nothing to change.

/// Moves slices and gathers back through what works row by row, and the queries of attention.
std::optional<Trace> narrow_to_demand(const Trace& trace, Remarks& remarks);

/// Packs the rows of a padded batch that can reach a result, around the attentions that `is_mine`
/// picks. The other rows are taken to be finite. With `skips_padding`, outputs get zeros there.
std::optional<Trace> unpad(const Trace& trace, const std::function<bool(const Operation&)>& is_mine,
                           bool skips_padding, Remarks& remarks);
/// Says why `unpad` does not run.
void decline_to_unpad(const std::string& reason, bool skips_padding, Remarks& remarks);

/// A 1 by 1 convolution mixes channels and a resize mixes pixels, so either may go first. Where one
/// that `is_mine` picks reads an enlarged image, alone or among others, it reads the small one.
std::optional<Trace> convolve_before_enlarging(
    const Trace& trace, const std::function<bool(const Operation&)>& is_mine);

/// Makes one product of those by weights that share an input, and that `is_mine` picks. On a GPU
/// the launches that this saves are worth a pass over the result. On a CPU it must cost none.
std::optional<Trace> merge_products(const Trace& trace,
                                    const std::function<bool(const Operation&)>& is_mine,
                                    bool is_for_gpu, Remarks& remarks);

/// Moves permutations past the operations that use them. Every buffer is row-major, so this is
/// what keeps images channels-last from one convolution to the next.
Trace choose_layouts(const Trace& trace);

/// Writes a large reduction with few results as two, so that all of a CPU's threads, or many of a
/// GPU's blocks, share the first. The parts do not depend on the number of threads.
Trace stage_reductions(const Trace& trace, bool is_for_gpu);

/// Moves the update of a cache past the checks that come before its first reader. Only an update
/// that no refusal can follow is done in place. Gives nothing if there is no such check.
std::optional<Trace> postpone_updates(const Trace& trace);

/// Moves what depends only on weights to the front, to be done at compile time. No weight is read:
/// the result is a recipe.
Trace fold_constants(const Trace& trace);
/// The values that it makes from weights.
std::unordered_set<Value> folded_values(const Trace& trace);

}  // namespace symtrace
