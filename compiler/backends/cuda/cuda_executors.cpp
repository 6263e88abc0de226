#include "compiler/backends/cuda/cuda_executors.h"

#include "compiler/backends/cuda/loop_kernels.h"
#include "compiler/backends/cuda/plan_threads.h"
#include "compiler/backends/cuda/rewrites.h"
#include "compiler/backends/cuda/rows.h"
#include "compiler/backends/fused_steps.h"

namespace symtrace {
namespace {

using Picks = std::function<bool(const Operation&)>;

/// An executor's own rows, and then the others that it is weighed against.
struct Table {
  KernelRows rows;
  size_t own_count;

  std::span<const KernelRow> own() const { return std::span(rows).first(own_count); }
  bool owns(const KernelRow* row) const {
    return row >= rows.data() && row < rows.data() + own_count;
  }
};

/// That of generated loops is the last row of each. A library's rows stand beside those of `cuda`,
/// which is always in use, so it claims only what it wins.
const Table& table_of(std::string_view executor) {
  static const std::map<std::string_view, Table> tables = [] {
    const KernelRow loops{.name = "cuda.loops",
                          .pattern = Pattern::Loops,
                          .types = kAllTypes,
                          .features = {Feature::Cuda},
                          .write = write_gpu_loops};
    const KernelRows ours = joined(joined(joined(tile_rows(), packed_rows()), {attention_row()}),
                                   joined(joined(gpu_page_rows(), sequential_rows()), {loops}));
    const auto before_ours = [&](const KernelRows& rows) {
      return Table{joined(rows, ours), rows.size()};
    };
    return std::map<std::string_view, Table>{{"cublas", before_ours(cublas_rows())},
                                             {"cudnn", before_ours(cudnn_rows())},
                                             {"cuda", {ours, ours.size()}}};
  }();
  return tables.at(executor);
}

class GpuExecutor : public Executor {
 public:
  GpuExecutor(std::string_view name, Tuning tuning)
      : name_(name), table_(table_of(name)), tuning_(std::move(tuning)) {}

  std::string_view name() const override { return name_; }
  std::span<const KernelRow> rows() const override { return table_.own(); }
  ExecutorTraits traits() const override { return {.runs_on_gpu = true, .is_tuned = true}; }

  Claim claim(const Trace& trace, const Operation& operation) const override {
    Selection selection = select_kernel(table_.rows, {trace, operation, tuning_});
    std::erase_if(selection.losers, [&](const auto& loser) { return !table_.owns(loser.row); });
    selection.row =
        selection.row != nullptr && table_.owns(selection.row) ? selection.row : nullptr;
    return selection.claim(operation);
  }

  Trace prepare(Trace trace, const Picks& is_mine) const override {
    return lay_out_layers(trace, is_mine, name_ == "cudnn", !tuning_.precision.is_strict);
  }

  bool schedules(std::string_view /*claimant*/) const override { return false; }
  void schedule(const Assignment& /*assignment*/, Schedule& /*schedule*/) const override {}

 protected:
  const Tuning& tuning() const { return tuning_; }

 private:
  std::string_view name_;
  const Table& table_;
  Tuning tuning_;
};

/// An operation that a row runs, with what that row applies after it.
struct Call {
  const Operation* operation;
  Selection selection;
  std::optional<Layer> layer;
};

class CudaExecutor : public GpuExecutor {
 public:
  explicit CudaExecutor(Tuning tuning) : GpuExecutor("cuda", std::move(tuning)) {}

  ExecutorTraits traits() const override {
    return {.runs_on_gpu = true,
            .is_tuned = true,
            .specializes = true,
            .needs_staged_reductions = true};
  }
  bool schedules(std::string_view claimant) const override {
    return claimant == "cuda" || claimant == "cublas" || claimant == "cudnn";
  }

  Claim claim(const Trace& trace, const Operation& operation) const override {
    const std::optional<Claim> claim = claim_for_loops(operation);
    return claim ? *claim : GpuExecutor::claim(trace, operation);
  }

  Trace prepare(Trace trace, const Picks& is_mine) const override {
    return inline_concatenations(GpuExecutor::prepare(std::move(trace), is_mine));
  }

  void schedule(const Assignment& given, Schedule& schedule) const override {
    const Trace& trace = given.trace;
    Assignment assignment = given;
    assignment.needed.merge(stages_to_store(assignment));
    const std::map<Value, Call> calls = find_calls(assignment);
    const auto policy = [&](const Operation& operation) -> std::optional<LibraryUse> {
      const auto found = calls.find(operation.results[0]);
      return found != calls.end() ? std::optional(use_for(trace, found->second)) : std::nullopt;
    };
    for (Kernel& kernel : fuse_assignment(assignment, policy, schedule).kernels) {
      if (kernel.library_call == nullptr) {
        Step& step = add_loops(trace, tuning().target, std::move(kernel), rows().back(), schedule);
        step.takes_expectations = !step.overwrites && !step.kernel().nests.empty();
        continue;
      }
      const Call& call = calls.at(kernel.library_call->results[0]);
      kernel.library_call = call.operation;
      kernel.operations = call.layer ? call.layer->operations : kernel.operations;
      add_call({trace, *call.operation, tuning()}, std::move(kernel), call.selection, schedule);
    }
  }

  void plan_nests(const Trace& trace, const Facts& facts, ScheduledKernel& kernel) const override {
    if (kernel.library_call == nullptr) {
      plan_threads(trace, facts, kernel);
    }
  }

 private:
  /// By their results. Fusion sees a layer as one operation, the last of them.
  std::map<Value, Call> find_calls(const Assignment& assignment) const {
    LayerFinder finder(assignment.trace, assignment.operations, assignment.needed);
    std::map<Value, Call> calls;
    for (const Operation* operation : assignment.operations) {
      const Problem problem{assignment.trace, *operation, tuning()};
      Selection selection = select_kernel(table_of(operation->executor).rows, problem);
      if (selection.row != nullptr) {
        const std::optional<Layer> layer = layer_for(*selection.row, problem, finder);
        calls[layer ? layer->result : operation->results[0]] = {operation, std::move(selection),
                                                                layer};
      }
    }
    return calls;
  }

  LibraryUse use_for(const Trace& trace, const Call& call) const {
    LibraryUse use = use_of(*call.selection.row, {trace, *call.operation, tuning()});
    const Layer layer = call.layer.value_or(Layer());
    for (const std::optional<Value> added : {layer.bias, layer.residual}) {
      if (added) {
        use.operands.push_back({*added, true});
      }
    }
    return use;
  }
};

}  // namespace

Executors make_cuda_executors(Tuning tuning) {
  tuning.target = cuda_target();
  return {std::make_shared<GpuExecutor>("cublas", tuning),
          std::make_shared<GpuExecutor>("cudnn", tuning), std::make_shared<CudaExecutor>(tuning)};
}

}  // namespace symtrace
