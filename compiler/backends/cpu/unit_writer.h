// Writes the loop over a schedule's units of work, with the tiles and arrays that each unit fills.
#pragma once

#include <map>

#include "compiler/backends/cpu/vector_writer.h"

namespace symtrace {

class UnitWriter : public VectorWriter {
 public:
  using VectorWriter::VectorWriter;

  /// Units `first` up to `last`.
  void write();

 private:
  std::string value_of(size_t index) override;

  void open_units();
  void write_transposed_copy();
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

  std::map<size_t, std::string> ready_;  // the value of each node that a tile or an array holds
  std::string begin_ = "0";
  std::string end_;
};

}  // namespace symtrace
