// What further rows add to the time of a step, and so which guesses are worth theirs.
#pragma once

#include <cstddef>

namespace symtrace::tasks::scheduling {

/// As shares of a step of one row. That one is bound by the bytes of the weights, so the second row
/// adds little, and each later one the time of its arithmetic. The shares differ tenfold between
/// precisions, machines and lengths of text, so they are corrected by the steps that run.
class RowCosts {
 public:
  /// Of a step of so many rows, at least one.
  float of(size_t rows) const;
  /// Takes the time of a step with one text, all of whose rows were scored.
  void learn(size_t rows, float seconds);

 private:
  static constexpr float kUsualSecond = 0.15F;
  static constexpr float kUsualLater = 0.23F;

  float second_ = kUsualSecond;
  float later_ = kUsualLater;
  float seconds_of_one_ = 0;
};

/// The tokens that a step is expected to give, for its time.
class StepWorth {
 public:
  /// `rows` are those that the step has anyway.
  StepWorth(const RowCosts& costs, size_t rows)
      : costs_(costs), rows_(rows), tokens_(static_cast<float>(rows)) {}

  /// Counts one more row, if a token with this chance raises the tokens per time.
  bool takes(float chance);

 private:
  const RowCosts& costs_;
  size_t rows_;
  float tokens_;
};

}  // namespace symtrace::tasks::scheduling
