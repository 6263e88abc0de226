// The steps of a plan: which kernel fills which buffers, from which others.
#pragma once

#include "compiler/plan/host_code.h"
#include "compiler/plan/kernel_table.h"

namespace symtrace {

struct LoopSchedule;
struct ThreadPlan;

/// A kernel, with how each of its nests runs.
struct ScheduledKernel : Kernel {
  /// On a CPU.
  std::vector<std::shared_ptr<const LoopSchedule>> loops;
  /// On a GPU, unless the nest is an epilogue, which the product's threads run.
  std::vector<std::shared_ptr<const ThreadPlan>> threads;
};

/// It runs where the trace defines the first value that it stores.
struct Step {
  std::vector<Value> reads;
  /// For each worker.
  Expr scratch_bytes = 0;
  /// For comments and profiles.
  std::string description;
  /// The code of a step that has no row, as those of an outside executor.
  std::function<void(HostCode&)> write;
  /// Why it is not part of the kernel that uses its result, if the executor fuses.
  std::string unfused;
  /// For profiles: the arithmetic that it does, and the bytes that it reads if not all of `reads`.
  Expr operations;
  std::optional<Expr> bytes_read;
  /// A value among `reads` whose memory its result may take.
  std::optional<Value> overwrites;
  /// Whether its kernel also checks the expectations that HostCode holds for it.
  bool takes_expectations = false;

  /// Its row, the checks that the row needs, its cost, and why the other rows lost.
  Selection selection;
  /// One, or several that take turns on parts of an image.
  std::vector<ScheduledKernel> kernels;
  /// What its row chose, and under which precision.
  KernelOptions options;
  Precision precision;
  /// Why it runs far below the machine's limit, if it does.
  std::string slowness;
  /// A Quantize of what the last kernel stores, done on each part while that is in the cache. For
  /// a RoundToBytes the kernel stores nothing, and leaves each part in the worker's scratch.
  std::optional<ScheduledKernel> rounding;
  /// The rows of the steps that it has taken in.
  std::vector<const KernelRow*> merged_rows;

  const KernelRow* row() const { return selection.row; }
  const ScheduledKernel& kernel() const { return kernels.back(); }
  bool has(KernelOption option) const { return options.contains(option); }
  /// Otherwise it only claims a buffer that another step fills.
  bool has_code() const { return row() != nullptr || write; }
};

/// How the stored values come to be. A value in neither table is never stored.
struct Schedule {
  std::map<Value, Step> steps;
  /// A value that shares the memory of another.
  std::map<Value, Value> aliases;
  /// Steps that bring their own memory. Each declares its results' buffers and its symbols, and for
  /// each result an object `HostCode::holder`, whose method `release` frees the memory.
  std::map<const Operation*, Step> calls;

  /// The value that owns the memory of `value`.
  Value storage_of(Value value) const {
    for (auto alias = aliases.find(value); alias != aliases.end(); alias = aliases.find(value)) {
      value = alias->second;
    }
    return value;
  }

  /// The entry of `steps` that runs at `operation`, or null.
  const std::pair<const Value, Step>* step_at(const Operation& operation) const {
    for (const Value result : operation.results) {
      if (const auto found = steps.find(result); found != steps.end()) {
        return &*found;
      }
    }
    return nullptr;
  }
};

}  // namespace symtrace
