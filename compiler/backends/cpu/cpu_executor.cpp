#include "compiler/backends/cpu/cpu_executor.h"

#include "compiler/backends/cpu/loop_writer.h"
#include "compiler/backends/cpu/pack_weights.h"
#include "compiler/backends/cpu/planar_images.h"
#include "compiler/backends/cpu/roundings.h"
#include "compiler/backends/cpu/rows/rows.h"
#include "compiler/backends/cpu/separable.h"
#include "compiler/backends/cpu/vector_choices.h"
#include "compiler/backends/fused_steps.h"

namespace symtrace {
namespace {

using Picks = std::function<bool(const Operation&)>;

/// That of generated loops is the last.
const KernelRows& cpu_rows() {
  static const KernelRows all = [] {
    KernelRows rows;
    for (const auto family :
         {product_rows, convolution_rows, attention_rows, page_rows, sequence_rows, resampling_rows,
          ordering_rows, scatter_rows, transform_rows, quantized_rows, byte_image_rows}) {
      rows = joined(std::move(rows), family());
    }
    rows.push_back({.name = "loops",
                    .pattern = Pattern::Loops,
                    .types = kAllTypes,
                    .write = write_loops_step,
                    .takes_rounding = true});
    return rows;
  }();
  return all;
}

class CpuExecutor : public Executor {
 public:
  explicit CpuExecutor(Tuning tuning) : tuning_(std::move(tuning)) {}

  std::string_view name() const override { return "cpu"; }
  std::span<const KernelRow> rows() const override { return cpu_rows(); }
  ExecutorTraits traits() const override {
    return {.is_tuned = true,
            .specializes = true,
            .multiplies_narrow = true,
            .needs_staged_reductions = true};
  }

  Claim claim(const Trace& trace, const Operation& operation) const override {
    if (const std::optional<Claim> claim = claim_for_loops(operation)) {
      return *claim;
    }
    return select_kernel(rows(), {trace, operation, tuning_}).claim(operation);
  }

  std::optional<double> cycles(const Trace& trace, const Operation& operation) const override {
    const Problem problem{trace, operation, tuning_};
    const Selection best = select_kernel(rows(), problem,
                                         operation.is<prim::Convolution>()
                                             ? possible_encodings(problem, constant_values(trace))
                                             : Encodings());
    if (best.row == nullptr) {
      return std::nullopt;
    }
    const KernelRow* likeliest = best.row;
    for (const KernelRow* row : joined(best.upgrades, {best.row})) {
      if (std::ranges::count(tuning_.preferred, row->name) != 0) {
        return 0;
      }
      // Nearly every CPU with AVX-512 or NEON has the plainest of these. Many with AVX2 lack
      // theirs.
      likeliest = row->extension && row->extension != rt::Extension::AvxVnni ? row : likeliest;
    }
    return likeliest->cost(problem).cycles / likeliest->speed;
  }

  Trace arrange(Trace trace, const Picks& is_mine) const override {
    return choose_planar_images(std::move(trace), rows(), tuning_, is_mine);
  }

  Trace prepare(Trace trace, const Picks& is_mine) const override {
    return pack_weights(trace, rows(), tuning_, is_mine);
  }

  void schedule(const Assignment& assignment, Schedule& schedule) const override {
    const Trace& trace = assignment.trace;
    std::unordered_map<const Operation*, Selection> selections;
    const auto policy = [&](const Operation& operation) -> std::optional<LibraryUse> {
      const Problem problem{trace, operation, tuning_};
      Selection selection = select_kernel(rows(), problem);
      if (selection.row == nullptr) {
        return std::nullopt;
      }
      return use_of(*(selections[&operation] = std::move(selection)).row, problem);
    };
    Fusion fusion = fuse_assignment(assignment, policy, schedule, /*shares_among_rows=*/true);
    std::vector<Value> results;
    for (Kernel& kernel : fusion.kernels) {
      results.push_back(kernel.result);
      if (const Operation* call = kernel.library_call) {
        add_call({trace, *call, tuning_}, std::move(kernel), selections.at(call), schedule);
      } else {
        add_loops(trace, tuning_.target, std::move(kernel), rows().back(), schedule);
      }
    }
    merge_separable(assignment, results, fusion.aliases, rows(), schedule);
    merge_roundings(assignment, schedule);
  }

  void plan_nests(const Trace& trace, const Facts& facts, ScheduledKernel& kernel) const override {
    schedule_nests(trace, facts, kernel);
  }

 private:
  Tuning tuning_;
};

}  // namespace

std::shared_ptr<const Executor> make_cpu_executor(Tuning tuning) {
  return std::make_shared<CpuExecutor>(std::move(tuning));
}

}  // namespace symtrace
