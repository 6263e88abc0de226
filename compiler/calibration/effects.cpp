#include "compiler/calibration/effects.h"

#include <algorithm>
#include <cmath>
#include <queue>

namespace symtrace::calibration {

Yardstick::Yardstick(Numerics& numerics, Buffers outputs, int64_t least_scores)
    : numerics_(numerics) {
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (!is_float(outputs[index].dtype)) {
      continue;
    }
    const Buffer output = numerics.dense(outputs[index], DType::F32);
    if (output.rank() == 0 || output.shape.back() < least_scores) {
      others_[index] = output;
      continue;
    }
    const int64_t width = output.shape.back();
    for (int64_t first = 0; first < output.count(); first += width) {
      scores_[index].push_back(
          likely_classes({output.elements<float>() + first, static_cast<size_t>(width)}));
    }
  }
  if (!scores_.empty()) {
    others_.clear();  // a cache, say, which counts through later scores
  }
}

Yardstick::Row Yardstick::likely_classes(std::span<const float> scores) {
  constexpr double kMostLeftOut = 0.1;  // of the probability
  const float top = std::ranges::max(scores);
  double total = 0;
  for (const float score : scores) {
    total += std::exp(score - top);
  }
  const double least = top + std::log(total * kMostLeftOut / static_cast<double>(scores.size()));
  Row row;
  for (int64_t index = 0; index < std::ssize(scores); ++index) {
    if (const float score = scores[index]; score >= least) {
      row.push_back({index, score, static_cast<float>(std::exp(score - top) / total)});
    }
  }
  return row;
}

double Yardstick::divergence(const std::vector<Row>& rows, const Buffer& scores) const {
  const int64_t width = scores.shape.back();
  if (scores.count() != std::ssize(rows) * width) {
    return 0;
  }
  double total = 0;
  const float* changed = scores.elements<float>();
  for (const Row& row : rows) {
    double mass = 0;
    double sum = 0;
    double squares = 0;
    for (const Class& each : row) {
      const double change = changed[each.index] - each.score;
      mass += each.probability;
      sum += each.probability * change;
      squares += each.probability * change * change;
    }
    const double half_variance = (squares - sum * sum / mass) / 2;
    total += std::isfinite(half_variance) ? std::max(half_variance, 0.0) : 0;
    changed += width;
  }
  return total / static_cast<double>(rows.size());
}

double Yardstick::relative_error(const Buffer& exact, const Buffer& other) const {
  double errors = 0;
  double squares = 0;
  for (int64_t index = 0; exact.shape == other.shape && index < exact.count(); ++index) {
    const double value = exact.elements<float>()[index];
    if (const double error = other.elements<float>()[index] - value; std::isfinite(error)) {
      errors += error * error;
      squares += value * value;
    }
  }
  return squares > 0 ? errors / squares : 0;
}

double Yardstick::distance(const Buffers& outputs) const {
  double total = 0;
  for (const auto& [index, rows] : scores_) {
    total += divergence(rows, numerics_.dense(outputs[index], DType::F32));
  }
  for (const auto& [index, exact] : others_) {
    total += relative_error(exact, numerics_.dense(outputs[index], DType::F32));
  }
  return total;
}

double rounding_error(int bits) {
  // Each bit halves a step. Bytes have larger groups, and keep to bounds that cost them most of
  // one.
  constexpr double kBitsOfBytes = 7.3;
  return std::pow(0.25, bits == 8 ? kBitsOfBytes : bits);
}

std::vector<size_t> spend_bytes(const std::vector<std::vector<Option>>& choices, int64_t budget) {
  std::vector<size_t> chosen(choices.size());
  std::priority_queue<std::pair<double, size_t>> steps;  // by their gain for each byte
  const auto offer = [&](size_t index) {
    if (const size_t now = chosen[index]; now + 1 < choices[index].size()) {
      const Option from = choices[index][now];
      const Option to = choices[index][now + 1];
      steps.emplace((from.error - to.error) / static_cast<double>(to.bytes - from.bytes), index);
    }
  };
  for (size_t index = 0; index < choices.size(); ++index) {
    budget -= choices[index][0].bytes;
    offer(index);
  }
  while (!steps.empty() && steps.top().first > 0) {
    const size_t index = steps.top().second;
    steps.pop();
    const int64_t more =
        choices[index][chosen[index] + 1].bytes - choices[index][chosen[index]].bytes;
    if (more <= budget) {
      budget -= more;
      ++chosen[index];
      offer(index);
    }
  }
  return chosen;
}

}  // namespace symtrace::calibration
