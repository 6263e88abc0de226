// The generated epilogue: fills the outputs, and then changes the state and the mutated inputs.
#include <algorithm>

#include "compiler/emit/run_writer.h"
#include "compiler/support/text.h"

namespace symtrace {

bool RunWriter::is_known_early(const Port& output) const {
  const Shape sizes = trace_.expressions_of(output);
  return std::all_of(sizes.begin(), sizes.end(),
                     [&](Expr size) { return plan_.is_known_early(size); });
}

void RunWriter::make_output(size_t index, bool for_query) {
  const Port& output = trace_.outputs[index];
  if (output.kind == Port::Kind::Tensor) {
    attempt(fmt::format("make_output({}, {}, {{{}}})", index, host_.outer_type(output),
                        join(trace_.expressions_of(output), ", ", [&](Expr size) {
                          return for_query && !plan_.is_known_early(size) ? "-1"
                                                                          : host_.scalar(size);
                        })));
  } else if (output.kind == Port::Kind::String) {
    out_.line("call.set_output({}, {});", index, quote(output.text));
  } else if (output.kind == Port::Kind::Float) {
    out_.line("call.set_output({}, {});", index, host_.scalar(output.scalar));
  } else {
    out_.line("call.set_output({}, {}, {});", index, HostCode::kind(output.kind),
              host_.scalar(output.scalar));
  }
}

void RunWriter::copy(const std::string& to, const std::string& from, Value like) {
  out_.line("{}({}, {}, {});", host_.gpu() != nullptr ? "call.copy" : "copy_bytes", to, from,
            host_.scalar(trace_.type(like).bytes()));
}

std::vector<std::string> RunWriter::set_aside(const std::vector<Value>& sources,
                                              const std::vector<Value>& targets) {
  std::vector<std::string> pointers;
  for (size_t index = 0; index < sources.size(); ++index) {
    const Value source = sources[index];
    const auto earlier = targets.begin() + static_cast<int>(index);
    if (std::find(targets.begin(), earlier, plan_.storage_of(source)) == earlier) {
      pointers.push_back(host_.buffer(source));
      continue;
    }
    const std::string& aside = pointers.emplace_back(fmt::format("aside{}", index));
    out_.line("{}* {} = nullptr;", host_.element_type(source), aside);
    attempt(fmt::format("allocate({}, &{})", host_.scalar(trace_.type(source).bytes()), aside));
    copy(aside, host_.buffer(source), source);
  }
  return pointers;
}

void RunWriter::write_epilogue() {
  out_.blank();
  out_.line("// Epilogue.");
  for (size_t index = 0; index < trace_.outputs.size(); ++index) {
    const Port& output = trace_.outputs[index];
    const bool is_tensor = output.kind == Port::Kind::Tensor;
    const Placement* placement =
        is_tensor ? plan_.placement(plan_.storage_of(output.tensor)) : nullptr;
    if (placement != nullptr && placement->kind == Placement::Kind::Output &&
        placement->index == index) {
      continue;
    }
    if (!is_known_early(output)) {
      make_output(index, false);
    }
    const std::string to = fmt::format("call.output_data({})", index);
    // A call may stop between tasks, which it must not once its state has changed.
    if (is_tensor && host_.gpu() == nullptr && trace_.writebacks.empty()) {
      host_.include("../threads/copy.h");
      out_.line("copy_in_parallel(workers, {}, {}, {});", to, host_.buffer(output.tensor),
                host_.scalar(trace_.type(output.tensor).bytes()));
    } else if (is_tensor) {
      copy(to, host_.buffer(output.tensor), output.tensor);
    }
  }
  std::vector<Value> values;
  std::vector<Value> targets;
  for (const Writeback& writeback : trace_.writebacks) {
    values.push_back(writeback.value);
    targets.push_back(writeback.target);
  }
  // Nothing fails after this, so a refused call changes nothing.
  const std::vector<std::string> sources = set_aside(values, targets);
  for (size_t index = 0; index < targets.size(); ++index) {
    const auto input =
        std::find_if(trace_.inputs.begin(), trace_.inputs.end(), [&](const Port& port) {
          return port.kind == Port::Kind::Tensor && port.tensor == targets[index];
        });
    if (plan_.storage_of(values[index]) == targets[index]) {
      continue;
    }
    if (input != trace_.inputs.end()) {
      out_.line("call.write_input({}, {});", input - trace_.inputs.begin(), sources[index]);
    } else {
      copy(host_.buffer(targets[index]), sources[index], targets[index]);
    }
  }
  out_.lines(host_.gpu() != nullptr ? "return call.finish();" : "return SYMTRACE_OK;");
}

}  // namespace symtrace
