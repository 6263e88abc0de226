// Cuts an image of a chat into the tiles that the model's encoder reads.
#pragma once

#include "runtime/tasks/folder/image.h"

namespace symtrace::tasks {

class Tiler {
 public:
  struct Grid {
    /// Both are 0 if there is only the whole image.
    int64_t rows = 0;
    int64_t columns = 0;
  };

  /// From `image` in a description.
  explicit Tiler(const Setting& steps);

  /// It refuses an image that cannot be prepared.
  Grid grid_of(const symtrace_image& image) const;
  /// Those of the grid by rows, and then the whole image.
  std::vector<Pixels> tiles_of(const symtrace_image& image) const;

 private:
  using Size = ImageSteps::Size;

  Size scaled(const symtrace_image& image) const;
  Size in_whole_tiles(Size size) const;

  ImageSteps steps_;
  /// What the longer side becomes first, or 0 if the steps are all.
  int64_t longest_ = 0;
  /// Of a tile, or 0 for no grid.
  int64_t side_ = 0;
};

}  // namespace symtrace::tasks
