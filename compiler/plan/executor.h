// The interface of a back end: it claims operations, and then schedules those that it got.
#pragma once

#include <filesystem>
#include <set>

#include "compiler/plan/step.h"

namespace symtrace {

/// The operations of one region that an executor has claimed.
struct Assignment {
  const Trace& trace;
  /// What holds throughout the region.
  const Facts& facts;
  std::vector<const Operation*> operations;
  /// The values that something else reads. They must be stored, dense and row-major.
  std::set<Value> needed;
};

class Executor {
 public:
  virtual ~Executor() = default;

  virtual std::string_view name() const = 0;
  /// Its part of the kernel table.
  virtual std::span<const KernelRow> rows() const { return {}; }
  virtual Claim claim(const Trace& trace, const Operation& operation) const = 0;
  /// Chooses how the operations that `is_mine` picks hold their images, before layouts spread.
  virtual Trace arrange(Trace trace,
                        const std::function<bool(const Operation&)>& /*is_mine*/) const {
    return trace;
  }
  /// Lays out weights for the operations that `is_mine` picks. Constant folding follows.
  virtual Trace prepare(Trace trace,
                        const std::function<bool(const Operation&)>& /*is_mine*/) const {
    return trace;
  }
  virtual void schedule(const Assignment& assignment, Schedule& schedule) const = 0;
  /// Whether its assignments hold what the executor of that name has claimed.
  virtual bool schedules(std::string_view claimant) const { return claimant == name(); }
  /// Whether its buffers lie on a GPU. It must be so for all the executors of a model, or for none.
  virtual bool runs_on_gpu() const { return false; }

  /// Whether its code gains by knowing sizes and values, so that --specialize is worth a variant.
  virtual bool specializes() const { return false; }
  /// The shared libraries that its part of `trace` needs when it runs.
  virtual std::vector<std::filesystem::path> libraries(const Trace& /*trace*/) const { return {}; }
};

/// In order of preference.
using Executors = std::vector<std::shared_ptr<const Executor>>;

/// `executor`, but declining whatever it would need a check for.
std::shared_ptr<const Executor> without_checks(std::shared_ptr<const Executor> executor);

/// The executor's claim, made a refusal if the prologue cannot decide its checks.
Claim ask(const Executor& executor, const Trace& trace, const Operation& operation);
/// The first that would claim `operation`, or null.
const Executor* first_claimant(const Executors& executors, const Trace& trace,
                               const Operation& operation);

/// Operations that nobody claims.
class Unclaimed : public Unsupported {
 public:
  Unclaimed(const std::string& message, std::set<std::string> nodes)
      : Unsupported("{}", message), nodes(std::move(nodes)) {}
  /// The names of their origins.
  std::set<std::string> nodes;
};

/// Lets each executor choose the layout of its images.
Trace arrange_images(Trace trace, const Executors& executors);
/// Lets each executor lay out its weights.
Trace prepare_weights(Trace trace, const Executors& executors);

/// Marks each operation with its executor, whose checks become preferences. Throws Unclaimed,
/// listing everything that nobody claims.
Trace claim_operations(const Trace& trace, const Executors& executors);

Schedule schedule_operations(const Trace& trace, const Executors& executors);

/// "linear + gelu in encoder.0 at model.py:12"
std::string describe(const std::vector<const Operation*>& operations);

}  // namespace symtrace
