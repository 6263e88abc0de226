// The generated prologue: checks the inputs, works out every size that it can, and finds memory.
#include "compiler/emit/run_writer.h"
#include "compiler/support/text.h"
#include "compiler/trace/layout.h"

namespace symtrace {
namespace {

bool is_checked(const std::string& code) {
  return code.find("sizes.") != std::string::npos;
}

}  // namespace

void RunWriter::check_inputs(const Trace* passed) {
  out_.line("// Prologue: the inputs.");
  if (passed == nullptr) {
    check_kinds();
  }
  bind_symbols();
  Facts& facts = host_.scope().facts;
  for (const Preference& preference : trace_.preferences) {
    facts.assume(mentions_layout(preference.condition) ? 1 : preference.condition);
  }
  const Facts known = passed != nullptr ? prologue_facts(*passed) : Facts();
  for (const Requirement& requirement : trace_.requirements) {
    if (passed != nullptr && known.proves(requirement.condition)) {
      facts.assume(requirement.condition);
    } else {
      check(requirement.condition, requirement.source);
    }
  }
}

void RunWriter::choose_variant(const std::vector<Trace>& variants) {
  out_.blank();
  out_.line("// Prologue: the variant.");
  for (const LayoutSymbol& layout : layout_symbols(trace_)) {
    const bool is_used = std::any_of(variants.begin(), variants.end(), [&](const Trace& variant) {
      return std::any_of(
          variant.preferences.begin(), variant.preferences.end(),
          [&](const Preference& each) { return each.condition.mentions(layout.symbol); });
    });
    if (is_used) {
      host_.define_scalar(
          layout.symbol, fmt::format("{}_{}_layout", layout.input, layout.axis.value_or(-1) + 1),
          layout.axis ? fmt::format("call.stride({}, {})", layout.input, *layout.axis)
                      : fmt::format("call.address({})", layout.input));
    }
  }
  const auto holds = [&](const Preference& preference) {
    const std::string code = host_.checked_scalar(preference.condition);
    return is_checked(code) ? fmt::format("holds([&](CheckedSizes& sizes) {{ return {}; }})", code)
                            : "(" + code + ")";
  };
  out_.line("size_t variant = {};", variants.size());
  for (size_t index = 0; index < variants.size(); ++index) {
    const std::vector<Preference>& preferences = variants[index].preferences;
    out_.line("{}if ({}) variant = {};", index == 0 ? "" : "else ",
              preferences.empty() ? "true" : join(preferences, " && ", holds), index);
  }
  out_.open("if (call.must_explain(variant))");
  for (size_t index = 0; index < variants.size(); ++index) {
    out_.open("if (variant > {})", index);
    const char* otherwise = "";
    for (const Preference& preference : variants[index].preferences) {
      out_.line("{}if (!{}) {}", std::exchange(otherwise, "else "), holds(preference),
                refusals_.missed(index, preference));
    }
    out_.close();
  }
  out_.line("return call.status();");
  out_.close();
  out_.line("return kVariants[variant](host, call);");
}

void RunWriter::write_prologue() {
  for (const Writeback& writeback : trace_.writebacks) {
    for (size_t index = 0; index < trace_.inputs.size(); ++index) {
      if (trace_.inputs[index].kind == Port::Kind::Tensor &&
          trace_.inputs[index].tensor == writeback.target) {
        attempt(fmt::format("is_writable({})", index));
      }
    }
  }
  out_.blank();
  out_.line("// Prologue: sizes and memory.");
  compute_early_sizes();
  plan_workspace();
  for (size_t index = 0; index < trace_.outputs.size(); ++index) {
    if (is_known_early(trace_.outputs[index])) {
      make_output(index, false);
    }
  }
  answer_query();
  if (host_.gpu() == nullptr) {
    out_.line("const Workers workers(*host, arena + scratch, scratch_bytes);");
  }
  for (size_t index = 0; index < trace_.inputs.size(); ++index) {
    if (const Port& input = trace_.inputs[index]; input.kind == Port::Kind::Tensor) {
      out_.line(
          "const auto* const {0} = static_cast<const {1}*>(call.dense_input({2}, arena + "
          "staging{2}));",
          host_.buffer(input.tensor), host_.element_type(input.tensor), index);
    }
  }
}

void RunWriter::attempt(const std::string& action) {
  out_.line("if (!call.{}) return call.status();", action);
}

void RunWriter::refuse_if(const std::string& failure, const std::string& refusal) {
  if (is_checked(failure)) {
    out_.open("if (const bool failed = {}; failed || sizes.failed())", failure);
    out_.line("if (sizes.failed()) return call.refuse_sizes();");
  } else {
    out_.open("if ({})", failure);
  }
  out_.lines(refusal);
  out_.close();
}

void RunWriter::check(Expr condition, const std::string& source) {
  refuse_if(host_.checked_scalar(negate(condition)), refusals_.unmet(condition, source));
  host_.scope().facts.assume(condition);
}

void RunWriter::check_kinds() {
  attempt("has_all_inputs()");
  for (size_t index = 0; index < trace_.inputs.size(); ++index) {
    const Port& input = trace_.inputs[index];
    if (input.kind == Port::Kind::Tensor) {
      attempt(fmt::format("is_tensor({}, {}, {})", index, host_.outer_type(input),
                          trace_.expressions_of(input).size()));
    } else if (input.kind == Port::Kind::String) {
      attempt(fmt::format("is_string({}, {})", index, quote(input.text)));
    } else {
      attempt(fmt::format("is_scalar({}, {})", index, HostCode::kind(input.kind)));
    }
  }
}

void RunWriter::bind_symbols() {
  for (const InputSlot& slot : refusals_.slots()) {
    const std::string given = refusals_.read(slot);
    if (!slot.sets) {
      const bool is_nan =
          slot.expected.number() && *slot.expected.number() != *slot.expected.number();
      refuse_if(
          is_nan ? fmt::format("{0} == {0}", given)
                 : fmt::format("{} != {}", given, "(" + host_.checked_scalar(slot.expected) + ")"),
          refusals_.mismatch(slot));
      continue;
    }
    std::string value = given;
    if (slot.solution.rest != 0) {
      value = fmt::format("sizes.add({}, {})", given, host_.checked_scalar(-slot.solution.rest));
    }
    if (slot.solution.slope != 1) {
      const std::string slope = host_.scalar(slot.solution.slope);
      refuse_if(fmt::format("floor_mod({}, {}) != 0", value, slope), refusals_.unsolvable(slot));
      value = fmt::format("sizes.floor_div({}, {})", value, slope);
    }
    host_.define_scalar(*slot.sets, slot.sets->name(), value);
  }
  for (const Port& input : trace_.inputs) {
    assume_input(trace_, input, host_.scope().facts);
  }
}

void RunWriter::check_fits(Expr expr) {
  const std::string code = host_.checked_scalar(expr);
  if (is_checked(code) && known_to_fit_.insert(expr).second) {
    out_.line("if ({}, sizes.failed()) return call.refuse_sizes();", code);
  }
}

void RunWriter::check_loops_fit(const Operation& operation, bool only_early) {
  const auto* step = schedule_.step_at(operation);
  if (step == nullptr) {
    return;
  }
  for (const Kernel& kernel : step->second.kernels) {
    for (const LoopNest& nest : kernel.nests) {
      for (const Expr size : nest.must_fit) {
        if (!only_early || plan_.is_known_early(size)) {
          check_fits(size);
        }
      }
    }
  }
}

void RunWriter::compute_scalar(const Operation& scalar) {
  const Expr value = std::get<prim::Scalar>(scalar.primitive).value;
  if (host_.scope().variables.contains(value)) {
    return;
  }
  name_long_parts(value);
  define_checked(value, host_.names()[scalar]);
}

void RunWriter::name_long_parts(Expr expr) {
  constexpr size_t kLongestUnnamed = 40;
  // Their second operand may be one that fails where the first decides.
  if (expr.kind() == ExprKind::And || expr.kind() == ExprKind::Or) {
    return;
  }
  Shape parts = expr.operands();
  for (const Term& term : expr.kind() == ExprKind::Sum ? expr.terms() : std::vector<Term>()) {
    parts = joined(std::move(parts), term.factors);
  }
  for (const Expr part : parts) {
    if (part.length() > kLongestUnnamed && !host_.scope().variables.contains(part)) {
      name_long_parts(part);
      define_checked(part, fmt::format("_part{}", named_parts_++));
    }
  }
}

void RunWriter::define_checked(Expr value, const std::string& name) {
  const std::string code = host_.checked_scalar(value);
  host_.define_scalar(value, name, code);
  if (is_checked(code)) {
    out_.line("if (sizes.failed()) return call.refuse_sizes();");
  }
}

void RunWriter::compute_early_sizes() {
  for (const auto& operation : trace_.computation.operations) {
    if (const auto* scalar = operation->as<prim::Scalar>();
        scalar != nullptr && plan_.is_known_early(scalar->value)) {
      compute_scalar(*operation);
    }
    // Also of the tensors that are never stored: loops still count their elements.
    for (const Value result : operation->results) {
      if (const Expr bytes = trace_.type(result).bytes(); plan_.is_known_early(bytes)) {
        check_fits(bytes);
      }
    }
    check_loops_fit(*operation, true);
  }
}

void RunWriter::plan_workspace() {
  declare_scratch(plan_.scratch_bytes());
  std::vector<std::pair<std::string, std::string>> parts = {
      {"scratch", "sizes.mul(host->workers, scratch_bytes)"}};
  for (size_t index = 0; index < trace_.inputs.size(); ++index) {
    if (trace_.inputs[index].kind == Port::Kind::Tensor) {
      parts.emplace_back(fmt::format("staging{}", index),
                         fmt::format("call.staging_bytes({})", index));
    }
  }
  const size_t always_open = host_.is_sanitized() ? parts.size() : 0;
  for (size_t index = 0; index < plan_.slots().size(); ++index) {
    parts.emplace_back(fmt::format("slot{}", index), host_.scalar(plan_.slots()[index]));
  }
  out_.line("ArenaLayout layout(sizes);");
  for (const auto& [name, bytes] : parts) {
    out_.line("const int64_t {} = layout.take({});{}", name, bytes,
              host_.is_sanitized() ? " layout.take(kAlignment);" : "");
  }
  out_.line("if (sizes.failed()) return call.refuse_sizes();");
  out_.line("char* arena = nullptr;");
  attempt("workspace(layout.bytes(), &arena)");
  out_.lines(host_.is_sanitized()
                 ? "ArenaFence fence(host->is_query ? nullptr : arena, layout.bytes());\n"
                   "const Holding holding_fence(*host, fence);"
                 : "");
  for (size_t index = 0; index < always_open; ++index) {
    out_.line("fence.hold({0}, {1}, {1});", parts[index].first, parts[index].second);
  }
}

void RunWriter::answer_query() {
  out_.open("if (host->is_query)");
  for (size_t index = 0; index < trace_.outputs.size(); ++index) {
    if (trace_.outputs[index].kind == Port::Kind::Tensor &&
        !is_known_early(trace_.outputs[index])) {
      make_output(index, true);
    }
  }
  if (plan_.uses_heap()) {
    attempt("workspace(-1, &arena)");
  }
  out_.line("return SYMTRACE_OK;");
  out_.close();
}

}  // namespace symtrace
