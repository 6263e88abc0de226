// The generated computation: each step in order, with the checks, branches and loops between them.
#include <algorithm>

#include "compiler/backends/cuda/loop_kernels.h"
#include "compiler/emit/run_writer.h"
#include "compiler/plan/layer_kind.h"
#include "compiler/support/layer_times.h"
#include "compiler/support/text.h"

namespace symtrace {

namespace {

bool has_varying_size(const Trace& trace, const Operation& operation, Value result) {
  const Shape symbols = operation.result_symbols();
  const Shape& shape = trace.type(result).shape;
  return std::find_first_of(shape.begin(), shape.end(), symbols.begin(), symbols.end()) !=
         shape.end();
}

}  // namespace

void RunWriter::write_computation() {
  out_.blank();
  out_.line("// Computation.");
  is_long() ? write_in_parts() : write_operations(trace_.computation);
  settle_expectations();
  out_.line("if (call.is_profiled()) call.step(nullptr, 0, 0);");
}

void RunWriter::write_operations(const Region& region) {
  for (const auto& operation : region.operations) {
    write_with_buffers(*operation);
  }
}

void RunWriter::write_with_buffers(const Operation& operation) {
  if (schedule_.calls.contains(&operation)) {
    write_call(operation);
  } else {
    for (const Value result : operation.results) {
      if (!has_varying_size(trace_, operation, result)) {
        check_fits(trace_.type(result).bytes());
        declare_buffer(result);
      }
    }
    check_loops_fit(operation);
    write_operation(operation);
  }
  for (const Value dead : plan_.released_after(operation)) {
    release(dead);
  }
}

void RunWriter::release(Value value) {
  if (plan_.placement(value)->kind == Placement::Kind::Lent) {
    out_.line("{}.release();", host_.holder(value));
  } else {
    out_.line("call.release({});", host_.buffer(value));
  }
}

void RunWriter::announce(const Step& step, Expr bytes) {
  for (const Value read : step.bytes_read ? std::vector<Value>() : step.reads) {
    bytes = bytes + trace_.type(read).bytes();
  }
  out_.line("if (call.is_profiled()) call.step({}, {}, {});",
            quote(profiled_name(step.description, kind_of(step))), host_.scalar(step.operations),
            host_.scalar(bytes + step.bytes_read.value_or(0)));
}

void RunWriter::show_result(const Operation& operation, Value result) {
  const TensorType& type = trace_.type(result);
  // The nodes of a region have names of their own, and a target holds more than the step made.
  if (host_.gpu() != nullptr || open_regions_ > 0 || !operation.origin || !is_float(type.dtype) ||
      plan_.placement(result)->kind == Placement::Kind::Target) {
    return;
  }
  out_.line("if (call.is_profiled()) show_result(*host, {}, {}, {}, {}, {});",
            quote(operation.origin->name), quote(name_of(type.dtype)), host_.buffer(result),
            host_.scalar(type.bytes()), host_.scalar(type.rank() > 0 ? type.shape.back() : 1));
}

void RunWriter::write_call(const Operation& operation) {
  const Step& step = schedule_.calls.at(&operation);
  out_.line("call.may_stop();");
  announce(step, 0);
  write_step(step);
  out_.blank();
  for (const Value result : operation.results) {
    out_.line("const Holding holding_{0}(*host, {0});", host_.holder(result));
  }
}

void RunWriter::declare_scratch(Expr bytes) {
  out_.line("const int64_t scratch_bytes = ArenaLayout::aligned(sizes, {});",
            host_.checked_scalar(bytes));
}

void RunWriter::write_step(const Step& step) {
  const bool is_late = plan_.has_late_scratch(step);
  if (is_late) {
    out_.open("");
    declare_scratch(step.scratch_bytes);
    out_.line("const int64_t all_scratch = sizes.mul(host->workers, scratch_bytes);");
    out_.line("if (sizes.failed()) return call.refuse_sizes();");
    out_.line("char* scratch = nullptr;");
    attempt("allocate(all_scratch, &scratch)");
    out_.line("const Workers workers(*host, scratch, scratch_bytes);");
  }
  if (step.row() == nullptr) {
    step.write(host_);
  } else {
    if (!step.row()->header.empty()) {
      host_.include(step.row()->header);
    }
    step.row()->write(host_, step);
  }
  if (is_late) {
    out_.line("call.release(scratch);");
    out_.close();
  }
}

void RunWriter::declare_buffer(Value value) {
  const std::string name = host_.buffer(value);
  const std::string type = host_.element_type(value);
  const Placement* placement = plan_.placement(value);
  if (const auto offset = weights_.find(value); offset != weights_.end()) {
    if (trace_.producer(value)->is<prim::State>()) {
      out_.line("auto* const {} = at<{}>(host->state, {});", name, type, offset->second);
    } else {
      out_.line("const auto* const {} = at<{}>(host->weights, {});", name, type, offset->second);
    }
  } else if (const auto alias = schedule_.aliases.find(value); alias != schedule_.aliases.end()) {
    out_.line("const auto* const {} = {};", name, host_.buffer(alias->second));
  } else if (placement == nullptr) {
    return;
  } else if (placement->kind == Placement::Kind::Heap) {
    out_.line("{}* {} = nullptr;", type, name);
    attempt(fmt::format("allocate({}, &{})", host_.scalar(trace_.type(value).bytes()), name));
  } else if (placement->kind == Placement::Kind::Target) {
    out_.line("auto* const {} = const_cast<{}*>({});", name, type,
              host_.buffer(trace_.writebacks[placement->index].target));
  } else if (placement->kind == Placement::Kind::Output) {
    if (!is_known_early(trace_.outputs[placement->index])) {
      make_output(placement->index, false);
    }
    out_.line("auto* const {} = at<{}>(call.output_data({}), 0);", name, type, placement->index);
  } else {
    out_.line("auto* const {} = at<{}>(arena, slot{});", name, type, placement->index);
    if (host_.is_sanitized()) {
      out_.line("fence.hold(slot{}, {}, {});", placement->index,
                host_.scalar(trace_.type(value).bytes()),
                host_.scalar(plan_.slots()[placement->index]));
    }
  }
}

void RunWriter::write_operation(const Operation& operation) {
  if (!operation.regions.empty() || operation.is<prim::Check>()) {
    settle_expectations();
  }
  if (operation.is<prim::Scalar>()) {
    compute_scalar(operation);
  } else if (const auto* checked = operation.as<prim::Check>()) {
    check(checked->condition, checked->source);
  } else if (const auto* item = operation.as<prim::Item>()) {
    host_.scope().facts.declare(item->symbol);
    host_.define_scalar(item->symbol, item->symbol.name(), element_of(operation.operands[0]));
  } else if (const auto* seed = operation.as<prim::Seed>()) {
    host_.scope().facts.declare(seed->symbol);
    host_.define_scalar(seed->symbol, seed->symbol.name(), "call.next_seed()");
  } else if (operation.is<prim::Expect>()) {
    write_expect(operation);
  } else if (operation.is<prim::Branch>()) {
    write_branch(operation);
  } else if (operation.is<prim::For, prim::While>()) {
    write_loop(operation);
  } else if (const auto* step = schedule_.step_at(operation);
             step != nullptr && step->second.has_code()) {
    if (plan_.placement(step->first)->kind == Placement::Kind::Target) {
      settle_expectations();
      out_.line("call.start_writing();");
    }
    if (const KernelRow* row = step->second.row();
        host_.gpu() == nullptr && (row == nullptr || !row->uses_workers)) {
      out_.line("call.may_stop();");
    }
    check_before(step->second);
    announce(step->second, trace_.type(step->first).bytes());
    write_step(step->second);
    show_result(operation, step->first);
    out_.blank();
  }
}

std::string RunWriter::element_of(Value value) {
  if (host_.gpu() == nullptr) {
    return "*" + host_.buffer(value);
  }
  const std::string name = fmt::format("fetched{}", fetches_++);
  launch_checks(host_);
  out_.line("{} {}{{}};", host_.element_type(value), name);
  attempt(fmt::format("fetch(&{0}, {1}, sizeof {0})", name, host_.buffer(value)));
  settle_expectations();
  return name;
}

void RunWriter::write_region(const Operation& parent, size_t index,
                             const std::function<void()>& finish) {
  const Region& region = parent.regions[index];
  const HostCode::Scope outer = host_.scope();
  const std::unordered_set<Expr> outer_fits = known_to_fit_;
  if (!parent.is<prim::Branch>()) {
    use_varying_sizes(parent);
  }
  host_.scope().facts.assume(parent.assumption(index));
  // A loop carries its values in the buffers of its results.
  for (size_t position = 0; position < region.arguments.size(); ++position) {
    out_.line("const auto* const {} = {};", host_.buffer(region.arguments[position]),
              host_.buffer(parent.results[position]));
  }
  ++open_regions_;
  write_operations(region);
  --open_regions_;
  settle_expectations();
  finish();
  for (const Value result : plan_.released_after(region)) {
    release(result);
  }
  host_.scope() = outer;
  known_to_fit_ = outer_fits;
}

void RunWriter::declare_varying_sizes(const Operation& operation) {
  for (const Expr symbol : operation.result_symbols()) {
    out_.line("int64_t latest_{} = 0;", symbol.name());
  }
  for (const Value result : operation.results) {
    if (has_varying_size(trace_, operation, result)) {
      out_.line("{}* {} = nullptr;", host_.element_type(result), host_.buffer(result));
    }
  }
}

void RunWriter::use_varying_sizes(const Operation& operation) {
  for (const Expr symbol : operation.result_symbols()) {
    host_.scope().facts.declare(symbol);
    host_.define_scalar(symbol, symbol.name(), "latest_" + symbol.name());
  }
}

void RunWriter::hand_over(const Operation& operation, size_t index, Value value,
                          const std::string& source) {
  const Value result = operation.results[index];
  if (!has_varying_size(trace_, operation, result)) {
    copy(host_.buffer(result), source, result);
    return;
  }
  out_.open("");
  out_.line("{}* resized = nullptr;", host_.element_type(result));
  attempt(fmt::format("allocate({}, &resized)", host_.scalar(trace_.type(value).bytes())));
  copy("resized", source, value);
  out_.line("call.release({});", host_.buffer(result));
  out_.line("{} = resized;", host_.buffer(result));
  for (const VaryingSize& size : operation.varying_sizes(trace_.types(operation.results))) {
    if (size.result == index) {
      out_.line("latest_{} = {};", size.symbol.name(),
                host_.scalar(trace_.type(value).shape[size.axis]));
    }
  }
  out_.close();
}

void RunWriter::write_branch(const Operation& operation) {
  declare_varying_sizes(operation);
  for (size_t side = 0; side < 2; ++side) {
    out_.open("{}", side == 1
                        ? "else"
                        : fmt::format(
                              "if ({})",
                              host_.scalar(std::get<prim::Branch>(operation.primitive).condition)));
    write_region(operation, side, [&] {
      for (size_t index = 0; index < operation.results.size(); ++index) {
        const Value value = operation.regions[side].results[index];
        hand_over(operation, index, value, host_.buffer(value));
      }
    });
    out_.close();
  }
  use_varying_sizes(operation);
}

void RunWriter::write_loop(const Operation& operation) {
  const size_t carried = operation.operands.size();
  declare_varying_sizes(operation);
  for (size_t index = 0; index < carried; ++index) {
    hand_over(operation, index, operation.operands[index], host_.buffer(operation.operands[index]));
  }
  const auto* counted = operation.as<prim::For>();
  if (counted != nullptr) {
    out_.open("for (int64_t trip = 0; trip < {}; ++trip)", host_.scalar(counted->trips));
    host_.define_scalar(counted->counter, counted->counter.name(), "trip");
  } else {
    out_.open("for (bool more = true; more;)");
    out_.open("");
    write_region(operation, 0, [&] {
      out_.line("more = widen({});", element_of(operation.regions[0].results[0]));
    });
    out_.close();
    out_.line("if (!more) break;");
  }
  out_.line("call.may_stop();");
  const Region& body = operation.regions.back();
  write_region(operation, operation.regions.size() - 1, [&] {
    for (size_t index = carried; index < body.results.size(); ++index) {
      const Value row = body.results[index];
      copy(fmt::format("{} + trip * ({})", host_.buffer(operation.results[index]),
                       host_.scalar(trace_.type(row).count())),
           host_.buffer(row), row);
    }
    const std::vector<Value> next = sublist(body.results, 0, static_cast<int>(carried));
    const std::vector<std::string> sources = set_aside(next, body.arguments);
    for (size_t index = 0; index < carried; ++index) {
      hand_over(operation, index, next[index], sources[index]);
      if (sources[index] != host_.buffer(next[index])) {
        out_.line("call.release({});", sources[index]);
      }
    }
  });
  out_.close();
  use_varying_sizes(operation);
}

}  // namespace symtrace
