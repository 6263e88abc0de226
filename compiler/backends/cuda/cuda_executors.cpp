#include "compiler/backends/cuda/cuda_executors.h"

#include "compiler/backends/cuda/fixed_kernels.h"
#include "compiler/backends/cuda/loop_kernels.h"
#include "compiler/backends/cuda/products.h"
#include "compiler/backends/fused_steps.h"

namespace symtrace {
namespace {

using Picks = std::function<bool(const Operation&)>;

template <class P>
KernelRow sequential_row(std::string_view name, Pattern pattern, std::string_view entry) {
  return {.name = name,
          .pattern = pattern,
          .types = kAllTypes,
          .features = {Feature::Cuda},
          .conditions =
              [](const Problem& problem) {
                return problem.operation.is<P>()
                           ? Claim::yes()
                           : Claim::no(fmt::format("it runs only {}", P::kName));
              },
          .cost =
              [](const Problem& problem) {
                return Cost{0, problem.estimate(problem.operand(0).count())};
              },
          .may_overwrite = pattern == Pattern::Scatter,
          .entry = entry,
          .write = write_sequential};
}

/// That of generated loops is the last.
const KernelRows& own_rows() {
  static const KernelRows rows = joined(
      tile_rows(),
      {sequential_row<prim::Scan>("cuda.scan", Pattern::Scan, "scan"),
       sequential_row<prim::ArgSort>("cuda.sort", Pattern::Sort, "sort_pass"),
       sequential_row<prim::Scatter>("cuda.scatter", Pattern::Scatter, "scatter"),
       sequential_row<prim::TruePositions>("cuda.find", Pattern::TruePositions, "true_positions"),
       sequential_row<prim::Fourier>("cuda.fft", Pattern::Fourier, "fourier_pass"),
       {.name = "cuda.loops",
        .pattern = Pattern::Loops,
        .types = kAllTypes,
        .features = {Feature::Cuda},
        .write = [](HostCode& host, const Step& step) { write_nests(host, step, launch_loops); }}});
  return rows;
}

class LibraryExecutor : public Executor {
 public:
  LibraryExecutor(std::string_view name, const KernelRows& rows, Tuning tuning)
      : name_(name), rows_(rows), tuning_(std::move(tuning)) {}

  std::string_view name() const override { return name_; }
  std::span<const KernelRow> rows() const override { return rows_; }
  bool runs_on_gpu() const override { return true; }
  Claim claim(const Trace& trace, const Operation& operation) const override {
    return select_kernel(rows_, {trace, operation, tuning_}).claim(operation);
  }
  Trace prepare(Trace trace, const Picks& is_mine) const override {
    return lay_out_layers(trace, is_mine, true);
  }
  bool schedules(std::string_view /*claimant*/) const override { return false; }
  void schedule(const Assignment& /*assignment*/, Schedule& /*schedule*/) const override {}

 private:
  std::string_view name_;
  const KernelRows& rows_;
  Tuning tuning_;
};

/// The layers that go to NVIDIA's libraries, by their results.
std::map<Value, Layer> find_layers(const Assignment& assignment) {
  const Trace& trace = assignment.trace;
  const LayerFinder finder(trace, assignment.operations, assignment.needed);
  std::map<Value, Layer> layers;
  for (const Operation* operation : assignment.operations) {
    if (operation->executor == "cuda") {
      continue;
    }
    const DType dtype = trace.type(operation->operands[0]).dtype;
    const bool is_matrix =
        operation->is<prim::MatMul>() && trace.type(operation->results[0]).rank() == 2;
    Layer layer = finder.after(*operation, is_matrix && dtype != DType::F64);
    if (layers.contains(layer.result)) {  // the sum of two products, one of which is a single row
      layer = finder.after(*operation, false);
    }
    if (operation->is<prim::MatMul>() ||
        (stored_filters(trace, *operation) && trace.type(layer.result).dtype == dtype)) {
      layers[layer.result] = layer;
    }
  }
  return layers;
}

class CudaExecutor : public Executor {
 public:
  explicit CudaExecutor(Tuning tuning) : tuning_(std::move(tuning)) {}

  std::string_view name() const override { return "cuda"; }
  std::span<const KernelRow> rows() const override { return own_rows(); }
  bool runs_on_gpu() const override { return true; }
  bool specializes() const override { return true; }
  bool schedules(std::string_view claimant) const override {
    return claimant == "cuda" || claimant == "cublas" || claimant == "cudnn";
  }

  Claim claim(const Trace& trace, const Operation& operation) const override {
    if (const std::optional<Claim> claim = claim_for_loops(operation)) {
      return *claim;
    }
    return select_kernel(rows(), {trace, operation, tuning_}).claim(operation);
  }

  Trace prepare(Trace trace, const Picks& is_mine) const override {
    return lay_out_layers(trace, is_mine, false);
  }

  void schedule(const Assignment& assignment, Schedule& schedule) const override {
    const Trace& trace = assignment.trace;
    const std::map<Value, Layer> layers = find_layers(assignment);
    std::set<const Operation*> in_layers;
    for (const auto& [result, layer] : layers) {
      in_layers.insert(layer.product);
    }
    const auto policy = [&](const Operation& operation) -> std::optional<LibraryUse> {
      if (const auto found = layers.find(operation.results[0]); found != layers.end()) {
        return layer_use(trace, assignment.facts, found->second);
      }
      const Problem problem{trace, operation, tuning_};
      const KernelRow* row =
          in_layers.contains(&operation) ? nullptr : select_kernel(rows(), problem).row;
      return row != nullptr ? std::optional(use_of(*row, problem)) : std::nullopt;
    };
    for (Kernel& kernel : fuse_assignment(assignment, policy, schedule).kernels) {
      if (kernel.library_call == nullptr) {
        Step& step = add_loops(trace, tuning_.target, std::move(kernel), rows().back(), schedule);
        step.takes_expectations = !step.overwrites && !step.kernel().nests.empty();
        continue;
      }
      std::span<const KernelRow> candidates = rows();
      if (const auto found = layers.find(kernel.result); found != layers.end()) {
        kernel.operations = {kernel.library_call = found->second.product};
        candidates = kernel.library_call->is<prim::MatMul>() ? cublas_rows() : cudnn_rows();
      }
      const Problem problem{trace, *kernel.library_call, tuning_};
      add_call(problem, std::move(kernel), select_kernel(candidates, problem), schedule);
    }
  }

 private:
  Tuning tuning_;
};

}  // namespace

Executors make_cuda_executors(Precision precision) {
  const Tuning tuning{cuda_target(), precision};
  return {std::make_shared<LibraryExecutor>("cublas", cublas_rows(), tuning),
          std::make_shared<LibraryExecutor>("cudnn", cudnn_rows(), tuning),
          std::make_shared<CudaExecutor>(tuning)};
}

}  // namespace symtrace
