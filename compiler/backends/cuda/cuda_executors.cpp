#include "compiler/backends/cuda/cuda_executors.h"

#include "compiler/backends/cuda/fixed_kernels.h"
#include "compiler/backends/cuda/loop_kernels.h"
#include "compiler/backends/cuda/products.h"
#include "compiler/backends/fused_steps.h"

namespace symtrace {
namespace {

using Picks = std::function<bool(const Operation&)>;

class LibraryExecutor : public Executor {
 public:
  LibraryExecutor(std::string_view name, Claim (*claim)(const Trace&, const Operation&))
      : name_(name), claim_(claim) {}

  std::string_view name() const override { return name_; }
  bool runs_on_gpu() const override { return true; }
  Claim claim(const Trace& trace, const Operation& operation) const override {
    return claim_(trace, operation);
  }
  Trace prepare(Trace trace, const Picks& is_mine) const override {
    return lay_out_layers(trace, is_mine, true);
  }
  bool schedules(std::string_view /*claimant*/) const override { return false; }
  void schedule(const Assignment& /*assignment*/, Schedule& /*schedule*/) const override {}

 private:
  std::string_view name_;
  Claim (*claim_)(const Trace&, const Operation&);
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
  explicit CudaExecutor(Precision precision) : precision_(precision) {}

  std::string_view name() const override { return "cuda"; }
  bool runs_on_gpu() const override { return true; }
  bool specializes() const override { return true; }
  bool schedules(std::string_view claimant) const override {
    return claimant == "cuda" || claimant == "cublas" || claimant == "cudnn";
  }

  Claim claim(const Trace& trace, const Operation& operation) const override {
    if (const std::optional<Claim> claim = claim_for_loops(operation)) {
      return *claim;
    }
    const std::optional<std::string> refusal = tiles_refusal(trace, operation);
    return refusal ? Claim::no(*refusal) : Claim::yes();
  }

  Trace prepare(Trace trace, const Picks& is_mine) const override {
    return lay_out_layers(trace, is_mine, false);
  }

  void schedule(const Assignment& assignment, Schedule& schedule) const override {
    const Trace& trace = assignment.trace;
    for (const Operation* operation : assignment.operations) {
      if (is_sequential(*operation)) {
        schedule.steps[operation->results[0]] = sequential_step(*operation);
      }
    }
    const std::map<Value, Layer> layers = find_layers(assignment);
    std::set<const Operation*> in_layers;
    for (const auto& [result, layer] : layers) {
      in_layers.insert(layer.product);
    }
    const auto policy = [&](const Operation& operation) -> std::optional<LibraryUse> {
      if (const auto found = layers.find(operation.results[0]); found != layers.end()) {
        return layer_use(trace, assignment.facts, found->second);
      }
      const bool is_tiled = !in_layers.contains(&operation) && !tiles_refusal(trace, operation);
      return is_tiled ? std::optional(tiles_use(trace, operation)) : std::nullopt;
    };
    std::set<Value> needed = assignment.needed;
    for (Kernel& kernel : fuse_assignment(assignment, policy, needed, schedule).kernels) {
      const auto found = layers.find(kernel.result);
      if (found != layers.end()) {
        kernel.operations = {kernel.library_call = found->second.product};
      }
      Step& step = schedule.steps[kernel.result] = step_for(trace, kernel);
      if (found != layers.end()) {
        step.write = [*this, kernel, layer = found->second](HostCode& host) {
          write_layer(host, kernel, layer, precision_);
        };
      } else if (kernel.library_call != nullptr) {
        step.write = [*this, kernel](HostCode& host) { write_tiles(host, kernel, precision_); };
      } else {
        step.takes_expectations = !step.overwrites && !kernel.nests.empty();
        step.write = [kernel, base = step.overwrites](HostCode& host) {
          write_nests(host, kernel, base, launch_loops);
        };
      }
    }
  }

 private:
  Precision precision_;
};

}  // namespace

Executors make_cuda_executors(Precision precision) {
  return {std::make_shared<LibraryExecutor>("cublas", cublas_claim),
          std::make_shared<LibraryExecutor>("cudnn", cudnn_claim),
          std::make_shared<CudaExecutor>(precision)};
}

}  // namespace symtrace
