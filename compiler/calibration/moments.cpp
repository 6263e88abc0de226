#include "compiler/calibration/moments.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <numeric>

namespace symtrace::calibration {
namespace {

using RowMajor = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// Of an f32 matrix whose rows are dense.
Eigen::Map<RowMajor, 0, Eigen::OuterStride<>> as_matrix(const Buffer& buffer) {
  return {buffer.elements<float>(), buffer.shape[0], buffer.shape[1],
          Eigen::OuterStride<>(buffer.strides[0])};
}

/// Rows of a power of two would share their cache sets.
Buffer make_matrix(int64_t rows, int64_t columns) {
  return Buffer::zeros(DType::F32, {rows, columns | rt::kPanel}).sliced(1, 0, columns);
}

Buffer block_of(const Buffer& matrix, int64_t row, int64_t rows, int64_t column) {
  return matrix.sliced(0, row, rows).sliced(1, column, matrix.shape[1] - column);
}

/// The moments of one group of inputs with another, as the product will see them.
class MomentTile {
 public:
  MomentTile(const Buffer& moments, const std::vector<float>& smoothing,
             const prim::PackQuantized& format, int64_t first, int64_t second) {
    const auto upper = as_matrix(moments);
    const int64_t count = format.group;
    float across[rt::kLargestGroup];
    for (int64_t row = 0; row < count; ++row) {
      const int64_t one = first * count + row;
      for (int64_t column = 0; column < count; ++column) {
        const int64_t other = second * count + column;
        across[column] = upper(std::min(one, other), std::max(one, other)) *
                         (smoothing.empty() ? 1 : smoothing[one] * smoothing[other]);
      }
      if (format.rotates) {
        rt::rotate(across, count);
      }
      for (int64_t column = 0; column < count; ++column) {
        transposed_[column][row] = across[column];
      }
    }
    for (int64_t column = 0; format.rotates && column < count; ++column) {
      rt::rotate(transposed_[column], count);
    }
  }

  float operator()(int64_t row, int64_t column) const { return transposed_[column][row]; }

 private:
  float transposed_[rt::kLargestGroup][rt::kLargestGroup];
};

std::vector<int64_t> rising_order(std::span<const float> keys) {
  std::vector<int64_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t index) { return keys[index]; });
  return order;
}

std::vector<int64_t> weakest_first(const Buffer& moments, const std::vector<float>& smoothing,
                                   const prim::PackQuantized& format) {
  std::vector<float> energies;
  std::vector<float> totals(moments.shape[0] / format.group);
  for (int64_t group = 0; group < std::ssize(totals); ++group) {
    const MomentTile tile(moments, smoothing, format, group, group);
    for (int64_t input = 0; input < format.group; ++input) {
      totals[group] += energies.emplace_back(tile(input, input));
    }
  }
  std::vector<int64_t> order;
  for (const int64_t group : rising_order(totals)) {
    const int64_t first = group * format.group;
    for (const int64_t input : rising_order(std::span(energies).subspan(first, format.group))) {
      order.push_back(first + input);
    }
  }
  return order;
}

/// Replaces the upper triangle by R, where the matrix was R'R. Eigen factors the blocks on the
/// diagonal, in f64, and the rest is products.
bool factor_in_place(Numerics& numerics, const Buffer& matrix) {
  constexpr int64_t kBlock = 96;
  const int64_t size = matrix.shape[0];
  const Buffer copy = make_matrix(kBlock, size);
  for (int64_t first = 0; first < size; first += kBlock) {
    const int64_t count = std::min(kBlock, size - first);
    const Buffer above = block_of(matrix, 0, first, first);
    const Buffer band = block_of(matrix, first, count, first);
    numerics.multiply(above.sliced(1, 0, count).transposed(), above, band, Into::Subtract);
    const Eigen::LLT<Eigen::MatrixXd, Eigen::Upper> corner(
        Eigen::MatrixXd(as_matrix(band).leftCols(count).cast<double>()));
    if (corner.info() != Eigen::Success) {
      return false;
    }
    Eigen::MatrixXd inverse = Eigen::MatrixXd::Identity(count, count);
    corner.matrixL().solveInPlace(inverse);
    const Buffer left = Buffer::make(DType::F32, {count, count});
    const Buffer rest = block_of(matrix, first, count, first + count);
    const Buffer right = block_of(copy, 0, count, first + count);
    as_matrix(left) = inverse.cast<float>();
    as_matrix(right) = as_matrix(rest);
    numerics.multiply(left, right, rest);
    as_matrix(band).leftCols(count) = Eigen::MatrixXd(corner.matrixU()).cast<float>();
  }
  return true;
}

}  // namespace

float median_of(std::vector<float> values) {
  std::erase_if(values, [](float value) { return !(value > 0 && std::isfinite(value)); });
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return values.empty() ? 1 : *middle;
}

void Rows::add(const Buffer& matrix) {
  const auto rows = as_matrix(
      matrices_.emplace_back(numerics_.dense(matrix).reshaped({matrix.shape[0], depth_}).value()));
  for (const auto& row : rows.rowwise()) {
    count_ += std::isfinite(norms_.emplace_back(row.norm())) ? 1 : 0;
  }
}

void Rows::for_each_batch(const std::function<void(const Buffer&)>& visit) const {
  constexpr int64_t kBatchRows = 3 * rt::kBlockDepth;
  // In a language model a few rows are thousands of times as long as the rest, and so are the rows
  // that their errors are added to. They must not hide all others.
  constexpr float kLongest = 4;
  const float usual = median_of(norms_);
  const Buffer batch = make_matrix(std::min(kBatchRows, count_), depth_);
  int64_t filled = 0;
  auto norm = norms_.begin();
  for (const Buffer& matrix : matrices_) {
    for (int64_t row = 0; row < matrix.shape[0]; ++row, ++norm) {
      if (std::isfinite(*norm)) {
        as_matrix(batch).row(filled++) =
            as_matrix(matrix).row(row) / std::max(usual, *norm / kLongest);
      }
      if (filled == kBatchRows) {
        visit(batch);
        filled = 0;
      }
    }
  }
  visit(batch.sliced(0, 0, filled));
}

std::vector<float> Rows::energies() const {
  std::vector<float> sums(depth_);
  Eigen::Map<Eigen::RowVectorXf> totals(sums.data(), depth_);
  for_each_batch([&](const Buffer& batch) {
    for (int64_t row = 0; row < batch.shape[0]; ++row) {
      totals += as_matrix(batch).row(row).cwiseAbs2();
    }
  });
  constexpr float kUnseenRows = 64;
  const auto count = static_cast<float>(std::max<int64_t>(count_, 1));
  totals = (totals.array() + kUnseenRows * median_of(sums) / count) / count;
  return sums;
}

Buffer Rows::moments() const {
  const Buffer sums = make_matrix(depth_, depth_);
  const int64_t band = rt::round_up(depth_ / 12 + 1, rt::kBlockRows);
  for_each_batch([&](const Buffer& batch) {
    for (int64_t first = 0; first < depth_; first += band) {
      const int64_t count = std::min(band, depth_ - first);
      numerics_.multiply(batch.sliced(1, first, count).transposed(),
                         batch.sliced(1, first, depth_ - first),
                         block_of(sums, first, count, first), Into::Add);
    }
  });
  // Some of each input's own energy keeps the factor within f32's digits. The rest stands for the
  // inputs that were not seen: a share, and more as the rows get few beside the depth.
  constexpr float kOwn = 1e-3F;
  constexpr float kShare = 0.02F;
  constexpr float kUnseen = 0.5F;
  auto matrix = as_matrix(sums);
  const Eigen::VectorXf diagonal = matrix.diagonal();
  matrix /= median_of({diagonal.begin(), diagonal.end()});
  matrix.diagonal() *= 1 + kOwn;
  matrix.diagonal().array() += kShare + kUnseen * depth_ / std::max<int64_t>(count_, 1);
  return sums;
}

std::optional<Feedback> plan_feedback(Numerics& numerics, const Buffer& moments,
                                      const std::vector<float>& smoothing,
                                      const prim::PackQuantized& format) {
  const int64_t depth = moments.shape[0];
  const int64_t count = format.group;
  Feedback feedback{weakest_first(moments, smoothing, format), make_matrix(depth, depth)};
  const std::vector<int64_t>& order = feedback.order;
  auto factor = as_matrix(feedback.factor);
  numerics.for_each(depth / count, [&](int64_t group) {
    const int64_t top = group * count;
    for (int64_t left = top; left < depth; left += count) {
      const MomentTile tile(moments, smoothing, format, order[top] / count, order[left] / count);
      for (int64_t row = top; row < top + count; ++row) {
        for (int64_t column = left; column < left + count; ++column) {
          factor(row, column) = tile(order[row] & (count - 1), order[column] & (count - 1));
        }
      }
    }
  });
  if (!factor_in_place(numerics, feedback.factor)) {
    return std::nullopt;
  }
  for (int64_t place = 0; place < depth; ++place) {
    const float pivot = factor(place, place);
    feedback.costs.push_back(pivot * pivot);
    factor.row(place).tail(depth - place) /= pivot;
  }
  return feedback;
}

}  // namespace symtrace::calibration
