// The interface of a back end: it claims operations, and then schedules those that it got.
#pragma once

#include <filesystem>
#include <set>

#include "compiler/plan/step.h"
#include "compiler/trace/executor_traits.h"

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
  virtual ExecutorTraits traits() const { return {}; }
  /// Its part of the kernel table.
  virtual std::span<const KernelRow> rows() const { return {}; }
  virtual Claim claim(const Trace& trace, const Operation& operation) const = 0;
  /// What an operation would take on the processor most likely to run it, if it has such figures.
  /// It is 0 with a kernel that the user prefers.
  virtual std::optional<double> cycles(const Trace& /*trace*/,
                                       const Operation& /*operation*/) const {
    return std::nullopt;
  }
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
  /// Says how the nests of one of its kernels run. `facts` hold where the kernel's step stands.
  virtual void plan_nests(const Trace& /*trace*/, const Facts& /*facts*/,
                          ScheduledKernel& /*kernel*/) const {}

  /// The shared libraries that its part of `trace` needs when it runs.
  virtual std::vector<std::filesystem::path> libraries(const Trace& /*trace*/) const { return {}; }
};

/// In order of preference.
using Executors = std::vector<std::shared_ptr<const Executor>>;

}  // namespace symtrace
