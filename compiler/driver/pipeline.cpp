#include "compiler/driver/pipeline.h"

#include "compiler/driver/artifacts.h"
#include "compiler/driver/choices.h"
#include "compiler/driver/entry_points.h"
#include "compiler/frontend/libtorch.h"
#include "compiler/passes/quantization.h"
#include "compiler/report/explanation.h"
#include "compiler/report/overview.h"
#include "compiler/support/text.h"
#include "compiler/trace/bindings.h"
#include "compiler/trace/verifier.h"
#include "compiler/weights/folding.h"
#include "compiler/weights/weights_file.h"

namespace symtrace {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> libraries_of(const std::vector<Program>& programs, const Executors& executors,
                                   const CompileOptions& options) {
  std::vector<Trace> variants;
  for (const Program& program : programs) {
    variants = joined(std::move(variants), program.variants);
  }
  std::vector<fs::path> all;
  for (const Trace& variant : variants) {
    for (const auto& executor : executors) {
      for (const fs::path& library : executor->libraries(variant)) {
        if (std::find(all.begin(), all.end(), library) == all.end()) {
          all.push_back(library);
        }
      }
    }
  }
  for (const fs::path& custom : all.empty() ? std::vector<fs::path>() : options.libraries) {
    all.push_back(fs::absolute(custom));
  }
  return all;
}

TargetPlans plan_programs(const std::vector<Program>& programs, const CompileOptions& options,
                          const Target& target) {
  const Executors executors = choose_executors(options, target);
  TargetPlans plans(programs.size());
  for (size_t entry = 0; entry < programs.size(); ++entry) {
    for (const Trace& variant : programs[entry].variants) {
      plans[entry].push_back(make_plan(variant, executors, target));
    }
  }
  return plans;
}

bool any_step(const std::vector<TargetPlans>& all, const std::function<bool(const Step&)>& test) {
  for (const TargetPlans& plans : all) {
    for (const VariantPlans& variants : plans) {
      for (const auto& plan : variants) {
        for (const auto& [result, step] : plan->schedule.steps) {
          if (test(step)) {
            return true;
          }
        }
      }
    }
  }
  return false;
}

bool uses_kernel(const Step& step, std::string_view name) {
  return std::ranges::any_of(
      joined(joined(step.selection.upgrades, step.merged_rows), {step.row()}),
      [&](const KernelRow* row) { return row != nullptr && row->name == name; });
}

/// The passes speak for their own flags.
std::vector<std::string> idle_flags(const CompileOptions& options, const Contents& contents) {
  std::vector<std::string> warnings;
  for (const std::string& name : options.kernels) {
    if (!any_step(contents.plans, [&](const Step& step) { return uses_kernel(step, name); })) {
      warnings.push_back(fmt::format("--kernel {} applies to no layer of this model", name));
    }
  }
  for (const fs::path& library : options.operator_libraries) {
    std::error_code ignored;
    if (std::none_of(
            contents.libraries.begin(), contents.libraries.end(),
            [&](const fs::path& used) { return fs::equivalent(used, library, ignored); })) {
      warnings.push_back(
          fmt::format("--ops {} has no operator that this model uses", library.string()));
    }
  }
  for (const std::string& pair : split(join(options.import.renames, ",", std::identity()), ',')) {
    const std::string_view name = trim(std::string_view(pair).substr(pair.find('=') + 1));
    const auto has_it = [&](const Program& program) {
      const std::vector<InputSlot> slots = bind_inputs(program.general);
      return std::any_of(slots.begin(), slots.end(), [&](const InputSlot& slot) {
        return slot.sets && slot.sets->name() == name;
      });
    };
    if (!name.empty() && std::none_of(contents.programs.begin(), contents.programs.end(), has_it)) {
      warnings.push_back(fmt::format("--rename {} names no size of any entry point", trim(pair)));
    }
  }
  const bool builds = options.artifact == Artifact::Library || options.artifact == Artifact::Object;
  if (!builds && !options.sysroot.empty()) {
    warnings.emplace_back("--sysroot has no effect, since nothing is linked");
  }
  if (!builds && options.has_weights_file) {
    warnings.emplace_back("--weights-file writes no weights, since no library is built");
  }
  if (options.precision.allows_tf32 &&
      !any_step(contents.plans, [](const Step& step) { return step.has(KernelOption::Tf32); })) {
    warnings.emplace_back(
        "--tf32 has no effect, since no product or convolution runs on cuBLASLt or cuDNN");
  }
  return warnings;
}

std::unique_ptr<Calibrator> calibrator_for(const std::vector<ModelSource>& sources,
                                           const CompileOptions& options) {
  CalibrationOptions wanted{options.calibration_inputs, {}, options.explains, options.on_progress};
  for (const ModelSource& source : sources) {
    wanted.entries.push_back(source.name);
  }
  return wanted.flags.empty() ? nullptr : make_calibrator(std::move(wanted));
}

bool convolves_integers(const Trace& trace, const Operation& operation) {
  return operation.is<prim::Convolution>() && trace.type(operation.results[0]).dtype == DType::I32;
}

}  // namespace

Trace lower_trace(Trace trace, const Executors& executors,
                  const std::function<void(const Trace&)>& on_stage, const Precision& precision,
                  Remarks& remarks, Calibration* calibration) {
  const auto advance = [&](Trace next) {
    trace = std::move(next);
    on_stage(trace);
    try {
      verify(trace);
    } catch (const InvalidTrace& error) {
      throw InternalError("the trace is invalid after '{}': {}", trace.stage, error.what());
    }
  };
  const auto advance_if_changed = [&](std::optional<Trace> next) {
    if (next) {
      advance(std::move(*next));
    }
  };
  const auto is_claimed = [&](const Trace& current, const Operation& operation) {
    return first_claimant(executors, current, operation) != nullptr;
  };
  const auto is_tuned = [&](const Operation& operation) {
    return claimant_traits(executors, trace, operation).is_tuned;
  };
  const bool optimizes = any_has(executors, &ExecutorTraits::specializes);
  const bool is_for_gpu = any_has(executors, &ExecutorTraits::runs_on_gpu);
  advance(Trace(trace));
  advance(remove_batching(trace));
  advance(remove_mutation(trace));
  if (!precision.is_strict && optimizes) {
    advance(recognize_attention(trace));
  }
  // No executor claims a convolution of integers, but it may turn out to be one of bytes.
  bool has_integer_convolutions = false;
  advance(decompose_composites(trace, [&](const Trace& current, const Operation& operation) {
    const bool waits = convolves_integers(current, operation);
    has_integer_convolutions = has_integer_convolutions || waits;
    return waits || is_claimed(current, operation);
  }));
  advance(simplify(trace));
  if (optimizes) {
    advance_if_changed(narrow_to_demand(trace, remarks));
  }
  if (precision.is_strict) {
    decline_to_unpad("--strict-math lets a NaN spread from padding", precision.skips_padding,
                     remarks);
  } else {
    advance_if_changed(unpad(trace, is_tuned, precision.skips_padding, remarks));
  }
  const auto cycles = [&](const Trace& current, const Operation& operation) {
    const Executor* const claimant = first_claimant(executors, current, operation);
    return claimant != nullptr ? claimant->cycles(current, operation) : std::nullopt;
  };
  std::set<const Origin*> left_for_bytes;
  const QuantizationContext quantization{precision,
                                         [&](const Trace& current, const Operation& operation) {
                                           return convolves_integers(current, operation)
                                                      ? executors.front()->traits()
                                                      : claimant_traits(executors, current,
                                                                        operation);
                                         },
                                         range_of_folded,
                                         remarks,
                                         calibration,
                                         cycles,
                                         &left_for_bytes};
  // The model's own integers come first, so that they are not rounded again.
  advance_if_changed(recognize_quantized(trace, quantization));
  if (has_integer_convolutions) {
    advance(decompose_composites(trace, is_claimed));
  }
  advance_if_changed(quantize(trace, quantization));
  if (!precision.is_strict && optimizes) {
    advance_if_changed(convolve_before_enlarging(trace, is_tuned));
  }
  if (optimizes) {
    advance_if_changed(merge_products(trace, is_tuned, is_for_gpu, remarks));
  }
  // After all that runs the model on its calibration inputs, which should not meet these forms.
  advance_if_changed(keep_images_in_bytes(trace, quantization));
  // Before layouts spread, so that the permutations around planar convolutions cancel.
  advance(arrange_images(trace, executors));
  advance(choose_layouts(trace));
  advance(simplify(trace));
  if (std::optional<Trace> fused = fuse_byte_images(trace)) {
    advance(std::move(*fused));
    advance(decompose_composites(trace, is_claimed));  // a pooling of bytes may have no kernel
  }
  if (any_has(executors, &ExecutorTraits::needs_staged_reductions)) {
    // After layouts, which say what lies side by side.
    advance(stage_reductions(trace, is_for_gpu));
  }
  advance_if_changed(postpone_updates(trace));
  advance(prepare_weights(trace, executors));
  advance(fold_constants(trace));
  advance(claim_operations(trace, executors));
  return trace;
}

Compiled compile(const CompileOptions& options) {
  check_outputs(options);
  const Machine machine = choose_machine(options);
  const Executors executors = choose_executors(options, machine.common());
  for (const fs::path& library : options.libraries) {
    LibTorch::instance("--load-library").load_library(library);
  }
  const std::vector<ModelSource> sources = find_models(options.models);
  std::vector<fs::path> inputs = joined(options.libraries, options.operator_libraries);
  inputs = joined(std::move(inputs), options.import.checkpoint_files);
  for (const ModelSource& source : sources) {
    inputs.push_back(source.file);
  }
  const std::unique_ptr<Calibrator> calibrator = calibrator_for(sources, options);
  if (calibrator != nullptr) {
    inputs = joined(std::move(inputs), calibrator->files());
  }
  std::optional<PendingFile> output;
  if (!options.output.empty()) {
    output.emplace(options.output);
  }

  Compiled result{lower_entry_points(sources, executors, options, calibrator.get())};
  Contents contents{.programs = programs_of(result.entries), .machine = machine};
  for (const Target& target : machine.targets) {
    contents.plans.push_back(plan_programs(contents.programs, options, target));
  }
  for (size_t entry = 0; entry < result.entries.size(); ++entry) {
    const Plan& general = *contents.plans.back()[entry].back();
    EntryPoint& own = result.entries[entry];
    own.slow_layers = slow_layers(general);
    own.explanation = options.explains ? explain(own, general, options.is_verbose) : "";
  }
  result.libraries = contents.libraries = libraries_of(contents.programs, executors, options);
  result.warnings = idle_flags(options, contents);
  if (calibrator != nullptr && !calibrator->was_asked()) {
    result.warnings.emplace_back(
        "--calibrate has no effect, since no layer that it can fit is rounded to integers");
  }
  if (!result.libraries.empty() && options.artifact == Artifact::Object) {
    throw BadInput("a model that uses --ops or the aten executor must be a shared library");
  }
  result.gpu_libraries =
      machine.gpus.empty() ? std::vector<std::string>() : gpu_libraries(contents.programs);
  contents.is_lossy = options.precision.weights != WeightFormat::AsSaved ||
                      options.precision.activations != ActivationFormat::AsSaved ||
                      options.precision.allows_tf32;
  contents.weights_layout = options.has_weights_file ? layout_digest(contents.weights) : "";
  for (const Program& program : contents.programs) {
    if (const std::string& path = program.general.metadata->weights_path; !path.empty()) {
      inputs.emplace_back(path);
    }
    const std::vector<std::string>& others = program.general.metadata->other_files;
    inputs.insert(inputs.end(), others.begin(), others.end());
  }
  write_artifacts(contents, options, output ? &*output : nullptr, inputs, result);
  return result;
}

}  // namespace symtrace
