// The sizes of a product's blocks.
#include "runtime/kernels/gemm/blocked.h"

namespace symtrace::rt {
namespace {

constexpr int64_t kStrip = kMostPanels * kPanel;
/// With this many tasks for each thread, it no longer matters whether they divide evenly.
constexpr int64_t kEvenEnough = 16;

}  // namespace

Grid::Grid(const Workers& workers, const MatMulArguments& arguments, Cutting cutting)
    : arguments_(arguments),
      row_grain_(cutting.row_grain),
      column_grain_(larger(cutting.column_grain, arguments.epilogue.column_grain)),
      least_grain_(larger(kPanel, arguments.epilogue.column_grain)),
      matrices_(element_count(arguments.batch, arguments.batch_axes)),
      bands_(ceil_div(arguments.rows, kBlockRows)),
      strips_(ceil_div(arguments.columns, kBlockColumns)),
      // Reading a weight takes about as long as multiplying it by four rows.
      threads_(workers.useful(static_cast<double>(matrices_ * round_up(arguments.columns, kPanel)) *
                              static_cast<double>(arguments.depth) *
                              (1 + static_cast<double>(arguments.rows) / 4))) {
  if (threads_ == 1 || tasks() == 0) {
    return;
  }
  if (cutting.streams) {
    cut_for_streams();
    return;
  }
  if (!cutting.packs_rows) {
    cut_narrow();
  }
  cut_evenly();
}

/// Each task starts its streams cold, so there are as few as give the threads equal shares.
void Grid::cut_for_streams() {
  const int64_t wanted = ceil_div(round_up(tasks(), threads_), matrices_ * bands_);
  const bool divides = ceil_div(arguments_.columns, kStrip) % wanted == 0;
  column_grain_ = divides || wanted >= 4 * threads_ ? larger(least_grain_, kStrip) : least_grain_;
  strips_ = smaller(wanted, ceil_div(arguments_.columns, column_grain_));
}

/// Tasks that do not copy their rows lose nothing by being narrow.
void Grid::cut_narrow() {
  const bool has_many = matrices_ * bands_ * arguments_.columns >= kEvenEnough * threads_ * kStrip;
  column_grain_ = larger(column_grain_, kStrip);
  strips_ = ceil_div(arguments_.columns, larger(column_grain_, has_many ? 2 * kStrip : kStrip));
}

void Grid::cut_evenly() {
  constexpr int64_t kLeastPerThread = 2;
  for (;;) {
    const int64_t height = arguments_.rows / bands_;
    const int64_t width = arguments_.columns / strips_;
    // Each task reads its rows, so narrow ones cost more than a finer balance gains.
    const int64_t per_thread = width < kBlockColumns && height > row_grain_ ? 1 : kLeastPerThread;
    if (tasks() >= threads_ * (tasks() % threads_ == 0 ? per_thread : kEvenEnough)) {
      return;
    }
    if (width >= 2 * column_grain_ && width >= height) {
      ++strips_;
    } else if (height >= 2 * row_grain_) {
      ++bands_;
    } else if (tasks() < threads_ && column_grain_ > least_grain_) {
      column_grain_ /= 2;
    } else {
      return;
    }
  }
}

BlockTask Grid::task(int64_t index) const {
  if (tasks() == 1) {
    return {0, {0, arguments_.rows}, {0, arguments_.columns}};
  }
  const int64_t band = index / strips_;
  return {band / bands_, part_of(arguments_.rows, row_grain_, bands_, band % bands_),
          part_of(arguments_.columns, column_grain_, strips_, index % strips_)};
}

}  // namespace symtrace::rt
