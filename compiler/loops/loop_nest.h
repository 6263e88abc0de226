// The loop form that code generators start from: one stored element as a graph of scalar nodes.
#pragma once

#include "compiler/trace/trace.h"

namespace symtrace {

/// Two products can share an epilogue if they are one whose columns alternate in runs of this many.
inline constexpr int64_t kPairedColumns = 16;

/// 0 <= counter < extent.
struct Loop {
  Expr counter;
  Expr extent;
};

struct LoopNode {
  enum class Kind : uint8_t {
    Load,     // element `expr` of `buffer`
    Scalar,   // `expr` itself
    Product,  // the element of the matrix product that an epilogue is applied to
    Map,
    Convert,
    Reduce,  // of its operand, over `loops`
  };

  Kind kind{};
  DType dtype{};
  /// The value that this is an element of.
  Value source{};
  std::vector<size_t> operands;
  Expr expr;
  Value buffer{};
  Function function{};
  Combiner how{};
  std::vector<Loop> loops;
  /// Set if the node is an index: the symbol by which later expressions refer to it.
  std::optional<Expr> symbol;
  /// The counters that it varies with.
  std::vector<Expr> counters;

  bool varies_with(Expr counter) const;
};

struct LoopNest {
  /// Outermost first. An epilogue has exactly two: the product's rows and columns.
  std::vector<Loop> loops;
  /// Each comes after those that it uses.
  std::vector<LoopNode> nodes;
  size_t result = 0;
  Value output{};
  Expr output_offset;
  /// Whether the last loop suits vectors better than the loops of the reductions do.
  bool last_loop_is_inner = false;
  /// Whether it is an epilogue over pairs of columns. It then has two Products, whose `expr` is 0
  /// and 1.
  bool reads_pairs = false;
  /// It is right only where these sizes fit in 64 bits, which the host code checks.
  Shape must_fit;
  /// Symbols, each with its value, that the host defines for this nest and the kernel's later ones.
  std::vector<std::pair<Expr, Expr>> definitions;

  /// The buffers that it loads from, each once.
  std::vector<Value> inputs() const;
  /// How far `offset` moves for a step of `counter`, if that is the same everywhere.
  std::optional<Expr> stride(Expr offset, Expr counter) const;
  /// Whether `offset` holds an index that is loaded or computed anew at each step of `counter`.
  bool depends_on_data(Expr offset, Expr counter) const;
  /// A node's operands, and the indices in its expression.
  std::vector<size_t> sources_of(const LoopNode& node) const;
  /// Sets the counters of a node, from its expression and its sources.
  void find_counters(LoopNode& node) const;
  /// The innermost reduction in whose loops a node is.
  std::optional<size_t> reduction_around(size_t node) const;
  /// The loops that enclose a node once it is hoisted as far as it can be: out of the inner loop,
  /// and out of the one that counts `rows`.
  std::vector<Loop> loops_around(size_t node, std::optional<Expr> rows = {}) const;
};

Shape extents_of(const std::vector<Loop>& loops);

/// Whether a loop over `outer` around `inner` moves `offset` as one loop over both would.
bool walks_as_one(Expr offset, const Loop& outer, const Loop& inner);

/// The value at the example's own sizes. `Trace::estimate` supposes that they will grow, which a
/// count of parallel work must not.
double modest_estimate(const Trace& trace, Expr expr);

/// Merges neighbouring loops that walk every buffer as one loop would.
void merge_loops(LoopNest& nest);

/// Sets `last_loop_is_inner`.
void choose_inner_loop(const Trace& trace, LoopNest& nest);

/// Roughly how many simple operations a node costs.
int cost_of(const LoopNode& node);

}  // namespace symtrace
