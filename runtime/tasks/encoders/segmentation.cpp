// A class for each pixel of an image. The library scores a coarser grid, and each pixel takes the
// best class of a bilinear blend of that. All scores of a large image would take gigabytes.
#include <algorithm>

#include "runtime/tasks/encoders/image_encoder.h"
#include "runtime/tasks/encoders/labels.h"
#include "runtime/tasks/encoders/tasks.h"

namespace symtrace::tasks {
namespace {

/// The pixels of one axis that lie between the same two points of the grid.
struct Gap {
  size_t before;
  size_t after;
  size_t first_pixel;
  /// Of the point after, for each pixel.
  std::vector<float> shares;
};

std::vector<Gap> gaps_of(size_t points, size_t pixels) {
  const float step = static_cast<float>(points) / static_cast<float>(pixels);
  std::vector<Gap> gaps;
  for (size_t pixel = 0; pixel < pixels; ++pixel) {
    const float place = std::max(step * (static_cast<float>(pixel) + 0.5F) - 0.5F, 0.0F);
    const size_t before = std::min(static_cast<size_t>(place), points - 1);
    if (gaps.empty() || gaps.back().before != before) {
      gaps.push_back({before, std::min(before + 1, points - 1), pixel});
    }
    gaps.back().shares.push_back(std::min(place - static_cast<float>(before), 1.0F));
  }
  return gaps;
}

/// The scores at the four corners of a cell.
struct Cell {
  /// A class that another beats at every corner wins nowhere between them.
  void find_rivals(size_t classes, std::vector<size_t>& rivals) const {
    const auto leader = std::max_element(corners[0], corners[0] + classes) - corners[0];
    rivals.clear();
    for (size_t which = 0; which < classes; ++which) {
      if (std::ranges::any_of(corners,
                              [&](const float* at) { return !(at[which] < at[leader]); })) {
        rivals.push_back(which);
      }
    }
  }

  size_t best_of(std::span<const size_t> rivals, float down, float across) const {
    const auto score = [&](size_t which) {
      return (1 - down) * ((1 - across) * corners[0][which] + across * corners[1][which]) +
             down * ((1 - across) * corners[2][which] + across * corners[3][which]);
    };
    return rivals.size() == 1 ? rivals[0] : std::ranges::max(rivals, {}, score);
  }

  std::array<const float*, 4> corners;
};

class Segmenter : public ImageEncoder {
 public:
  explicit Segmenter(const Folder& folder)
      : ImageEncoder(folder, 1), classes_(folder.setting("labels")) {}

 private:
  std::unique_ptr<Results> new_results(size_t count) const override {
    return classes_.new_results(count, 0);
  }

  std::vector<float> best_classes(const BatchValues& grid, const symtrace_image& image,
                                  const Stop& stop) const {
    const size_t width = image.width;
    const size_t points = grid.extent(2);
    const auto at = [&](size_t row, size_t column) {
      return &grid[0][(row * points + column) * classes_.size()];
    };
    std::vector<float> best(width * image.height);
    std::vector<size_t> rivals;
    const std::vector all_across = gaps_of(points, width);
    for (const Gap& down : gaps_of(grid.extent(1), image.height)) {
      stop.check();
      for (const Gap& across : all_across) {
        const Cell cell{{at(down.before, across.before), at(down.before, across.after),
                         at(down.after, across.before), at(down.after, across.after)}};
        cell.find_rivals(classes_.size(), rivals);
        for (size_t row = 0; row < down.shares.size(); ++row) {
          float* pixel = &best[(down.first_pixel + row) * width + across.first_pixel];
          for (const float share : across.shares) {
            *pixel++ = static_cast<float>(cell.best_of(rivals, down.shares[row], share));
          }
        }
      }
    }
    return best;
  }

  void run_batch(const Batch& batch, const EncoderRequest& request,
                 Results& results) const override {
    const BatchValues grid =
        forward(batch.pixels, {1, kAny, kAny, std::ssize(classes_)}, request.stop);
    if (request.keeps_values) {
      return results.set_values(batch.first, grid[0], classes_.size());
    }
    const std::vector<float> best = best_classes(grid, batch.images[0], request.stop);
    results.set_values(batch.first, best, batch.images[0].width);
    std::vector<size_t> counts(classes_.size());
    for (const float which : best) {
      ++counts[static_cast<size_t>(which)];
    }
    std::vector<float> shares(counts.size());
    std::ranges::transform(counts, shares.begin(), [&](size_t count) {
      return static_cast<float>(count) / static_cast<float>(best.size());
    });
    classes_.add_best(results, batch.first, shares, counts.size() - std::ranges::count(counts, 0));
  }

  Classes classes_;
};

}  // namespace

std::shared_ptr<Task> open_segmentation(const Folder& folder) {
  return std::make_shared<Segmenter>(folder);
}

}  // namespace symtrace::tasks
