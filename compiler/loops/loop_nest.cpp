#include "compiler/loops/loop_nest.h"

#include <algorithm>
#include <set>

#include "compiler/loops/coordinates.h"

namespace symtrace {
namespace {

/// Whether one loop over both could stand for `outer` around `inner`.
bool can_merge(const LoopNest& nest, const Loop& outer, const Loop& inner) {
  const auto unchanged = [&](Expr expr) { return walks_as_one(expr, outer, inner); };
  return unchanged(nest.output_offset) &&
         std::all_of(nest.nodes.begin(), nest.nodes.end(),
                     [&](const LoopNode& node) { return unchanged(node.expr); });
}

void merge(LoopNest& nest, std::vector<Loop>& loops) {
  for (size_t inner = loops.size(); inner-- > 1;) {
    const Loop outer = loops[inner - 1];
    if (!can_merge(nest, outer, loops[inner])) {
      continue;
    }
    nest.output_offset = substitute(nest.output_offset, outer.counter, 0);
    for (LoopNode& node : nest.nodes) {
      node.expr = substitute(node.expr, outer.counter, 0);
      std::erase(node.counters, outer.counter);
    }
    loops[inner - 1] = {loops[inner].counter, outer.extent * loops[inner].extent};
    loops.erase(loops.begin() + static_cast<int>(inner));
  }
}

}  // namespace

bool LoopNode::varies_with(Expr counter) const {
  return std::find(counters.begin(), counters.end(), counter) != counters.end();
}

std::vector<Value> LoopNest::inputs() const {
  std::vector<Value> buffers;
  for (const LoopNode& node : nodes) {
    if (node.kind == LoopNode::Kind::Load &&
        std::find(buffers.begin(), buffers.end(), node.buffer) == buffers.end()) {
      buffers.push_back(node.buffer);
    }
  }
  return buffers;
}

bool LoopNest::depends_on_data(Expr offset, Expr counter) const {
  return std::any_of(nodes.begin(), nodes.end(), [&](const LoopNode& node) {
    return node.symbol && node.varies_with(counter) && offset.mentions(*node.symbol);
  });
}

std::optional<Expr> LoopNest::stride(Expr offset, Expr counter) const {
  if (depends_on_data(offset, counter)) {
    return std::nullopt;
  }
  const auto linear = linear_in(offset, counter);
  if (!linear || linear->slope.mentions(counter) || linear->rest.mentions(counter)) {
    return std::nullopt;
  }
  return linear->slope;
}

std::vector<size_t> LoopNest::sources_of(const LoopNode& node) const {
  std::vector<size_t> sources = node.operands;
  for (size_t index = 0; !node.expr.is_static() && index < nodes.size(); ++index) {
    if (nodes[index].symbol && node.expr.mentions(*nodes[index].symbol)) {
      sources.push_back(index);
    }
  }
  return sources;
}

void LoopNest::find_counters(LoopNode& node) const {
  std::set<Expr, ExprOrder> counters;
  std::copy_if(node.expr.symbols().begin(), node.expr.symbols().end(),
               std::inserter(counters, counters.end()), IndexSpace::is_local);
  for (const size_t source : sources_of(node)) {
    counters.insert(nodes[source].counters.begin(), nodes[source].counters.end());
    if (nodes[source].symbol) {
      counters.erase(*nodes[source].symbol);
    }
  }
  for (const Loop& loop : node.loops) {
    counters.erase(loop.counter);
  }
  node.counters.assign(counters.begin(), counters.end());
}

std::optional<size_t> LoopNest::reduction_around(size_t node) const {
  // An inner reduction comes before the one around it, so the first match is the innermost.
  for (size_t index = node + 1; index < nodes.size(); ++index) {
    for (const Loop& loop : nodes[index].loops) {
      if (nodes[node].varies_with(loop.counter)) {
        return index;
      }
    }
  }
  return std::nullopt;
}

std::vector<Loop> LoopNest::loops_around(size_t node, std::optional<Expr> rows) const {
  if (const std::optional<size_t> reduction = reduction_around(node)) {
    std::vector<Loop> own = nodes[*reduction].loops;
    while (!nodes[node].varies_with(own.back().counter)) {
      own.pop_back();
    }
    return joined(loops_around(*reduction, rows), own);
  }
  std::vector<Loop> around = loops;
  std::erase_if(around, [&](const Loop& loop) {
    const bool is_inner = last_loop_is_inner && loop.counter == loops.back().counter;
    return (is_inner || loop.counter == rows) && !nodes[node].varies_with(loop.counter);
  });
  return around;
}

Shape extents_of(const std::vector<Loop>& loops) {
  Shape extents;
  for (const Loop& loop : loops) {
    extents.push_back(loop.extent);
  }
  return extents;
}

bool walks_as_one(Expr offset, const Loop& outer, const Loop& inner) {
  return offset == substitute(substitute(offset, outer.counter, 0), inner.counter,
                              outer.counter * inner.extent + inner.counter);
}

double modest_estimate(const Trace& trace, Expr expr) {
  try {
    return trace.estimate(substitute(expr, [&](Expr symbol) {
      const auto example = trace.example(symbol);
      return example ? Expr(*example) : symbol;
    }));
  } catch (const ArithmeticError&) {
    return trace.estimate(expr);
  }
}

void merge_loops(LoopNest& nest) {
  merge(nest, nest.loops);
  for (LoopNode& node : nest.nodes) {
    merge(nest, node.loops);
  }
}

void choose_inner_loop(const Trace& trace, LoopNest& nest) {
  constexpr double kShortest = 8;
  nest.last_loop_is_inner = !nest.loops.empty();
  for (const LoopNode& reduction : nest.nodes) {
    if (nest.loops.empty() || reduction.loops.empty() ||
        trace.estimate(reduction.loops.back().extent) < kShortest) {
      continue;
    }
    // A reduction along memory, whose results lie along the last loop, wants its own loop inside.
    const Expr last = nest.loops.back().counter;
    for (const LoopNode& load : nest.nodes) {
      if (load.kind == LoopNode::Kind::Load && load.varies_with(last) &&
          nest.stride(load.expr, reduction.loops.back().counter) == Expr(1) &&
          nest.stride(load.expr, last) != Expr(1)) {
        nest.last_loop_is_inner = false;
      }
    }
  }
}

int cost_of(const LoopNode& node) {
  if (node.kind != LoopNode::Kind::Map) {
    return 1;
  }
  const Function function = node.function;
  if (function == Function::Divide || function == Function::Sqrt) {
    return 4;
  }
  const bool is_call = rt::info(function).domain == rt::Domain::Float ||
                       function == Function::Power || function == Function::Remainder;
  return is_call ? 16 : 1;
}

}  // namespace symtrace
