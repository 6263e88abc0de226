// Runs a pass: builds a new trace from an old one, an operation at a time.
#pragma once

#include "compiler/trace/builder.h"

namespace symtrace {

class Rewriter {
 public:
  explicit Rewriter(const Trace& source);
  virtual ~Rewriter() = default;

  Trace run(std::string stage);

 protected:
  /// Emits what takes the place of `operation`, and gives the new results.
  virtual Tensors rewrite(const Operation& operation, const Tensors& operands) = 0;
  /// The new value that stands for an old one.
  virtual Tensor lookup(Value old) { return mapped_[static_cast<size_t>(old)]; }
  /// Called after the prologue.
  virtual void begin() {}
  /// Called before the outputs are looked up.
  virtual void add_writebacks();

  /// Emits `operation` as it is, with the operations in its regions rewritten.
  Tensors keep(const Operation& operation, const Tensors& operands);
  /// Rewrites the operations of a region where the builder stands, and gives its results.
  Tensors run_region(const Region& old, const Tensors& arguments);
  /// The results of the side that is taken, if `operation` is a branch that the facts decide.
  std::optional<Tensors> inline_if_decided(const Operation& operation);
  void bind(Value old, Tensor tensor) { mapped_[static_cast<size_t>(old)] = tensor; }
  /// Like `lookup`, but emits now what the old trace only works out later. That must have no
  /// effects, and no sizes that are still to be defined.
  Tensor lookup_ahead(Value old);
  Tensors lookup_all(const std::vector<Value>& old);

  const Trace& source() const { return source_; }
  Builder& builder() { return builder_; }

 private:
  void rewrite_region(const Region& region);

  const Trace& source_;
  Builder builder_;
  Tensors mapped_;
};

/// Gives the replacement of an operation with one result, or nothing to keep it.
using RewriteRule = std::function<std::optional<Tensor>(
    Builder& builder, const Operation& operation, const Tensors& operands)>;

/// A pass made of one rule, on a trace without mutation. It merges repeated operations too.
Trace rewrite(const Trace& source, std::string stage, const RewriteRule& rule);

}  // namespace symtrace
