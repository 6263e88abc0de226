// Decides which values are stored, and which operations share a kernel.
#pragma once

#include <set>

#include "compiler/loops/loop_nest.h"

namespace symtrace {

/// A value as a library kernel reads it: in a buffer, from an offset, with strides.
struct StridedView {
  Value buffer{};
  Expr offset;
  Shape strides;
};

/// How a back end runs an operation with a library kernel, in place of generated loops.
struct LibraryUse {
  struct Operand {
    Value value{};
    bool must_be_dense = false;
    /// If set, says which strides will do besides the dense ones.
    std::function<bool(const Shape& strides)> accepts;
  };

  std::vector<Operand> operands;
  bool takes_epilogue = false;
  /// The epilogue sees the result as a matrix, whose columns are this many of its last axes.
  int column_axes = 1;
  /// Whether the epilogue's blocks may start or end in the middle of a panel.
  bool has_ragged_blocks = false;
  /// Whether its blocks keep to `Epilogue::column_grain`, so that an epilogue can read pairs.
  bool takes_pairs = false;
};

struct Kernel {
  Value result{};
  /// The other results of a library kernel that something reads.
  std::vector<Value> other_results;
  /// What it does, in the trace's order.
  std::vector<const Operation*> operations;
  /// For a library kernel: the operation, and a view for each operand that it asked for.
  const Operation* library_call = nullptr;
  std::vector<StridedView> operands;
  bool has_ragged_blocks = false;
  /// The generated loops, or the library kernel's epilogue.
  std::vector<LoopNest> nests;
  /// Why the result is stored, and not computed where it is used.
  std::string_view unfused;

  /// The buffers of its operands and of its loads.
  std::vector<Value> reads() const;
  /// What an update starts by copying, element for element.
  std::optional<Value> copied_base(const Trace& trace) const;
};

struct Fusion {
  std::vector<Kernel> kernels;
  /// Reshapes that must exist in memory, and so share their operand's.
  std::vector<Value> aliases;
};

using LibraryPolicy = std::function<std::optional<LibraryUse>(const Operation&)>;

/// Fuses `operations`, which are from one region and in order. `needed` are the values that others
/// read, and must be stored. `shares_among_rows` is as in FusionGroup.
Fusion fuse(const Trace& trace, const Facts& facts, const std::vector<const Operation*>& operations,
            const std::set<Value>& needed, const LibraryPolicy& policy,
            bool shares_among_rows = false);

/// Whether generated loops can do an operation.
bool has_loop_form(const Operation& operation);

}  // namespace symtrace
