// The primitives whose rows are sequences that lie end to end.
#include "runtime/common/pages.h"
#include "runtime/common/picks.h"
#include "runtime/reference/access.h"

namespace symtrace::rt::reference {
namespace {

/// One column of one head's state.
class StateColumn {
 public:
  StateColumn(const Arguments& arguments, int64_t head, int64_t column)
      : tensors_(arguments.tensors),
        has_rates_(arguments.attributes[0] != 0),
        corrects_(arguments.attributes[1] != 0),
        heads_(tensors_[1].shape[1]),
        depth_(tensors_[1].shape[2]),
        width_(tensors_[1].shape[3]),
        rows_(tensors_[4].shape[0]),
        head_(head),
        column_(column) {}

  void run(int64_t sequence) const {
    float* state = floats(0) + rows_ * heads_ * width_ + start_of(sequence);
    const int64_t source =
        std::min(elements<int64_t>(tensors_[2])[sequence], tensors_[1].shape[0] - 1);
    for (int64_t line = 0; line < depth_; ++line) {
      state[line * width_] = source < 0 ? 0 : floats(1)[start_of(source) + line * width_];
    }
    const int64_t* starts = elements<int64_t>(tensors_[3]) + sequence;
    for (int64_t row = clamped_index(starts[0], rows_ + 1); row < std::min(starts[1], rows_);
         ++row) {
      advance(row, state);
    }
  }

 private:
  float* floats(int index) const { return elements<float>(tensors_[index]); }
  int64_t start_of(int64_t slot) const {
    return (slot * heads_ + head_) * depth_ * width_ + column_;
  }

  void advance(int64_t row, float* state) const {
    const int64_t groups = tensors_[4].shape[1];
    const int64_t shared = (row * groups + head_ / (heads_ / groups)) * depth_;
    const int64_t unit = row * heads_ + head_;
    const int64_t place = unit * width_ + column_;
    double known = 0;
    for (int64_t line = 0; line < depth_; ++line) {
      const float decay =
          has_rates_ ? floats(7)[place] * floats(8)[start_of(0) + line * width_] : floats(7)[unit];
      state[line * width_] *= __builtin_expf(decay);
      known += double{state[line * width_]} * floats(5)[shared + line];
    }
    const double value =
        corrects_ ? (floats(6)[place] - known) * floats(8)[unit] : floats(6)[place];
    double sum = 0;
    for (int64_t line = 0; line < depth_; ++line) {
      state[line * width_] += static_cast<float>(floats(5)[shared + line] * value);
      sum += double{state[line * width_]} * floats(4)[shared + line];
    }
    floats(0)[place] = static_cast<float>(sum);
  }

  const Tensor* tensors_;
  bool has_rates_;
  bool corrects_;
  int64_t heads_;
  int64_t depth_;
  int64_t width_;
  int64_t rows_;
  int64_t head_;
  int64_t column_;
};

}  // namespace

void recurrence(const Arguments& arguments) {
  const Tensor& states = arguments.tensors[1];
  for (int64_t sequence = 0; sequence < arguments.tensors[2].shape[0]; ++sequence) {
    for (int64_t head = 0; head < states.shape[1]; ++head) {
      for (int64_t column = 0; column < states.shape[3]; ++column) {
        StateColumn(arguments, head, column).run(sequence);
      }
    }
  }
}

void store_rows(const Arguments& arguments) {
  const Tensor& result = arguments.tensors[0];
  const Tensor& rows = arguments.tensors[2];
  if (result.data != arguments.tensors[1].data) {
    copy_all(result, arguments.tensors[1]);
  }
  const int64_t width = Split(result, 0).inner;
  for (int64_t row = 0; row < rows.shape[0]; ++row) {
    const int64_t slot =
        clamped_index(elements<int64_t>(arguments.tensors[3])[row], result.shape[0]);
    std::copy_n(elements<float>(rows) + row * width, width, elements<float>(result) + slot * width);
  }
}

void picked_matmul(const Arguments& arguments) {
  const Tensor& result = arguments.tensors[0];
  const Tensor& left = arguments.tensors[1];
  const Tensor& pool = arguments.tensors[2];
  const int64_t* starts = elements<int64_t>(arguments.tensors[3]);
  const int64_t sequences = arguments.tensors[4].shape[0];
  for (int64_t row = 0, sequence = 0; row < result.shape[0]; ++row) {
    while (sequence + 1 < sequences && starts[sequence + 1] <= row) {
      ++sequence;
    }
    const Pick pick = Pick::of(elements<int64_t>(arguments.tensors[4]) + 3 * sequence,
                               left.shape[1], result.shape[1], pool.shape[0]);
    for (int64_t column = 0; column < result.shape[1]; ++column) {
      double sum = 0;
      for (int64_t step = 0; column < pick.columns && step < pick.depth; ++step) {
        sum += double{elements<float>(left)[row * left.shape[1] + step]} *
               elements<float>(pool)[pick.place_of(step, column)];
      }
      elements<float>(result)[row * result.shape[1] + column] = static_cast<float>(sum);
    }
  }
}

}  // namespace symtrace::rt::reference
