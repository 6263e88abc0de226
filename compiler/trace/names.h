// Unique names for the values and computed scalars of a trace, shared by all that print it.
#pragma once

#include <unordered_set>

#include "compiler/trace/trace.h"

namespace symtrace {

/// Hands out identifiers, none twice, and none that expressions read as a keyword or a constant.
class NamePool {
 public:
  NamePool();
  /// `wanted` as an identifier, with a number added if that is taken.
  std::string take(std::string_view wanted);
  bool is_free(const std::string& name) const { return !taken_.contains(name); }

 private:
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> next_number_;
};

/// Throws InvalidTrace unless an expression can use `name` for a symbol.
void check_symbol_name(const std::string& name);

class Names {
 public:
  explicit Names(const Trace& trace);

  const std::string& operator[](Value value) const { return values_[static_cast<size_t>(value)]; }
  /// Of the result of a Scalar operation.
  const std::string& operator[](const Operation& scalar) const { return scalars_.at(&scalar); }

 private:
  std::vector<std::string> values_;
  std::unordered_map<const Operation*, std::string> scalars_;
};

}  // namespace symtrace
