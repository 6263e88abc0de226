#include "compiler/calibration/calibrator.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "compiler/calibration/calls.h"
#include "compiler/calibration/fitting.h"
#include "compiler/calibration/sweep.h"
#include "compiler/support/digest.h"
#include "compiler/support/text.h"
#include "compiler/trace/calibrated.h"

namespace symtrace::calibration {
namespace {

using Clock = std::chrono::steady_clock;

std::string progress_line(double done, Clock::time_point start) {
  constexpr double kLeastDone = 0.01;  // to judge the pace by
  constexpr double kMostSeconds = 90;
  const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
  const double left = seconds * std::max(1 - done, 0.0) / std::max(done, kLeastDone);
  const std::string estimate = left > kMostSeconds
                                   ? fmt::format(", about {:.0f} min left", left / 60)
                                   : fmt::format(", about {:.0f} s left", std::ceil(left));
  return fmt::format("calibrating: {:.0f}%{}", 100 * std::min(done, 1.0),
                     done < kLeastDone ? "" : estimate);
}

class CompileCalibrator : public Calibrator {
 public:
  explicit CompileCalibrator(CalibrationOptions options)
      : options_(std::move(options)), flags_(options_.flags, options_.entries) {}

  void select(const std::string& entry, const Trace& imported) override {
    if (std::exchange(entry_, entry) != entry) {
      calls_ = flags_.calls_of(entry, imported);
    }
  }

  bool has_news_for(const std::string& entry) const override {
    const auto [first, last] = left_plain_.equal_range(entry);
    return std::any_of(first, last, [&](const auto& each) { return is_fitted(each.second); });
  }

  void insist_all_used() const override { flags_.insist_all_used(); }
  bool was_asked() const override { return numerics_.has_value(); }
  std::vector<std::filesystem::path> files() const override { return flags_.files(); }

  std::string observe(const Trace& trace, const std::vector<Value>& values,
                      const std::function<void(Value, std::span<const Sample>)>& see) override {
    Interpreter interpreter(trace, numerics());
    std::vector<Run> runs = start_runs(trace);
    if (runs.empty()) {
      return why_no_runs();
    }
    std::vector<Value> reached = values;
    std::erase_if(
        reached, [&](Value value) { return interpreter.position_of(value) > interpreter.limit(); });
    std::ranges::sort(
        reached, {}, [&](Value value) { return std::pair(interpreter.position_of(value), value); });
    Sweep sweep(interpreter, std::move(runs), reached);
    const Clock::time_point start = Clock::now();
    for (size_t index = 0; index < reached.size(); ++index) {
      sweep.advance(interpreter.position_of(reached[index]));
      if (index == 0 || reached[index] != reached[index - 1]) {
        show(trace, sweep, reached[index], see);
      }
      sweep.forget(reached[index]);
      options_.on_progress(progress_line((index + 1.0) / reached.size(), start));
    }
    return reached.size() == values.size() ? "" : interpreter.obstacle();
  }

  std::vector<float> constant(const Trace& trace, Value value) override {
    const Buffer buffer =
        numerics().dense(Interpreter(trace, numerics()).read({}, value), DType::F32);
    return {buffer.elements<float>(), buffer.elements<float>() + buffer.count()};
  }

  std::vector<LayerFit> fit(Trace& trace, const std::vector<LayerToFit>& layers) override {
    Interpreter interpreter(trace, numerics());
    std::vector<std::string> identities;
    std::vector<Matrix> matrices;
    std::map<std::string, size_t> places;
    for (const LayerToFit& layer : layers) {
      const Buffer weights = interpreter.read({}, layer.product->operands[1]);
      const std::string& identity = identities.emplace_back(identity_of(weights));
      if (is_fitted(identity)) {
        continue;
      }
      if (places.try_emplace(identity, matrices.size()).second) {
        matrices.push_back({.name = fmt::format("{}{}", kCalibratedPrefix, matrix_count_++),
                            .depth = weights.shape[0],
                            .columns = weights.shape[1],
                            .outcome = &(outcomes_[identity] = {})});
      }
      matrices[places[identity]].layers.push_back(&layer);
    }
    fit_new(interpreter, matrices);

    auto metadata = std::make_shared<Metadata>(*trace.metadata);
    std::vector<LayerFit> fits;
    for (const std::string& identity : identities) {
      const Outcome& outcome = outcomes_.at(identity);
      fits.push_back(outcome.fit);
      metadata->weights.insert(outcome.weights.begin(), outcome.weights.end());
      if (!is_fitted(identity)) {
        left_plain_.emplace(entry_, identity);
      }
    }
    trace.metadata = std::move(metadata);
    return fits;
  }

 private:
  Numerics& numerics() { return numerics_ ? *numerics_ : numerics_.emplace(); }

  bool is_fitted(const std::string& identity) const {
    const auto found = outcomes_.find(identity);
    return found != outcomes_.end() && std::holds_alternative<FittedLayer>(found->second.fit);
  }

  /// Entry points come from several files, so only the elements can tell that weights are the same.
  std::string identity_of(const Buffer& weights) {
    const Buffer columns = numerics().dense(weights.transposed(), weights.dtype);
    return fmt::format("{} {} {}", name_of(weights.dtype), weights.shape[0],
                       digest({columns.data, static_cast<size_t>(columns.bytes())}));
  }

  std::vector<Run> start_runs(const Trace& trace) const {
    std::vector<Run> runs;
    for (const CallInputs& call : calls_) {
      if (std::optional<Run> run = start_run(trace, call)) {
        runs.push_back(std::move(*run));
      }
    }
    return runs;
  }

  std::string why_no_runs() const {
    return fmt::format("--calibrate has no inputs for this {}",
                       calls_.empty() ? "entry point" : "variant");
  }

  void fit_new(Interpreter& interpreter, std::span<Matrix> matrices) {
    const std::vector<Run> runs = start_runs(interpreter.trace());
    if (runs.empty()) {
      for (const Matrix& matrix : matrices) {
        matrix.outcome->fit = why_no_runs();
      }
      return;
    }
    const Clock::time_point start = Clock::now();
    fit_matrices(numerics(), interpreter, runs, matrices,
                 {options_.explains,
                  [&](double done) { options_.on_progress(progress_line(done, start)); }});
  }

  void show(const Trace& trace, const Sweep& sweep, Value value,
            const std::function<void(Value, std::span<const Sample>)>& see) {
    Buffers held;
    std::vector<Sample> samples;
    for (size_t run = 0; run < sweep.size(); ++run) {
      for (const Buffer& seen : sweep.seen(run, value)) {
        const Buffer& dense = held.emplace_back(numerics().dense(seen, DType::F32));
        samples.push_back(
            {dense.shape, {dense.elements<float>(), static_cast<size_t>(dense.count())}});
        if (!std::ranges::all_of(samples.back().elements,
                                 [](float x) { return std::isfinite(x); })) {
          throw BadInput("{}: with these inputs, '{}' is not finite", sweep.name_of(run),
                         one_line(trace[value].name));
        }
      }
    }
    if (!samples.empty()) {
      see(value, samples);
    }
  }

  CalibrationOptions options_;
  CallFlags flags_;
  std::optional<Numerics> numerics_;
  std::string entry_;
  std::vector<CallInputs> calls_;
  /// By the identity of the weights.
  std::map<std::string, Outcome> outcomes_;
  /// For each entry point, identities.
  std::multimap<std::string, std::string> left_plain_;
  size_t matrix_count_ = 0;
};

}  // namespace
}  // namespace symtrace::calibration

namespace symtrace {

std::unique_ptr<Calibrator> make_calibrator(CalibrationOptions options) {
  return std::make_unique<calibration::CompileCalibrator>(std::move(options));
}

}  // namespace symtrace
