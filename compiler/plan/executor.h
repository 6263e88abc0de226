// The interface of a back end: it claims operations, and then schedules those that it got.
#pragma once

#include <filesystem>
#include <set>

#include "compiler/plan/host_code.h"

namespace symtrace {

/// "No, because...", "yes", or "yes, given these checks".
struct Claim {
  std::optional<std::string> refusal;
  /// Conditions on the inputs' sizes, values and layout (trace/layout.h). They join the prologue
  /// only if this claim is the one that stands, and choose between variants there.
  std::vector<Expr> checks;

  static Claim yes(std::vector<Expr> checks = {}) { return {std::nullopt, std::move(checks)}; }
  static Claim no(std::string reason) { return {std::move(reason), {}}; }
};

/// Code that fills the buffer of one value. It runs where the trace defines that value.
struct Step {
  std::vector<Value> reads;
  /// For each worker.
  int64_t scratch_bytes = 0;
  /// For comments and profiles.
  std::string description;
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
};

/// How the stored values come to be. A value in neither table is never stored.
struct Schedule {
  std::map<Value, Step> steps;
  /// A value that shares the memory of another.
  std::map<Value, Value> aliases;
  /// Steps that bring their own memory. Each declares its results' buffers and its symbols, and for
  /// each result an object `HostCode::holder`, whose method `release` frees the memory.
  std::map<const Operation*, Step> calls;
};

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
  virtual Claim claim(const Trace& trace, const Operation& operation) const = 0;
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

enum class WeightFormat : uint8_t { AsSaved, BFloat16, Int8 };

/// What the executors may trade for speed.
struct Precision {
  /// Forbids what changes where a NaN spreads: Winograd's method, and skipping masked keys.
  bool is_strict = false;
  /// Of the f32 weights of matrix products.
  WeightFormat weights = WeightFormat::AsSaved;
  /// Lets cuBLASLt and cuDNN round the factors of f32 products to TF32.
  bool allows_tf32 = false;
};

/// Picks from the executors that symtrace has, and from `extra`, which take precedence. Throws
/// BadInput for any other name.
Executors make_executors(const std::vector<std::string>& names, const Executors& extra = {},
                         Precision precision = {});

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

/// Lets each executor lay out its weights.
Trace prepare_weights(Trace trace, const Executors& executors);

/// Marks each operation with its executor, whose checks become preferences. Throws Unclaimed,
/// listing everything that nobody claims.
Trace claim_operations(const Trace& trace, const Executors& executors);

Schedule schedule_operations(const Trace& trace, const Executors& executors);

/// "linear + gelu in encoder.0 at model.py:12"
std::string describe(const std::vector<const Operation*>& operations);

}  // namespace symtrace
