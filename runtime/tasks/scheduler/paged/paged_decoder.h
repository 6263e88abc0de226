// The decoder for a model whose step takes a flat list of tokens, and pages of keys and values.
#pragma once

#include "runtime/tasks/scheduler/budget.h"
#include "runtime/tasks/scheduler/decoder.h"
#include "runtime/tasks/scheduler/paged/layout.h"
#include "runtime/tasks/scheduler/programs.h"

namespace symtrace::tasks::scheduling {

struct StepLimits {
  /// The tokens of prompts in a step. Products are at full speed with this many.
  size_t read_tokens = 512;
  /// The same while other texts are being written, each of which waits for the whole step.
  size_t read_tokens_beside_writers = 256;
  /// The lines that run at once. A search with more runs alone.
  size_t lines = 64;
  /// The rows of scores, each as wide as the vocabulary.
  size_t rows = 128;
  size_t drafted_tokens = 11;
  /// Whether the time of steps decides how many of those are tried. It never changes a text.
  bool times_steps = true;
};

/// Requests join and leave at each step. They take pages as they grow. When there are none, the
/// latest to arrive gives its own back and waits, and later computes again what the cache has lost
/// by then. So the earliest always gets on. `context` is the model's positions, or SIZE_MAX.
std::unique_ptr<Decoder> paged_decoder(std::unique_ptr<Programs> programs, PageLayout layout,
                                       size_t context, Budget budget, StepLimits limits = {});

}  // namespace symtrace::tasks::scheduling
