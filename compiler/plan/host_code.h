// The generated source, as executors write their parts of it.
#pragma once

#include "compiler/support/code_writer.h"
#include "compiler/trace/names.h"

namespace symtrace {

/// The CUDA source of a model, and what its host code must tell the loader.
struct GpuDefinitions {
  CodeWriter text;
  /// The initialiser of a gpu::Kernel for each.
  std::vector<std::string> kernels;
  size_t fault_count = 0;
};

/// The kernels and other definitions of a source, which all its variants share.
struct Definitions {
  CodeWriter text;
  std::unordered_map<std::string, std::string> names;  // by key
  /// Under runtime/kernels.
  std::set<std::string_view> headers;
  std::optional<GpuDefinitions> gpu;
  /// Whether the arena is fenced for AddressSanitizer.
  bool is_sanitized = false;
};

/// The model's `run` function, and the definitions ahead of it. Inside `run`, `call`, `workers` and
/// `sizes` are the runtime's Call, Workers and CheckedSizes.
class HostCode {
 public:
  HostCode(const Trace& trace, Definitions& definitions);
  HostCode(const HostCode&) = delete;
  HostCode& operator=(const HostCode&) = delete;

  /// The plan's trace without its example sizes, so that no source can depend on them.
  const Trace& trace() const { return trace_; }
  const Names& names() const { return names_; }
  CodeWriter& body() { return body_; }

  /// What is known at the point being written: which scalars have variables, and their ranges.
  struct Scope {
    Facts facts;
    std::unordered_map<Expr, std::string> variables;
  };
  Scope& scope() { return scope_; }

  /// The pointer to a stored value's first element.
  std::string buffer(Value value) const { return "t_" + names_[value]; }
  std::string holder(Value value) const { return "held_" + names_[value]; }
  std::string element_type(Value value) const { return storage(trace_.type(value).dtype); }
  static std::string storage(DType dtype) { return rt::info(dtype).storage; }
  /// "Combiner::Sum"
  static std::string combiner(Combiner how);
  /// "DType::F32"
  static std::string dtype(DType dtype) {
    return fmt::format("DType::{}", rt::info(dtype).enumerator);
  }
  /// The DLPack type that the caller sees.
  std::string outer_type(const Port& port) const {
    return fmt::format("outer_type({}{})", dtype(trace_.type(port.tensor).dtype),
                       port.is_complex ? ", true" : "");
  }
  /// "SYMTRACE_INT"
  static std::string kind(Port::Kind kind);

  /// For what cannot overflow once the sizes of all tensors have been checked.
  std::string scalar(Expr expr) const;
  std::string scalars(const Shape& list) const;
  /// After this is evaluated, `sizes.failed()` tells of an overflow.
  std::string checked_scalar(Expr expr) const;
  /// Declares a variable that stands for `expr` from here on.
  void define_scalar(Expr expr, const std::string& name, const std::string& value);

  /// Adds a definition, unless one with that `key` exists. Gives its name, made from `stem`.
  std::string define(const std::string& key, std::string_view stem,
                     const std::function<std::string(const std::string& name)>& text);

  /// Includes a header of runtime/kernels.
  void include(std::string_view header) { definitions_.headers.insert(header); }

  bool is_sanitized() const { return definitions_.is_sanitized; }
  /// Null if the model runs on the CPU.
  GpuDefinitions* gpu() { return definitions_.gpu ? &*definitions_.gpu : nullptr; }
  /// Adds an entry point that calls `function` with its `arguments`, and gives its number.
  size_t add_kernel(const std::string& name, int threads, int shared_bytes,
                    std::string_view arguments, std::string_view function);
  /// The values that the next loops on the GPU must check, in the order of `call.expect`.
  std::vector<Value>& unchecked() { return unchecked_; }

 private:
  Namer namer() const;

  const Trace trace_;
  Names names_;
  Scope scope_;
  CodeWriter body_;
  Definitions& definitions_;
  std::vector<Value> unchecked_;
};

}  // namespace symtrace
