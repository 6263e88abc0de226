// TorchScript's If and Loop, as branches and loops of the trace, or unrolled.
#pragma once

#include <set>

#include "compiler/frontend/torchscript/builtins.h"

namespace symtrace {

class ScriptControlFlow {
 public:
  /// Traces a block on its inputs.
  using RunBlock = std::function<ScriptValues(const Json& block, const ScriptValues& inputs)>;
  ScriptControlFlow(Builder& builder, RunBlock run) : builder_(builder), run_(std::move(run)) {}

  ScriptValues branch(const ScriptCall& call);
  /// Side 0 is taken if the condition holds. A side may be traced more than once, `first` first.
  ScriptValues fork(Expr condition, const std::function<ScriptValues(int side)>& side,
                    int first = 0);
  /// `counts` says that the body never ends the loop early.
  ScriptValues loop(const ScriptCall& call, bool counts);

  /// Is shown every other node. True if it was an append to a list from outside the innermost loop,
  /// which the loop then stacks.
  bool collects(const ScriptCall& call);

 private:
  struct Collector {
    size_t depth = 0;
    std::vector<std::pair<std::shared_ptr<Container>, Tensor>> appended;
    std::set<std::shared_ptr<Container>> read;
  };

  ScriptValues emit_loop(const Json& body, Expr done, Expr trips, Expr proceeds, bool counts,
                         ScriptValues carried);

  Builder& builder_;
  RunBlock run_;
  std::vector<Collector> collectors_;
};

}  // namespace symtrace
