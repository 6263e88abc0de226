#include "compiler/backends/cpu/unit_writer.h"

#include "compiler/support/text.h"

namespace symtrace {

std::string UnitWriter::value_of(size_t index) {
  if (schedule_.paced.contains(index)) {
    out_.line("pace.step();");
  }
  const auto found = ready_.find(index);
  return found != ready_.end() ? found->second : VectorWriter::value_of(index);
}

std::string UnitWriter::column() {
  return scalar(schedule_.inner->counter) + " - begin";
}

std::string UnitWriter::in_tile(const std::string& tile) {
  return fmt::format("{} + (({} - first_row) * {} + {})", tile, scalar(schedule_.rows->counter),
                     schedule_.chunk, column());
}

std::string UnitWriter::corner(Value value, Expr offset, const Loop& loop) {
  const std::string start = scalar(offset, [&](Expr part) -> std::optional<std::string> {
    if (part == schedule_.rows->counter) {
      return "first_row";
    }
    return part == schedule_.inner->counter ? std::optional("begin") : std::nullopt;
  });
  const std::string pointer = buffer(value, value == nest_.output);
  return fmt::format("{} + ({}), {}", pointer, start, scalar(*nest_.stride(offset, loop.counter)));
}

void UnitWriter::open_units() {
  const Shape extents = schedule_.unit_extents();
  if (extents.size() > 1) {
    out_.line("const int64_t extents[] = {{{}}};",
              join(extents, ", ", [&](Expr extent) { return scalar(extent); }));
    out_.line("Odometer<{0}> at(extents, {0}, first);", extents.size());
  }
  out_.open("for (int64_t unit = first; unit < last; ++unit{})",
            extents.size() > 1 ? ", at.advance()" : "");
  size_t axis = 0;
  const auto coordinate = [&](int64_t step) -> std::string {
    if (extents[axis++] == 1) {
      return "0";
    }
    return (extents.size() > 1 ? fmt::format("at[{}]", axis - 1) : "unit") +
           (step == 1 ? "" : fmt::format(" * {}", step));
  };
  for (const Loop& loop : schedule_.outer) {
    out_.line("const int64_t {} = {};", scalar(loop.counter), coordinate(1));
  }
  if (const int64_t block = schedule_.row_block; block != 0) {
    out_.line("const int64_t first_row = {};", coordinate(block));
    out_.line("const int64_t end_row = smaller(first_row + {}, {});", block,
              scalar(schedule_.rows->extent));
  }
  end_ = schedule_.inner ? scalar(schedule_.inner->extent) : "";
  if (const int64_t chunk = schedule_.chunk; chunk != 0) {
    out_.line("const int64_t begin = {};", coordinate(chunk));
    out_.line("const int64_t end = smaller(begin + {}, {});", chunk, end_);
    begin_ = "begin";
    end_ = "end";
  }
  enter_outer(schedule_.outer);
}

void UnitWriter::open_inner(size_t wanted) {
  skipped_.assign(nest_.nodes.size(), true);
  skipped_[wanted] = false;
  for (size_t index = wanted + 1; index-- > 0;) {
    if (!skipped_[index] && !ready_.contains(index)) {
      for (const size_t source : nest_.sources_of(nest_.nodes[index])) {
        skipped_[source] = false;
      }
    }
  }
  open_vector_loop(*schedule_.inner, begin_, end_);
  skipped_.assign(nest_.nodes.size(), false);
}

void UnitWriter::write_column(size_t index) {
  const LoopNode& node = nest_.nodes[index];
  const std::vector<std::string> outside = variables_;
  const std::string array = variable_for(index, "_columns");
  const std::string type =
      node.dtype == DType::B8 ? "bool" : HostCode::storage(compute_type(node.dtype));
  if (node.kind != LoopNode::Kind::Reduce) {
    const std::string element = fmt::format("{}[uint64_t({}) / kLanes]", array, column());
    out_.line("Vector<{}> {}[{} / kLanes];", type, array, schedule_.chunk);
    open_inner(index);
    out_.line("{} = {};", element, variables_[index]);
    close_vector_loop();
    ready_[index] = element;
  } else {
    out_.line("ColumnAccumulator<{}, {}, {}> {}(end - begin);", HostCode::combiner(node.how), type,
              schedule_.chunk, array);
    for (const Loop& loop : node.loops) {
      open_loop(loop, "int64_t");
    }
    open_inner(node.operands[0]);
    out_.line("{}.add({}, {});", array, column(), operand(node.operands[0], true));
    close_vector_loop();
    out_.line("{}.end_row();", array);
    for (size_t depth = 0; depth < node.loops.size(); ++depth) {
      close_loop();
    }
    out_.line("{}.finish();", array);
    ready_[index] = fmt::format("{}.result({})", array, column());
  }
  variables_ = outside;
}

void UnitWriter::write_columns(bool in_rows) {
  for (const size_t index : schedule_.by_columns) {
    if ((schedule_.rows && nest_.nodes[index].varies_with(schedule_.rows->counter)) == in_rows) {
      write_column(index);
    }
  }
}

void UnitWriter::prefetch_next_chunk() {
  const auto prefetch = [&](Value value, Expr offset) {
    if (nest_.stride(offset, schedule_.inner->counter) == Expr(1) &&
        nest_.stride(offset, schedule_.rows->counter).value_or(0) != 0) {
      const std::string pointer = buffer(value, value == nest_.output);
      out_.line("prefetch_to_second_level({} + ({}));", pointer, scalar(offset + schedule_.chunk));
    }
  };
  for (size_t index = 0; index < nest_.nodes.size(); ++index) {
    const LoopNode& node = nest_.nodes[index];
    if (node.kind == LoopNode::Kind::Load && !nest_.reduction_around(index) &&
        nest_.sources_of(node).empty()) {
      prefetch(node.buffer, node.expr);
    }
  }
  prefetch(nest_.output, nest_.output_offset);
}

void UnitWriter::write_chunk() {
  open_inner(nest_.result);
  if (schedule_.prefetches_next_chunk) {
    prefetch_next_chunk();
  }
  if (schedule_.transposes_output) {
    out_.line("store({}, {}, lanes);", in_tile("tile"), operand(nest_.result, true));
  } else {
    store();
  }
  close_vector_loop();
}

void UnitWriter::write_transposed_copy() {
  const LoopNode& load = nest_.nodes[nest_.result];
  const bool reads_across = schedule_.transposed.contains(nest_.result);
  const Loop& read = reads_across ? *schedule_.rows : *schedule_.inner;
  const Loop& written = reads_across ? *schedule_.inner : *schedule_.rows;
  const std::string to = corner(nest_.output, nest_.output_offset, read);
  out_.line("transpose_block({}, {}, {});", to, corner(load.buffer, load.expr, written),
            reads_across ? "end - begin, end_row - first_row" : "end_row - first_row, end - begin");
}

void UnitWriter::write_rows() {
  const auto declare_tile = [&](Value value, const std::string& name) {
    out_.line("alignas(64) {} {}[{} * {}];", host_.element_type(value), name, schedule_.row_block,
              schedule_.chunk);
  };
  for (const size_t index : schedule_.transposed) {
    const LoopNode& load = nest_.nodes[index];
    const std::string tile = variable_for(index, "_tile");
    declare_tile(load.buffer, tile);
    out_.line("transpose_block({}, {}, {}, end - begin, end_row - first_row);", tile,
              schedule_.chunk, corner(load.buffer, load.expr, *schedule_.inner));
    ready_[index] = fmt::format("load({}, lanes)", in_tile(tile));
  }
  if (schedule_.transposes_output) {
    declare_tile(nest_.output, "tile");
  }
  const Loop& rows = *schedule_.rows;
  if (schedule_.row_block == 0) {
    open_loop(rows, "int64_t");
  } else {
    out_.open("for (int64_t {0} = first_row; {0} < end_row; ++{0})", scalar(rows.counter));
    enter(rows.counter);
  }
  write_columns(true);
  write_chunk();
  close_loop();
  if (schedule_.transposes_output) {
    out_.line("transpose_block({}, tile, {}, end_row - first_row, end - begin);",
              corner(nest_.output, nest_.output_offset, *schedule_.inner), schedule_.chunk);
  }
}

void UnitWriter::write() {
  out_.lines(schedule_.paced.empty() ? "" : "Pace pace;");
  open_units();
  if (!schedule_.inner) {
    store();
  } else if (schedule_.is_transposed_copy()) {
    write_transposed_copy();
  } else {
    write_columns(false);
    schedule_.rows ? write_rows() : write_chunk();
  }
  out_.close();
}

}  // namespace symtrace
