// A C++ compiler takes more than linear time over one function, so thousands of steps are written
// as parts: lambdas that are not inlined. Each declares afresh the buffers that it uses.
#include <algorithm>

#include "compiler/emit/run_writer.h"

namespace symtrace {

bool RunWriter::is_long() const {
  constexpr size_t kMostSteps = 1000;
  return schedule_.steps.size() > kMostSteps && host_.gpu() == nullptr && !host_.is_sanitized();
}

bool RunWriter::fits_in_part(const Operation& operation) const {
  if (operation.results.size() != 1 || !operation.regions.empty() ||
      schedule_.calls.contains(&operation) || !operation.result_symbols().empty() ||
      !plan_.released_after(operation).empty()) {
    return false;
  }
  if (const auto* step = schedule_.step_at(operation);
      step != nullptr && plan_.has_late_scratch(step->second)) {
    return false;
  }
  const Placement* placement = plan_.placement(operation.results[0]);
  if (placement != nullptr && placement->kind == Placement::Kind::Output) {
    return is_known_early(trace_.outputs[placement->index]);
  }
  return placement == nullptr ||
         (placement->kind != Placement::Kind::Heap && placement->kind != Placement::Kind::Lent);
}

void RunWriter::declare_pending(const std::vector<Value>& values, std::set<Value>& pending,
                                std::vector<Value>* declared) {
  std::set<Value> found;  // in order, so that each follows what it is declared from
  for (std::vector<Value> queue = values; !queue.empty();) {
    const Value value = queue.back();
    queue.pop_back();
    if (pending.erase(value) == 0) {
      continue;
    }
    found.insert(value);
    const Placement* placement = plan_.placement(value);
    if (const auto alias = schedule_.aliases.find(value); alias != schedule_.aliases.end()) {
      queue.push_back(alias->second);
    } else if (placement != nullptr && placement->kind == Placement::Kind::Target) {
      queue.push_back(trace_.writebacks[placement->index].target);
    }
  }
  for (const Value value : found) {
    declare_buffer(value);
  }
  if (declared != nullptr) {
    declared->insert(declared->end(), found.begin(), found.end());
  }
}

void RunWriter::write_in_parts() {
  constexpr int kStepsInPart = 32;
  const auto& operations = trace_.computation.operations;
  std::set<Value> pending;  // made in a part, and not declared outside it
  for (auto next = operations.begin(); next != operations.end();) {
    if (!fits_in_part(**next)) {
      declare_pending(joined(plan_.reads_of(**next), (*next)->reads()), pending);
      write_with_buffers(**next++);
      continue;
    }
    std::vector<const Operation*> steps;
    for (; next != operations.end() && steps.size() < kStepsInPart && fits_in_part(**next);
         ++next) {
      const Value result = (*next)->results[0];
      check_fits(trace_.type(result).bytes());
      check_loops_fit(**next);
      pending.insert(result);
      if (const auto step = schedule_.steps.find(result);
          step != schedule_.steps.end() && step->second.has_code()) {
        steps.push_back(next->get());
      }
    }
    if (steps.empty()) {
      continue;
    }
    std::vector<Value> declared;
    out_.open("[&]() SYMTRACE_PART");
    for (const Operation* step : steps) {
      declare_pending(joined(plan_.reads_of(*step), step->results), pending, &declared);
      write_operation(*step);
    }
    out_.close("}();");
    pending.insert(declared.begin(), declared.end());
  }
  std::vector<Value> last = trace_.returned();
  for (const Writeback& writeback : trace_.writebacks) {
    last.push_back(writeback.target);
  }
  for (const Value value : std::vector(last)) {
    last.push_back(plan_.storage_of(value));
  }
  declare_pending(last, pending);
}

}  // namespace symtrace
