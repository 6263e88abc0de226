// Where a graph that was traced for sizes of 2 or more would go wrong at 0 or 1.
#pragma once

#include <unordered_set>

#include "compiler/frontend/pt2/recorded.h"

namespace symtrace {

/// Export takes `x[:2]` to have 2 rows, so `len(x[:2])` becomes a plain 2 in the graph. A size that
/// is another at 0 or 1 must be as recorded, once a later node seems to use it. Any literal might
/// be such a size, so one counts only as a size or a divisor of what is made from that tensor.
class AssumedSizes {
 public:
  explicit AssumedSizes(Builder& builder) : builder_(builder) {}

  void note(Expr recorded, Tensor tensor, int axis, const Origin& origin);
  /// `arguments` are those of `call`, in order.
  void check_uses(std::string_view target, Invocation& call, const Arguments& arguments);

 private:
  struct Doubt {
    Expr recorded;
    Expr own;
    std::string origin;
    /// No earlier value has that size.
    Value first;
  };

  bool fails_when_small(Expr agree) const;
  bool follows_from(Tensor tensor, const Doubt& doubt) const;

  Builder& builder_;
  std::vector<Doubt> doubts_;
  std::unordered_set<Expr> compared_;
};

/// The remainders of sizes that only shift the elements of a vector as long as their divisor, as in
/// a decomposed `roll`. Where the divisor is 0, nothing depends on them. Gives their names.
std::set<std::string> shifts_in(const Json& graph);

}  // namespace symtrace
