// Writes the nodes of a loop nest for the CPU: as vectors, where they vary with a vector loop.
#pragma once

#include "compiler/backends/node_writer.h"

namespace symtrace {

class VectorWriter : public NodeWriter {
 public:
  using NodeWriter::NodeWriter;

  /// `begin` is a multiple of every target's lane count.
  void open_vector_loop(const Loop& loop, const std::string& begin, const std::string& end);
  void close_vector_loop();
  void store();

 private:
  std::string value_of(size_t index) override;
  /// The expression for one lane, `lane`, of the vector loop.
  std::string in_lane(Expr expr);
  bool is_vector(size_t node) const;
  std::string operand(size_t node, bool as_vector) const;
  std::string reduce(size_t index);

  std::vector<Expr> vector_counters_;  // the last is the one in force
};

}  // namespace symtrace
