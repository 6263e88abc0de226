// Writes a loop nest as the work of one GPU thread, in a template over `Index` and `kWidth`.
#pragma once

#include "compiler/backends/node_writer.h"
#include "compiler/plan/thread_plan.h"

namespace symtrace {

class ThreadWriter : public NodeWriter {
 public:
  ThreadWriter(HostCode& host, const LoopNest& nest, const ThreadPlan& plan, bool with_names)
      : NodeWriter(host, nest, with_names), plan_(plan) {}

  void write();
  /// The body of a function of a row, a column and `product`.
  void write_epilogue();

 private:
  std::string value_of(size_t index) override;
  std::string reduce(size_t index);

  bool is_wide(const Loop& loop) const;
  std::string width_of(const Loop& loop) const { return is_wide(loop) ? "kWidth" : "1"; }
  /// Defines the counters from the position `unit`. With `in_lanes`, the last is its first lane's.
  void split(const std::string& unit, const std::vector<Loop>& loops, bool in_lanes);
  std::string first_lane(Expr counter) { return scalar(counter) + "_first"; }
  std::string at_first_lane(Expr offset, Expr counter);
  void open_lanes(const Loop& loop);
  void store_lanes(const Loop& loop);
  std::string stored() const;
  void store();

  const ThreadPlan& plan_;
  std::map<size_t, std::string> packs_;  // of the loads that are wide
};

/// Writes the struct of a function's arguments, which starts with `head`, and opens the function
/// under its `heading`.
void open_function(CodeWriter& out, const std::string& name, std::string_view head,
                   const std::vector<Parameter>& fields, std::string_view heading);
/// What the host passes for those fields.
std::string words(const std::vector<Parameter>& fields);

}  // namespace symtrace
