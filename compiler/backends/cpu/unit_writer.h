// Writes the loop over a schedule's units of work, with the tiles and arrays that each unit fills.
#pragma once

#include <map>

#include "compiler/backends/cpu/loop_schedule.h"
#include "compiler/backends/cpu/vector_writer.h"

namespace symtrace {

class UnitWriter : public VectorWriter {
 public:
  UnitWriter(HostCode& host, const LoopSchedule& schedule, bool with_names)
      : VectorWriter(host, schedule.nest, with_names), schedule_(schedule) {}

  /// Units `first` up to `last`.
  void write();

 private:
  std::string value_of(size_t index) override;

  /// How often one unit may run these loops, at most.
  double most_trips(const std::vector<Loop>& loops) const;
  /// Finds the nodes that a unit may compute so often that the call could not stop in good time.
  void find_paced();
  void open_units();
  bool write_plain_transposition();
  void write_rows();
  void write_chunk();
  void prefetch_next_chunk();
  /// Those that vary with the rows, or the others.
  void write_columns(bool in_rows);
  void write_column(size_t index);
  /// The inner loop, with only the nodes that `wanted` needs.
  void open_inner(size_t wanted);

  /// The element of a buffer at which the unit's tile starts, and the stride along `loop`.
  std::string corner(Value value, Expr offset, const Loop& loop);
  std::string in_tile(const std::string& tile);
  std::string column();

  const LoopSchedule& schedule_;
  std::map<size_t, std::string> ready_;  // the value of each node that a tile or an array holds
  std::set<size_t> paced_;               // the nodes that take a step of the Pace
  std::string begin_ = "0";
  std::string end_;
};

}  // namespace symtrace
