#include "compiler/calibration/fitting.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/calibration/effects.h"
#include "compiler/calibration/rounding.h"

namespace symtrace::calibration {
namespace {

const LayerToFit& first_layer(const Unit& unit) {
  return *unit.matrices[0]->layers[0];
}

/// The same for a layer and its likes in the other blocks of a model.
std::string role_of(const Unit& unit) {
  std::string path = first_layer(unit).product->origin->module_path();
  std::erase_if(path, [](unsigned char letter) { return std::isdigit(letter) != 0; });
  return fmt::format("{} {} {}", path, unit.matrices[0]->depth, unit.matrices[0]->columns);
}

/// Units that were not measured get the geometric mean of their nearest likes on either side.
void fill_gaps(const std::vector<Unit*>& likes) {
  std::vector<std::optional<double>> later(likes.size() + 1);
  for (size_t index = likes.size(); index-- > 0;) {
    later[index] = likes[index]->effect ? likes[index]->effect : later[index + 1];
  }
  std::optional<double> earlier;
  for (size_t index = 0; index < likes.size(); ++index) {
    std::optional<double>& effect = likes[index]->effect;
    earlier = effect ? effect : earlier;
    const double before = earlier.value_or(later[index].value_or(0));
    effect = std::sqrt(before * later[index].value_or(before));
  }
}

class Fitter {
 public:
  Fitter(Numerics& numerics, Interpreter& interpreter, const std::vector<Run>& runs,
         std::span<Matrix> matrices, const FittingOptions& options)
      : numerics_(numerics),
        interpreter_(interpreter),
        runs_(runs),
        options_(options),
        families_(find_families(interpreter, matrices)) {
    std::erase_if(families_, [&](const Family& family) {
      for (Matrix* matrix : family.matrices()) {
        if (family.ready > interpreter.limit()) {
          matrix->outcome->fit = interpreter.obstacle() + ", which comes before it";
        }
      }
      return family.ready > interpreter.limit();
    });
  }

  void run() {
    bool has_choice = false;
    for (Matrix* matrix : all_matrices()) {
      const LayerToFit& layer = *matrix->layers[0];
      has_choice = has_choice || layer.plain != layer.formats[0];
    }
    const bool measures = (has_choice || options_.explains) && interpreter_.obstacle().empty();
    chooses_ = has_choice && measures;
    for (Matrix* matrix : all_matrices()) {
      matrix->format = chooses_ ? matrix->layers[0]->asked : matrix->layers[0]->plain;
    }
    for (const Family& family : families_) {
      work_ += (chooses_ ? 1 + kSecondSweep : 1) * family.elements();
    }
    if (measures && !families_.empty()) {
      choose_probe();
      plan_measurements();
    }
    sweep(1);
    if (!yardstick_) {
      return;
    }
    for (const auto& [role, likes] : units_by_role()) {
      fill_gaps(likes);
    }
    yardstick_.reset();
    if (chooses_) {
      choose_formats();
      sweep(kSecondSweep);
    }
    note_shares();
  }

 private:
  /// Of the time of the first. It runs all the layers, and rounds some.
  static constexpr double kSecondSweep = 0.7;

  std::vector<Matrix*> all_matrices() const {
    std::vector<Matrix*> all;
    for (const Family& family : families_) {
      all = joined(std::move(all), family.matrices());
    }
    return all;
  }

  std::map<std::string, std::vector<Unit*>> units_by_role() {
    std::map<std::string, std::vector<Unit*>> roles;
    for (Family& family : families_) {
      for (Unit& unit : family.units) {
        roles[role_of(unit)].push_back(&unit);
      }
    }
    return roles;
  }

  /// The smallest call that is not tiny beside the rest.
  void choose_probe() {
    constexpr double kLeastShare = 1.0 / 128;
    std::vector<double> sizes;
    for (const Run& run : runs_) {
      sizes.push_back(1);
      for (const auto& [value, input] : run.values) {
        sizes.back() += static_cast<double>(input.count());
      }
    }
    const double total = std::accumulate(sizes.begin(), sizes.end(), 0.0);
    const double least = std::min(total * kLeastShare, std::ranges::max(sizes));
    probe_ = std::ranges::min_element(sizes, {},
                                      [&](double size) { return size < least ? total : size; }) -
             sizes.begin();
    probe_share_ = sizes[probe_] / total;
  }

  /// Where measuring every unit would take much longer than a sweep, some stand for their likes.
  void plan_measurements() {
    constexpr int64_t kLeastScores = 1000;
    constexpr double kAlwaysAffordable = 4e12;  // operations
    constexpr double kMostSweeps = 1.5;
    int64_t widest = 0;
    double all = 0;
    for (const Matrix* matrix : all_matrices()) {
      widest = std::max(widest, matrix->depth);
      all += static_cast<double>(matrix->depth * matrix->columns);
    }
    const double before = numerics_.operations();
    yardstick_.emplace(numerics_, interpreter_.finish(runs_[probe_]),
                       std::max(kLeastScores, widest + 1));
    const double one_run = numerics_.operations() - before;

    std::map<const Unit*, double> ahead;  // the weights that a run from there on multiplies
    double left = all;
    double needed = 0;
    for (const Family& family : families_) {
      for (const Unit& unit : family.units) {
        ahead[&unit] = family.start == 0 ? all : left;
        needed += ahead[&unit] / all * one_run;
      }
      left -= family.elements();
      starts_.insert(family.start);
    }
    const auto stride = static_cast<size_t>(
        1 + needed / std::max(kAlwaysAffordable, kMostSweeps * one_run / probe_share_));
    for (const auto& [role, likes] : units_by_role()) {
      for (size_t index = 0; index < likes.size(); ++index) {
        if (index % stride == 0 || index + 1 == likes.size()) {
          work_ += to_measure_[likes[index]] = kSecondSweep * probe_share_ * ahead[likes[index]];
        }
      }
    }
    lagging_ = runs_[probe_];
  }

  /// Rounds the matrices that are not yet in their formats.
  void sweep(double cost) {
    constexpr double kLargestLeftOut = 0.25;
    std::vector<std::pair<Family*, std::vector<Matrix*>>> due;
    std::vector<Value> watched;
    for (Family& family : families_) {
      std::vector<Matrix*> matrices = family.matrices();
      std::erase_if(matrices, [&](const Matrix* matrix) {
        return family.smoothing &&
               (matrix->fitted() == nullptr || matrix->fitted()->format == matrix->format);
      });
      watched =
          joined(std::move(watched), matrices.empty() ? std::vector<Value>() : family.watched());
      due.emplace_back(&family, std::move(matrices));
    }
    // Weights look better than they are on the rows that they were fitted to.
    const bool leaves_out = yardstick_ && chooses_ && probe_share_ <= kLargestLeftOut;
    Sweep sweep(interpreter_, runs_, watched);
    for (const auto& [family, matrices] : due) {
      Restored restored = room_to_restore(*family);
      if (!matrices.empty()) {
        sweep.advance(family->ready);
        round_family(numerics_, interpreter_, *family, matrices, sweep,
                     leaves_out ? std::optional(probe_) : std::nullopt, restored);
        for (const Value value : family->watched()) {
          sweep.forget(value);
        }
      }
      report(cost * family->elements());
      if (yardstick_) {
        measure(*family, restored);
      }
    }
  }

  Restored room_to_restore(const Family& family) const {
    Restored restored;
    for (const Unit& unit : family.units) {
      for (const Matrix* matrix : unit.matrices) {
        if (yardstick_ && to_measure_.contains(&unit)) {
          restored[matrix] = Buffer::make(DType::F32, {matrix->columns, matrix->depth});
        }
      }
    }
    return restored;
  }

  /// The probe as it was at a family's start. It is kept only until the last such family.
  Run probe_at(size_t start) {
    Sightings none;
    for (auto next = starts_.lower_bound(lagging_.position);
         next != starts_.end() && *next <= start; ++next) {
      interpreter_.advance(lagging_, *next, none);
      snapshots_.try_emplace(*next, lagging_);
    }
    Run run = snapshots_.at(start);
    starts_.erase(starts_.find(start));
    if (!starts_.contains(start)) {
      snapshots_.erase(start);
    }
    return run;
  }

  void measure(Family& family, const Restored& restored) {
    const Run probe = probe_at(family.start);
    for (Unit& unit : family.units) {
      Run changed = probe;
      for (const Matrix* matrix : unit.matrices) {
        for (const LayerToFit* layer : matrix->layers) {
          if (const auto found = restored.find(matrix); found != restored.end()) {
            changed.values[layer->product->operands[1]] = found->second.transposed();
            if (layer->table) {
              changed.values[*layer->table] = found->second;
            }
          }
        }
      }
      if (changed.values.size() > probe.values.size()) {
        unit.effect = yardstick_->distance(interpreter_.finish(std::move(changed)));
        report(to_measure_.at(&unit));
      }
    }
  }

  static double error_of(const Unit& unit, const prim::PackQuantized& format) {
    return *unit.effect * rounding_error(format.bits) /
           rounding_error(first_layer(unit).asked.bits);
  }

  /// With only the matrices that were fitted.
  std::vector<Unit> fitted_units() const {
    std::vector<Unit> units;
    for (const Family& family : families_) {
      for (Unit unit : family.units) {
        std::erase_if(unit.matrices, [](const Matrix* each) { return each->fitted() == nullptr; });
        if (!unit.matrices.empty()) {
          units.push_back(std::move(unit));
        }
      }
    }
    return units;
  }

  void choose_formats() const {
    // An effect may not show, as in a branch that the probe does not take, or in outputs that are
    // classes and not scores. Such a unit gets what it would without calibration.
    std::vector<Unit> units = fitted_units();
    for (Matrix* matrix : all_matrices()) {
      matrix->format = matrix->layers[0]->plain;
    }
    std::erase_if(units, [](const Unit& unit) { return unit.effect == 0; });
    std::vector<std::vector<Option>> choices;
    int64_t budget = 0;
    for (const Unit& unit : units) {
      std::vector<Option>& options = choices.emplace_back();
      for (const prim::PackQuantized& format : first_layer(unit).formats) {
        options.push_back({0, error_of(unit, format)});
        for (const Matrix* matrix : unit.matrices) {
          options.back().bytes += matrix->bytes_in(format);
        }
      }
      for (const Matrix* matrix : unit.matrices) {
        budget += matrix->bytes_in(matrix->layers[0]->plain);
      }
    }
    const std::vector<size_t> chosen = spend_bytes(choices, budget);
    for (size_t index = 0; index < units.size(); ++index) {
      for (Matrix* matrix : units[index].matrices) {
        matrix->format = first_layer(units[index]).formats[chosen[index]];
      }
    }
  }

  /// A unit's share is divided among its matrices by their sizes.
  void note_shares() const {
    const std::vector<Unit> units = fitted_units();
    double total = 0;
    for (const Unit& unit : units) {
      total += error_of(unit, unit.matrices[0]->format);
    }
    for (const Unit& unit : units) {
      int64_t columns = 0;
      for (const Matrix* matrix : unit.matrices) {
        columns += matrix->columns;
      }
      for (const Matrix* matrix : unit.matrices) {
        if (total > 0) {
          matrix->fitted()->share =
              error_of(unit, matrix->format) / total * matrix->columns / columns;
        }
      }
    }
  }

  void report(double work) { options_.on_progress((done_ += work) / work_); }

  Numerics& numerics_;
  Interpreter& interpreter_;
  const std::vector<Run>& runs_;
  const FittingOptions& options_;
  std::vector<Family> families_;
  bool chooses_ = false;

  size_t probe_ = 0;
  double probe_share_ = 1;  // of the elements of all inputs
  /// While effects are being measured.
  std::optional<Yardstick> yardstick_;
  /// With the work of each.
  std::map<const Unit*, double> to_measure_;
  Run lagging_;
  std::multiset<size_t> starts_;
  std::map<size_t, Run> snapshots_;

  // In elements of weights, for the first sweep.
  double work_ = 0;
  double done_ = 0;
};

}  // namespace

void fit_matrices(Numerics& numerics, Interpreter& interpreter, const std::vector<Run>& runs,
                  std::span<Matrix> matrices, const FittingOptions& options) {
  Fitter(numerics, interpreter, runs, matrices, options).run();
}

}  // namespace symtrace::calibration
