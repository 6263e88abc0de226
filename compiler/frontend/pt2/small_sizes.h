// Where a graph that was traced for sizes of 2 or more would go wrong at 0 or 1.
#pragma once

#include <unordered_set>

#include "compiler/frontend/pt2/recorded.h"

namespace symtrace {

/// Export takes `x[:2]` to have 2 rows, so `len(x[:2])` becomes a plain 2 in the graph. A size that
/// is another at 0 or 1 must be as recorded, once a later node takes that number as an operand.
class AssumedSizes {
 public:
  explicit AssumedSizes(Builder& builder) : builder_(builder) {}

  void note(Expr recorded, Expr own, const Origin& origin);
  /// For each argument of a node, by the name of its parameter.
  void check_use(std::string_view parameter, const Argument& argument);

 private:
  struct Doubt {
    Expr recorded;
    Expr own;
    std::string origin;
  };

  bool fails_when_small(Expr agree) const;

  Builder& builder_;
  std::vector<Doubt> doubts_;
  std::unordered_set<Expr> compared_;
};

/// The remainders of sizes that only shift the elements of a vector as long as their divisor, as in
/// a decomposed `roll`. Where the divisor is 0, nothing depends on them. Gives their names.
std::set<std::string> shifts_in(const Json& graph);

}  // namespace symtrace
