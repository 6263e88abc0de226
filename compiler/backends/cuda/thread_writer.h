// Writes a loop nest as the work of one GPU thread, in a template over `Index` and `kWidth`.
#pragma once

#include "compiler/backends/node_writer.h"

namespace symtrace {

/// How threads divide a nest. Either each takes a few elements, or a team takes a point of the
/// `outer` loops, and shares the reductions there and the `inner` loop.
struct ThreadPlan {
  ThreadPlan(const Trace& trace, const LoopNest& nest);

  /// Elements, or points for teams. There are none if the inner loop is empty.
  Expr units() const;

  bool uses_teams = false;
  std::vector<Loop> outer;
  std::optional<Loop> inner;
  /// The most that a team shares.
  Expr length = 1;
};

class ThreadWriter : public NodeWriter {
 public:
  using NodeWriter::NodeWriter;

  void write(const ThreadPlan& plan);
  /// The body of a function of a row, a column and `product`.
  void write_epilogue();

  /// What must hold for `kWidth` to exceed 1. It is 0 if nothing would be loaded wide.
  Expr wide_condition() const { return has_wide_ ? wide_condition_ : 0; }

 private:
  std::string value_of(size_t index) override;
  std::string reduce(size_t index);

  /// The condition that neighbouring elements at `offset` can move together.
  Expr alignment_of(Expr offset, Expr counter) const;
  std::vector<size_t> wide_loads(Expr counter) const;
  /// "kWidth" if `loop` gains by it, else "1".
  std::string width_of(const Loop& loop, bool stores);
  /// Defines the counters from the position `unit`. With `in_lanes`, the last is its first lane's.
  void split(const std::string& unit, const std::vector<Loop>& loops, bool in_lanes);
  std::string first_lane(Expr counter) { return scalar(counter) + "_first"; }
  std::string at_first_lane(Expr offset, Expr counter);
  void open_lanes(const Loop& loop, const std::string& width);
  void store_lanes(const Loop& loop, const std::string& width);
  std::string stored() const;
  void store();

  bool shares_reductions_ = false;
  bool has_wide_ = false;
  Expr wide_condition_ = 1;
  std::map<size_t, std::string> packs_;  // of the loads that are wide
};

/// Writes the struct of a function's arguments, which starts with `head`, and opens the function
/// under its `heading`.
void open_function(CodeWriter& out, const std::string& name, std::string_view head,
                   const std::vector<Parameter>& fields, std::string_view heading);
/// What the host passes for those fields.
std::string words(const std::vector<Parameter>& fields);

/// Whether it is the same for every thread.
bool is_uniform(Expr expr);

/// A bound on every integer that the nest's index arithmetic passes through, if 64 bits hold it.
std::optional<Expr> index_bound(const LoopNest& nest, const Facts& facts);

}  // namespace symtrace
