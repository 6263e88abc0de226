#include "compiler/calibration/interpreter.h"

#include <algorithm>
#include <cstring>

#include "compiler/backends/reference/reference_executor.h"
#include "compiler/ops/composites.h"
#include "compiler/support/text.h"

namespace symtrace::calibration {
namespace {

void check_range(const Operation& operation, const Symbols& symbols, const Buffer& integers) {
  const auto& expect = *operation.as<prim::Expect>();
  const int64_t low = symbols.integer(expect.low);
  const int64_t high = symbols.integer(expect.high);
  for (const int64_t element : std::span(integers.elements<int64_t>(), integers.count())) {
    if (element < low || element > high) {
      throw BadInput("{}: got {}, expected {} to {} ({})", one_line(expect.subject), element, low,
                     high, one_line(operation.origin->describe()));
    }
  }
}

}  // namespace

struct Interpreter::Decomposition {
  Decomposition(Trace primitives, Numerics& numerics)
      : trace(std::move(primitives)), interpreter(trace, numerics) {}

  Trace trace;
  Interpreter interpreter;
};

Interpreter::Interpreter(const Trace& trace, Numerics& numerics)
    : trace_(trace),
      numerics_(numerics),
      constants_(constant_values(trace)),
      limit_(trace.computation.operations.size()) {
  std::vector<Value> outputs;
  for (const Port& output : trace.outputs) {
    if (output.kind == Port::Kind::Tensor) {
      outputs.push_back(output.tensor);
    }
  }
  study(trace.computation, outputs, std::nullopt);
}

void Interpreter::study(const Region& region, const std::vector<Value>& kept,
                        std::optional<size_t> position) {
  std::map<Value, const Operation*> last_readers;
  const auto own = [&](Value value, const Operation* operation, size_t from) {
    positions_[value] = from;
    if (!constants_.contains(value) && std::ranges::count(kept, value) == 0) {
      last_readers[value] = operation;
    }
  };
  for (const Port& input : position ? std::vector<Port>() : trace_.inputs) {
    if (input.kind == Port::Kind::Tensor) {
      own(input.tensor, nullptr, 0);
    }
  }
  for (const Value argument : region.arguments) {
    own(argument, nullptr, position.value_or(0));
  }
  size_t count = 0;
  for (const auto& operation : region.operations) {
    const size_t after = position.value_or(++count);
    for (const Value value : operation->reads()) {
      if (const auto found = last_readers.find(value); found != last_readers.end()) {
        found->second = operation.get();
      }
    }
    for (const Value result : operation->results) {
      own(result, operation.get(), after);
    }
    for (const Region& inner : operation->regions) {
      study(inner, inner.results, after);
    }
    if (after <= limit_ && !operation->is_hosted() && !operation->is_composite() &&
        !reference_call(trace_, *operation)) {
      limit_ = after - 1;
      obstacle_ = fmt::format("calibration cannot run {}", operation->origin->describe());
    }
  }
  for (const auto& [value, reader] : last_readers) {
    spent_[reader].push_back(value);
  }
}

size_t Interpreter::position_of(Value value) const {
  return positions_.at(value);
}

void Interpreter::advance(Run& run, size_t position, Sightings& sightings) {
  sightings_ = &sightings;
  try {
    for (; run.position < position; ++run.position) {
      step(run, *trace_.computation.operations[run.position]);
    }
  } catch (const BadInput& error) {
    throw BadInput("{}{}", run.name.empty() ? "" : run.name + ": ", error.what());
  } catch (const ArithmeticError& error) {
    throw BadInput("{}: a size cannot be worked out: {}", run.name, error.what());
  }
}

Buffers Interpreter::finish(Run run) {
  Sightings none;
  advance(run, trace_.computation.operations.size(), none);
  Buffers outputs;
  for (const Port& output : trace_.outputs) {
    if (output.kind == Port::Kind::Tensor) {
      outputs.push_back(read(run, output.tensor));
    }
  }
  return outputs;
}

Buffer Interpreter::read(const Run& run, Value value) {
  if (const auto found = run.values.find(value); found != run.values.end()) {
    return found->second;
  }
  const TensorType& type = trace_.type(value);
  return constants_.contains(value) ? constant(value)
                                    : Buffer::zeros(type.dtype, run.symbols.sizes(type.shape));
}

Buffer Interpreter::constant(Value value) {
  constexpr int64_t kMostBytes = int64_t{64} << 20;
  constexpr size_t kMostValues = 256;
  const auto found = std::ranges::find(recent_, value, &std::pair<Value, Buffer>::first);
  if (found != recent_.end()) {
    return found->second;
  }
  const Operation& operation = *trace_.producer(value);
  Buffers operands;
  for (const Value operand : operation.operands) {
    operands.push_back(constant(operand));
  }
  Run none;
  const auto index = std::ranges::find(operation.results, value) - operation.results.begin();
  Buffer result = results_of(none, operation, operands)[index];
  const auto is_viewed = [&](const Buffer& operand) { return operand.owner == result.owner; };
  if (!operands.empty() && std::ranges::none_of(operands, is_viewed)) {
    for (; recent_bytes_ > kMostBytes || recent_.size() > kMostValues; recent_.pop_front()) {
      recent_bytes_ -= recent_.front().second.bytes();
    }
    recent_bytes_ += recent_.emplace_back(value, result).second.bytes();
  }
  return result;
}

void Interpreter::define(Run& run, Value value, Buffer buffer) {
  if (const auto watched = sightings_->find(value); watched != sightings_->end()) {
    watched->second.push_back(buffer);
  }
  run.values[value] = std::move(buffer);
}

void Interpreter::step(Run& run, const Operation& operation) {
  if (operation.results.empty() || !constants_.contains(operation.results[0])) {
    Buffers operands;
    for (const Value operand : operation.operands) {
      operands.push_back(read(run, operand));
    }
    Buffers results = results_of(run, operation, std::move(operands));
    for (size_t index = 0; index < results.size(); ++index) {
      define(run, operation.results[index], std::move(results[index]));
    }
  }
  if (const auto spent = spent_.find(&operation); spent != spent_.end()) {
    for (const Value value : spent->second) {
      run.values.erase(value);
    }
  }
}

Buffers Interpreter::results_of(Run& run, const Operation& operation, Buffers operands) {
  if (const auto* item = operation.as<prim::Item>()) {
    run.symbols.set(item->symbol, only_element(operands[0]));
  } else if (const auto* seed = operation.as<prim::Seed>()) {
    run.symbols.set(seed->symbol, run.position);
  } else if (const auto* check = operation.as<prim::Check>()) {
    if (run.symbols(check->condition) == 0) {
      throw BadInput("expected {} ({})", to_string(check->condition), one_line(check->source));
    }
  } else if (operation.is<prim::Expect>()) {
    check_range(operation, run.symbols, numerics_.dense(operands[0], DType::I64));
  } else if (const auto* branch = operation.as<prim::Branch>()) {
    const bool holds = run.symbols(truth(branch->condition)) == 1;
    Buffers results = run_region(run, operation.regions[holds ? 0 : 1], {});
    note_sizes(run, operation, results);
    return results;
  } else if (operation.is<prim::For, prim::While>()) {
    return run_loop(run, operation, std::move(operands));
  } else if (!operation.is<prim::Scalar>()) {
    const auto result = run_operation(numerics_, trace_, operation, run.symbols, operands);
    return result ? Buffers{*result} : run_decomposed(run, operation, operands);
  }
  return {};
}

Buffers Interpreter::run_region(Run& run, const Region& region, const Buffers& arguments) {
  for (size_t index = 0; index < region.arguments.size(); ++index) {
    define(run, region.arguments[index], arguments[index]);
  }
  for (const auto& operation : region.operations) {
    step(run, *operation);
  }
  Buffers results;
  for (const Value result : region.results) {
    results.push_back(read(run, result));
  }
  return results;
}

void Interpreter::note_sizes(Run& run, const Operation& operation, const Buffers& results) const {
  for (const VaryingSize& size : operation.varying_sizes(trace_.types(operation.results))) {
    run.symbols.set(size.symbol, results[size.result].shape[size.axis]);
  }
}

Buffers Interpreter::run_loop(Run& run, const Operation& loop, Buffers carried) {
  const auto* counted = loop.as<prim::For>();
  const int64_t trips = counted != nullptr ? run.symbols.integer(counted->trips) : INT64_MAX;
  const auto count = static_cast<int>(carried.size());
  note_sizes(run, loop, carried);
  Buffers stacks;
  for (const TensorType& type : trace_.types(sublist(loop.results, count))) {
    stacks.push_back(Buffer::make(compute_type(type.dtype), run.symbols.sizes(type.shape)));
  }
  for (int64_t trip = 0; trip < trips; ++trip) {
    if (counted != nullptr) {
      run.symbols.set(counted->counter, trip);
    } else if (only_element(run_region(run, loop.regions[0], carried)[0]) == 0) {
      break;
    }
    const Buffers results = run_region(run, loop.regions.back(), carried);
    for (size_t index = 0; index < stacks.size(); ++index) {
      const Buffer part = numerics_.dense(results[count + index]);
      std::memcpy(stacks[index].elements<char>() + trip * part.bytes(), part.data, part.bytes());
    }
    carried = sublist(results, 0, count);
    note_sizes(run, loop, carried);
  }
  return joined(carried, stacks);
}

Buffers Interpreter::run_decomposed(const Run& run, const Operation& composite,
                                    const Buffers& operands) {
  Operation fixed{.primitive = composite.primitive, .origin = composite.origin};
  std::string key = fmt::format("{}", static_cast<const void*>(&composite));
  for (Expr* expr : expressions_in(fixed.primitive)) {
    key += " " + to_string(*expr = run.symbols(*expr));
  }
  std::vector<TensorType> types;
  for (const Buffer& operand : operands) {
    types.push_back({compute_type(operand.dtype), {operand.shape.begin(), operand.shape.end()}});
    key += " " + to_string(types.back());
  }
  std::shared_ptr<Decomposition>& known = decompositions_[key];
  if (known == nullptr) {
    Builder builder(trace_.metadata);
    builder.set_origin(composite.origin);
    Tensors inputs;
    for (const TensorType& type : types) {
      inputs.push_back(builder.add_input("", type));
    }
    for (const Tensor result : decompose(fixed, inputs)) {
      builder.add_output({.kind = Port::Kind::Tensor, .tensor = result.value});
    }
    known = std::make_shared<Decomposition>(builder.finish(""), numerics_);
  }
  Run inner;
  for (size_t index = 0; index < operands.size(); ++index) {
    inner.values[known->trace.inputs[index].tensor] = operands[index];
  }
  return known->interpreter.finish(std::move(inner));
}

}  // namespace symtrace::calibration
