#include "compiler/calibration/rounding.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/calibration/moments.h"
#include "compiler/support/files.h"
#include "compiler/support/text.h"

namespace symtrace::calibration {
namespace {

double mean_of(const std::vector<float>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

/// For each input, the sum of the squares of its weights.
std::vector<float> strengths_of(Numerics& numerics, const Buffer& weights) {
  constexpr int64_t kBand = 64;
  std::vector<float> sums(weights.shape[0]);
  for (int64_t first = 0; first < weights.shape[1]; first += kBand) {
    const int64_t count = std::min(kBand, weights.shape[1] - first);
    const Buffer band = numerics.dense(weights.sliced(1, first, count).transposed());
    for (const float* row = band.elements<float>(); row < band.elements<float>() + band.count();
         row += sums.size()) {
      for (size_t input = 0; input < sums.size(); ++input) {
        sums[input] += row[input] * row[input];
      }
    }
  }
  return sums;
}

/// Both factors of a product are rounded in steps that follow the length of a group. So its error
/// goes as the inputs' energy times the weights', summed over the groups. That is least where each
/// input is as strong as its weights. Gives nothing if it would not repay one more multiplication.
std::vector<float> smoothing_for(std::vector<float> energies, std::vector<float> strengths,
                                 int64_t group) {
  constexpr double kLeastGain = 1.2;
  constexpr float kWeakest = 0.05F;  // of the median; such an input may be stronger elsewhere
  for (std::vector<float>* values : {&energies, &strengths}) {
    const float median = median_of(*values);
    for (float& value : *values) {
      value = std::max(value / median, kWeakest);
    }
  }
  std::vector<float> smoothing;
  double before = 0;
  double after = 0;
  for (size_t first = 0; first < energies.size(); first += group) {
    double energy = 0;
    double strength = 0;
    double both = 0;
    for (size_t input = first; input < first + group; ++input) {
      energy += energies[input];
      strength += strengths[input];
      both += std::sqrt(double{energies[input]} * strengths[input]);
      smoothing.push_back(std::sqrt(std::sqrt(strengths[input] / energies[input])));
    }
    before += energy * strength;
    after += both * both;
  }
  return before >= kLeastGain * after ? smoothing : std::vector<float>();
}

/// Moves the elements to a file that has no name, so that the system may page them out.
WeightData spilled(const Buffer& buffer) {
  const std::string parent = environment("TMPDIR");
  const TemporaryFolder folder(parent.empty() ? "/tmp" : parent);
  write_file(folder.path() / "fitted", {buffer.data, static_cast<size_t>(buffer.bytes())});
  const auto file = std::make_shared<const MappedFile>(folder.path() / "fitted");
  return dense_weight(file, file->bytes().data(),
                      {buffer.dtype, {buffer.shape.begin(), buffer.shape.end()}});
}

class FamilyRounder {
 public:
  FamilyRounder(Numerics& numerics, Family& family, const Sweep& sweep, Restored& restored)
      : numerics_(numerics),
        family_(family),
        sweep_(sweep),
        restored_(restored),
        eldest_(*family.matrices()[0]) {}

  void run(Interpreter& interpreter, const std::vector<Matrix*>& matrices,
           std::optional<size_t> left_out) {
    left_out_ = left_out && rows_without(left_out) > 0 ? left_out : std::nullopt;
    if (rows_without(left_out_) == 0) {
      return restored_.clear();
    }
    for (Matrix* matrix : matrices) {
      works_.push_back({matrix, interpreter.read({}, matrix->weights())});
    }
    Rows rows = rows_of(std::nullopt);
    if (rows.count() == 0) {
      throw BadInput("--calibrate: with these inputs, no row that reaches {} is finite",
                     one_line(eldest_.layers[0]->product->origin->describe()));
    }
    if (!family_.smoothing) {
      family_.smoothing = examine_weights(rows);
    }
    for (int64_t expert = 0; expert < family_.experts; ++expert) {
      round_expert(expert, family_.experts == 1 ? rows.moments() : rows_of(expert).moments());
    }
    for (Work& work : works_) {
      conclude(work);
    }
  }

 private:
  struct Work {
    Matrix* matrix;
    Buffer weights;
    Buffer integers = Buffer::make(DType::I8, {matrix->columns, matrix->depth});
    Buffer scales =
        Buffer::make(DType::BF16, {matrix->columns, matrix->depth / matrix->format.group});
    std::string fault;
  };

  int64_t rows_without(std::optional<size_t> left_out) const {
    int64_t count = 0;
    for (size_t run = 0; run < sweep_.size(); ++run) {
      for (const Family::Source& source : family_.sources) {
        for (const Buffer& matrix : sweep_.seen(run, source.rows)) {
          count += run == left_out ? 0 : matrix.shape[0];
        }
      }
    }
    return count;
  }

  /// Those of one expert, or of all.
  Rows rows_of(std::optional<int64_t> expert) const {
    Rows rows(numerics_, eldest_.depth);
    for (size_t run = 0; run < sweep_.size(); ++run) {
      for (const Family::Source& source : family_.sources) {
        const Buffers& matrices = sweep_.seen(run, source.rows);
        for (size_t index = 0; run != left_out_ && index < matrices.size(); ++index) {
          rows.add(expert ? rows_of_expert(matrices[index], sweep_.seen(run, *source.ends), index,
                                           *expert)
                          : matrices[index]);
        }
      }
    }
    return rows;
  }

  /// Ends that were worked out outside a loop serve all its trips.
  Buffer rows_of_expert(const Buffer& matrix, const Buffers& all_ends, size_t trip,
                        int64_t expert) const {
    if (all_ends.empty()) {
      return matrix.sliced(0, 0, 0);
    }
    const Buffer ends = numerics_.dense(all_ends[std::min(trip, all_ends.size() - 1)]);
    const int64_t* const end = ends.elements<int64_t>() + expert;
    const int64_t first = std::clamp<int64_t>(expert == 0 ? 0 : end[-1], 0, matrix.shape[0]);
    return matrix.sliced(0, first, std::clamp(*end, first, matrix.shape[0]) - first);
  }

  /// Gives the smoothing. That goes with the rounding of activations, which is when formats rotate.
  std::vector<float> examine_weights(const Rows& rows) {
    constexpr double kFarthest = 1e20;  // of a mean square, so that the costs stay within f32
    std::vector<float> strengths(eldest_.depth);
    for (Work& work : works_) {
      const std::vector<float> own = strengths_of(numerics_, work.weights);
      const double mean = mean_of(own) / static_cast<double>(work.matrix->columns);
      if (!(mean > 1 / kFarthest && mean < kFarthest)) {
        work.fault = "its weights are zero, huge or not finite";
        continue;
      }
      for (size_t input = 0; input < own.size(); ++input) {
        strengths[input] += static_cast<float>(own[input] / mean);
      }
    }
    return eldest_.format.rotates ? smoothing_for(rows.energies(), strengths, eldest_.format.group)
                                  : std::vector<float>();
  }

  void round_expert(int64_t expert, const Buffer& moments) {
    std::optional<Feedback> feedback;
    int planned_group = 0;
    for (Work& work : works_) {
      const prim::PackQuantized& format = work.matrix->format;
      if (std::exchange(planned_group, format.group) != format.group) {
        feedback.reset();
        feedback = plan_feedback(numerics_, moments, *family_.smoothing, format);
      }
      if (work.fault.empty() && !(feedback && round_columns(work, expert, *feedback))) {
        work.fault = "its inputs differ too much in size";
      }
    }
  }

  bool round_columns(const Work& work, int64_t expert, const Feedback& feedback) {
    const Matrix& matrix = *work.matrix;
    const int64_t columns = matrix.columns / family_.experts;
    const auto own = [&](const Buffer& all) { return all.sliced(0, expert * columns, columns); };
    const auto restored = restored_.find(&matrix);
    return numerics_.kernels().round_with_feedback(
        numerics_.workers(rt::calibration::feedback_scratch_bytes(matrix.depth)),
        {.depth = matrix.depth,
         .columns = columns,
         .bits = matrix.format.bits,
         .group = matrix.format.group,
         .rotates = matrix.format.rotates,
         .weights = strided(own(work.weights.transposed()).transposed()),
         .smoothing = family_.smoothing->empty() ? nullptr : family_.smoothing->data(),
         .order = feedback.order.data(),
         .factor = feedback.factor.elements<float>(),
         .factor_step = feedback.factor.strides[0],
         .costs = feedback.costs.data(),
         .integers = own(work.integers).elements<int8_t>(),
         .scales = own(work.scales).elements<rt::BFloat16>(),
         .restored =
             restored != restored_.end() ? own(restored->second).elements<float>() : nullptr});
  }

  void conclude(const Work& work) {
    const Matrix& matrix = *work.matrix;
    Outcome& outcome = *matrix.outcome = {work.fault};
    if (!work.fault.empty()) {
      restored_.erase(&matrix);
      return;
    }
    const auto keep = [&](const std::string& key, const WeightData& weight) {
      outcome.weights[key] = weight;
      return prim::Weight{key, weight.type.dtype, weight.type.shape};
    };
    FittedLayer fitted{matrix.format, keep(matrix.name + ".integers", spilled(work.integers)),
                       keep(matrix.name + ".scales", spilled(work.scales))};
    if (!family_.smoothing->empty()) {
      const auto held = std::make_shared<const std::vector<float>>(*family_.smoothing);
      fitted.smoothing = keep(eldest_.name + ".smoothing",
                              dense_weight(held, held->data(), {DType::F32, {matrix.depth}}));
    }
    outcome.fit = fitted;
  }

  Numerics& numerics_;
  Family& family_;
  const Sweep& sweep_;
  Restored& restored_;
  const Matrix& eldest_;
  std::optional<size_t> left_out_;
  std::vector<Work> works_;
};

}  // namespace

void round_family(Numerics& numerics, Interpreter& interpreter, Family& family,
                  const std::vector<Matrix*>& matrices, const Sweep& sweep,
                  std::optional<size_t> left_out, Restored& restored) {
  FamilyRounder(numerics, family, sweep, restored).run(interpreter, matrices, left_out);
}

}  // namespace symtrace::calibration
