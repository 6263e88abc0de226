// What passes may ask of the executor that would run an operation. None asks for its name.
#pragma once

namespace symtrace {

struct ExecutorTraits {
  /// Its buffers lie on a GPU. It must be so for all the executors of a model, or for none.
  bool runs_on_gpu = false;
  /// Its kernels run near the machine's limit, so it pays to give them less work, or larger parts.
  bool is_tuned = false;
  /// It generates fused loops, which gain by knowing sizes and values, as with --specialize.
  bool specializes = false;
  /// It runs PyTorch's operators as they are, by calling LibTorch.
  bool runs_whole_operators = false;
  /// It multiplies narrow activations by narrow weights, in products and convolutions.
  bool multiplies_narrow = false;
  /// Its threads share only a kernel's results, so a long reduction to few of them needs stages.
  bool needs_staged_reductions = false;
};

}  // namespace symtrace
