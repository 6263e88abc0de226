// Writes the nodes of a loop nest for the CPU: as vectors, where they vary with a vector loop.
#pragma once

#include "compiler/backends/node_writer.h"
#include "compiler/plan/loop_schedule.h"

namespace symtrace {

class VectorWriter : public NodeWriter {
 public:
  VectorWriter(HostCode& host, const LoopSchedule& schedule, bool with_names)
      : NodeWriter(host, schedule.nest, with_names), schedule_(schedule) {}

  /// Unless the range `is_ragged`, it starts and ends at a whole vector or at the loop's end.
  void open_vector_loop(const Loop& loop, const std::string& begin, const std::string& end,
                        bool is_ragged = false);
  void close_vector_loop();
  void store();
  /// For an epilogue of f32: its result takes the place of the product.
  void store_in_block();

 protected:
  std::string value_of(size_t index) override;
  std::string operand(size_t node, bool as_vector) const;

  const LoopSchedule& schedule_;

 private:
  bool is_vector(size_t node) const;
  bool is_vector(Expr expr) const;
  /// The expression for one lane, `lane`, of the vector loop.
  std::string in_lane(Expr expr);
  /// An integer expression as Offsets.
  std::string offsets(Expr expr);
  std::string offsets_of_term(const Term& term);
  /// A condition as Offsets whose lanes are 0 or -1.
  std::string lanes_where(Expr condition);
  std::string positions(const LoopNode& node);
  std::string load(size_t index);
  std::string gather(const std::string& from, Expr offset);
  std::string reduce(size_t index);

  std::vector<Loop> vector_loops_;  // the last is the one in force
};

}  // namespace symtrace
