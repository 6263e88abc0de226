#include "compiler/plan/memory_plan.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace symtrace {

MemoryPlan::MemoryPlan(const Trace& trace, const Schedule& schedule)
    : trace_(trace), schedule_(schedule), facts_(prologue_facts(trace)) {
  for (const Port& input : trace.inputs) {
    for (const Expr expr : trace.expressions_of(input)) {
      input_symbols_.insert(expr.symbols().begin(), expr.symbols().end());
    }
  }
  place_pages();
  place_writebacks();
  plan(trace.computation, trace.returned(), true, bound_packed_rows());
}

bool MemoryPlan::is_known_early(Expr expr) const {
  return std::all_of(expr.symbols().begin(), expr.symbols().end(),
                     [&](Expr symbol) { return input_symbols_.contains(symbol); });
}

/// Packed rows take the slots that the whole batch would. Other sizes that depend on data may be
/// far below their bounds, and so wait until they are known.
MemoryPlan::Bounds MemoryPlan::bound_packed_rows() const {
  const auto& operations = trace_.computation.operations;
  Bounds batches;
  Bounds checked_bounds;
  for (const auto& operation : operations) {
    if (operation->is<prim::RaggedAttention>()) {
      const Shape& mask = trace_.type(operation->operands[3]).shape;
      batches[trace_.type(operation->results[0]).shape[1]] = mask[0] * mask[2];
    }
  }
  for (auto at = operations.begin(); at != operations.end(); ++at) {
    const auto* item = (*at)->as<prim::Item>();
    const auto found = item != nullptr ? batches.find(item->symbol) : batches.end();
    if (found == batches.end() || !is_known_early(found->second)) {
      continue;
    }
    Facts checked = facts_;
    for (auto next = at + 1; next != operations.end() && (*next)->results.empty(); ++next) {
      if (const auto* check = (*next)->as<prim::Check>()) {
        checked.assume(check->condition);
      }
    }
    if (checked.proves(less_equal(found->first, found->second))) {
      checked_bounds.insert(*found);
    }
  }
  return checked_bounds;
}

std::optional<Expr> MemoryPlan::early_bytes(Value value, const Bounds& bounds) const {
  TensorType type = trace_.type(value);
  for (Expr& size : type.shape) {
    for (const auto& [rows, most] : bounds) {
      const std::optional<Linear> linear = linear_in(size, rows);
      if (linear && linear->slope.constant().value_or(0) > 0) {
        size = linear->slope * most + linear->rest;
      }
    }
    if (!is_known_early(size)) {
      return std::nullopt;
    }
  }
  return facts_.simplify(type.bytes());
}

const Placement* MemoryPlan::placement(Value value) const {
  const auto found = placements_.find(value);
  return found == placements_.end() ? nullptr : &found->second;
}

std::vector<Value> MemoryPlan::released_after(const Operation& operation) const {
  return releases_.contains(&operation) ? releases_.at(&operation) : std::vector<Value>();
}

std::vector<Value> MemoryPlan::released_after(const Region& region) const {
  return releases_.contains(&region) ? releases_.at(&region) : std::vector<Value>();
}

bool MemoryPlan::uses_heap() const {
  return !late_scratch_.empty() ||
         std::any_of(placements_.begin(), placements_.end(), [](const auto& entry) {
           return entry.second.kind == Placement::Kind::Heap ||
                  entry.second.kind == Placement::Kind::Lent;
         });
}

std::vector<Value> MemoryPlan::reads_of(const Operation& operation) const {
  if (operation.is_hosted() || schedule_.calls.contains(&operation)) {
    return operation.reads();
  }
  const auto* step = schedule_.step_at(operation);
  return step == nullptr ? std::vector<Value>() : step->second.reads;
}

/// A paged cache that the caller gives is changed where it lies, whatever can fail later. It may
/// be most of the machine's memory, and a failed call spoils only the slots that it was to fill.
void MemoryPlan::place_pages() {
  std::map<Value, const Operation*> last_reader;
  for (const auto& operation : trace_.computation.operations) {
    for (const Value read : reads_of(*operation)) {
      last_reader[storage_of(read)] = operation.get();
    }
  }
  for (const Writeback& writeback : trace_.writebacks) {
    last_reader[storage_of(writeback.value)] = nullptr;
  }
  for (const Port& output : trace_.outputs) {
    if (output.kind == Port::Kind::Tensor) {
      last_reader[storage_of(output.tensor)] = nullptr;
    }
  }
  for (size_t index = 0; index < trace_.writebacks.size(); ++index) {
    const Writeback& writeback = trace_.writebacks[index];
    std::vector<Value> stores;
    Value value = storage_of(writeback.value);
    for (const Operation* store = trace_.producer(value);
         store != nullptr && store->is<prim::StoreInPages, prim::StoreRows>();
         store = trace_.producer(value)) {
      const std::optional<Value> base = schedule_.steps.at(value).overwrites;
      if (!base || last_reader[storage_of(*base)] != store) {
        break;
      }
      stores.push_back(std::exchange(value, storage_of(*base)));
    }
    if (value == writeback.target && trace_.producer(value) == nullptr) {
      for (const Value stored : stores) {
        placements_[stored] = {Placement::Kind::Target, index};
      }
    }
  }
}

/// A cache is changed where it lies if nothing later needs its old contents, and nothing later can
/// fail: a refused call must leave it as it was.
void MemoryPlan::place_writebacks() {
  const auto is_early = [&](const Shape& sizes) {
    return std::all_of(sizes.begin(), sizes.end(), [&](Expr size) { return is_known_early(size); });
  };
  std::set<Value> read_later;
  for (const Port& output : trace_.outputs) {
    if (!is_early(trace_.expressions_of(output))) {
      return;
    }
    if (output.kind == Port::Kind::Tensor) {
      read_later.insert(storage_of(output.tensor));
    }
  }
  std::map<Value, size_t> written_back;
  for (size_t index = 0; index < trace_.writebacks.size(); ++index) {
    written_back[storage_of(trace_.writebacks[index].value)] = index;
    read_later.insert(storage_of(trace_.writebacks[index].value));
  }
  if (std::any_of(trace_.writebacks.begin(), trace_.writebacks.end(),
                  [&](const Writeback& each) { return written_back.contains(each.target); })) {
    return;  // the epilogue sets such values aside, in memory that it may fail to get
  }
  const auto& operations = trace_.computation.operations;
  for (auto at = operations.rbegin(); at != operations.rend(); ++at) {
    const Operation& operation = **at;
    if (operation.has_effects() || !operation.regions.empty() || operation.is<prim::External>() ||
        !is_early(trace_.expressions_of(operation))) {
      return;
    }
    const auto* step = schedule_.step_at(operation);
    const auto is_checked_late = [&](const Kernel& kernel) {
      return std::any_of(kernel.nests.begin(), kernel.nests.end(),
                         [&](const LoopNest& nest) { return !is_early(nest.must_fit); });
    };
    if (step != nullptr &&
        (!is_known_early(step->second.scratch_bytes) ||
         std::any_of(step->second.kernels.begin(), step->second.kernels.end(), is_checked_late))) {
      return;
    }
    if (step != nullptr && step->second.overwrites && written_back.contains(step->first)) {
      const size_t index = written_back.at(step->first);
      const Value target = trace_.writebacks[index].target;
      const std::vector<Value>& reads = step->second.reads;
      if (storage_of(*step->second.overwrites) == target && !read_later.contains(target) &&
          std::count_if(reads.begin(), reads.end(),
                        [&](Value read) { return storage_of(read) == target; }) == 1) {
        placements_[step->first] = {Placement::Kind::Target, index};
      }
    }
    for (const Value read : reads_of(operation)) {
      read_later.insert(storage_of(read));
    }
  }
}

void MemoryPlan::plan(const Region& region, const std::vector<Value>& results, bool is_outermost,
                      const Bounds& bounds) {
  // The operation after which each value stored in this region is dead; null if it is a result.
  std::map<Value, const Operation*> last_use;
  const auto use = [&](const std::vector<Value>& values, const Operation* user) {
    for (const Value value : values) {
      if (const auto found = last_use.find(storage_of(value)); found != last_use.end()) {
        found->second = user;
      }
    }
  };
  for (const auto& operation : region.operations) {
    use(reads_of(*operation), operation.get());
    for (const Value result : operation->results) {
      if (schedule_.steps.contains(result) || schedule_.calls.contains(operation.get()) ||
          !operation->regions.empty()) {
        last_use[result] = operation.get();
      }
    }
  }
  use(results, nullptr);
  std::multimap<const Operation*, Value> deaths;
  for (const auto& [value, user] : last_use) {
    deaths.emplace(user, value);
    if (user == nullptr) {
      releases_[&region].push_back(value);
    }
  }

  for (const auto& operation : region.operations) {
    for (const Value result : operation->results) {
      if (schedule_.calls.contains(operation.get())) {
        placements_[result] = {Placement::Kind::Lent};
      } else if (last_use.contains(result) && !placements_.contains(result)) {
        const std::optional<Expr> bytes = is_outermost ? early_bytes(result, bounds) : std::nullopt;
        place(result, bytes);
        if (!bytes && is_outermost && operation->regions.empty() &&
            operation->result_symbols().empty()) {
          place_late_output(result);
        }
      }
    }
    if (const auto* step = schedule_.step_at(*operation)) {
      place_scratch(step->second, is_outermost);
    }
    for (const Region& inner : operation->regions) {
      plan(inner, inner.results, false);
    }
    for (auto [at, end] = deaths.equal_range(operation.get()); at != end; ++at) {
      const Placement& placed = placements_.at(at->second);
      if (placed.kind == Placement::Kind::Arena) {
        free_slots_.insert(placed.index);
      } else if (placed.kind != Placement::Kind::Target) {
        releases_[operation.get()].push_back(at->second);
      }
    }
  }
}

void MemoryPlan::place(Value value, std::optional<Expr> bytes) {
  const auto known_early = [&](Value each) {
    const Shape& shape = trace_.type(each).shape;
    return std::all_of(shape.begin(), shape.end(), [&](Expr size) { return is_known_early(size); });
  };
  if (!bytes) {
    placements_[value] = {Placement::Kind::Heap};
    return;
  }
  for (size_t index = 0; index < trace_.outputs.size(); ++index) {
    const Port& output = trace_.outputs[index];
    // The counts must be equal before any check in mid-graph has said so.
    if (output.kind == Port::Kind::Tensor && storage_of(output.tensor) == value &&
        known_early(value) && known_early(output.tensor) &&
        facts_.proves_equal(trace_.type(output.tensor).count(), trace_.type(value).count())) {
      placements_[value] = {Placement::Kind::Output, index};
      return;
    }
  }
  placements_[value] = {Placement::Kind::Arena, take_slot(*bytes)};
}

/// An output whose size depends on data is made when the step that computes it is reached.
void MemoryPlan::place_late_output(Value value) {
  for (size_t index = 0; index < trace_.outputs.size(); ++index) {
    const Port& output = trace_.outputs[index];
    if (output.kind == Port::Kind::Tensor && output.tensor == value) {
      placements_[value] = {Placement::Kind::Output, index};
      return;
    }
  }
}

void MemoryPlan::place_scratch(const Step& step, bool is_outermost) {
  const Expr bytes = step.scratch_bytes;
  if (bytes.is_static() || (is_outermost && is_known_early(bytes))) {
    scratch_bytes_ = facts_.simplify(max(scratch_bytes_, bytes));
  } else {
    late_scratch_.insert(&step);
  }
}

size_t MemoryPlan::take_slot(Expr bytes) {
  // Any slot will do, since it grows to fit. The one nearest in size wastes least.
  const auto waste = [&](size_t slot) {
    return std::abs(trace_.estimate(slots_[slot]) - trace_.estimate(bytes));
  };
  const auto best = std::min_element(free_slots_.begin(), free_slots_.end(),
                                     [&](size_t a, size_t b) { return waste(a) < waste(b); });
  if (best == free_slots_.end()) {
    slots_.push_back(bytes);
    return slots_.size() - 1;
  }
  const size_t slot = free_slots_.extract(best).value();
  slots_[slot] = facts_.simplify(max(slots_[slot], bytes));
  return slot;
}

}  // namespace symtrace
