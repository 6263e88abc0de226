// The wording of every refusal that generated code makes about sizes and values.
#pragma once

#include "compiler/plan/host_code.h"
#include "compiler/trace/bindings.h"

namespace symtrace {

/// Each method gives a statement that returns from the model's `run` function.
class Refusals {
 public:
  explicit Refusals(HostCode& host);

  const std::vector<InputSlot>& slots() const { return slots_; }
  /// The C++ that reads a slot from the caller's values.
  std::string read(const InputSlot& slot) const;

  /// "input 'mask', dimension 1: got 77, expected 128 (seq, set by input 'ids', dimension 1)"
  std::string mismatch(const InputSlot& slot) const;
  /// "input 'x', dimension 1: got 65, expected a multiple of 32 (32*k)"
  std::string unsolvable(const InputSlot& slot) const;
  /// "input 'x', dimension 0: got 17, expected at most 16 (n, the exported range)"
  std::string unmet(Expr condition, const std::string& source) const;
  /// "variant 0: input 'x', dimension 0: got 17, expected 16 (n, cpu: --specialize n=16)". This
  /// statement adds to the call's message, and does not return.
  std::string missed(size_t variant, const Preference& preference) const;
  /// "input 'ids': got index 9, expected 0 to 7 (required by aten.embedding ...)"
  std::string out_of_range(const Operation& expect, const std::string& found) const;

 private:
  class Sentence;

  const InputSlot* setter_of(Expr symbol) const;
  Sentence& explain(Sentence& sentence, Expr condition, const std::string& source) const;

  HostCode& host_;
  std::vector<InputSlot> slots_;
  std::unordered_map<Expr, const Operation*> definers_;
};

}  // namespace symtrace
