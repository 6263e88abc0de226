#include "compiler/plan/host_code.h"

#include "compiler/support/text.h"

namespace symtrace {
namespace {

/// It shares its operations with `trace`.
Trace without_examples(Trace trace) {
  const auto metadata = std::make_shared<Metadata>(*trace.metadata);
  metadata->examples.clear();
  trace.metadata = metadata;
  return trace;
}

}  // namespace

HostCode::HostCode(const Trace& trace, Definitions& definitions)
    : trace_(without_examples(trace)), names_(trace_), definitions_(definitions) {}

Namer HostCode::namer() const {
  return [this](Expr expr) {
    const auto found = scope_.variables.find(expr);
    return found == scope_.variables.end() ? std::nullopt : std::optional(found->second);
  };
}

std::string HostCode::kind(Port::Kind kind) {
  constexpr const char* kNames[] = {"NONE", "TENSOR", "INT", "FLOAT", "BOOL", "STRING"};
  return fmt::format("SYMTRACE_{}", kNames[static_cast<int>(kind)]);
}

std::string HostCode::combiner(Combiner how) {
  constexpr const char* kNames[] = {"Sum", "Product", "Max", "Min", "LogSumExp", "Replace"};
  return fmt::format("Combiner::{}", kNames[static_cast<int>(how)]);
}

size_t HostCode::add_kernel(const std::string& name, int threads, int shared_bytes,
                            std::string_view arguments, std::string_view function) {
  gpu()->text.line("SYMTRACE_KERNEL({}, {}, {}, {})", name, threads, arguments, function);
  gpu()->kernels.push_back(fmt::format("{{{}, {}, {}}}", quote(name), threads, shared_bytes));
  return gpu()->kernels.size() - 1;
}

std::string HostCode::scalar(Expr expr) const {
  return to_cpp(expr, {namer(), {}});
}

std::string HostCode::scalars(const Shape& list) const {
  return join(list, ", ", [&](Expr expr) { return scalar(expr); });
}

std::string HostCode::checked_scalar(Expr expr) const {
  return to_cpp(expr, {namer(), [&](Expr sum) { return !scope_.facts.range(sum).bounded(); }});
}

void HostCode::define_scalar(Expr expr, const std::string& name, const std::string& value) {
  body_.line("const {} n_{} = {};", expr.is_real() ? "double" : "int64_t", name, value);
  scope_.variables[expr] = "n_" + name;
}

std::string HostCode::define(const std::string& key, std::string_view stem,
                             const std::function<std::string(const std::string& name)>& text) {
  const auto [found, is_new] =
      definitions_.names.try_emplace(key, fmt::format("{}{}", stem, definitions_.names.size()));
  if (is_new) {
    definitions_.text.lines(text(found->second));
    definitions_.text.blank();
  }
  return found->second;
}

}  // namespace symtrace
