// What decides a decoder's scores besides its tokens.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "runtime/tasks/base/token.h"

namespace symtrace::tasks {

/// Dense, in the order of `shape`.
struct Pixels {
  std::vector<float> values;
  /// Channels, height and width.
  std::array<int64_t, 3> shape;
};

/// An image in a prompt. Requests share it, and only the thread that runs a step changes it.
struct Picture {
  /// Negative. It stands for the image's tokens in the cache, and no other image has it.
  Token key = 0;
  size_t tile_count = 0;
  std::function<std::vector<Pixels>()> cut_into_tiles;

  /// Those that are still to be encoded, from `encoded` on.
  std::vector<Pixels> tiles;
  size_t encoded = 0;
  /// A row for each token of each tile.
  std::vector<float> features;
};

/// The tokens of one tile in a prompt.
struct TileRun {
  size_t first;
  size_t end;
  std::shared_ptr<Picture> picture;
  size_t tile;
};

/// The matrices of a LoRA, as runtime/common/picks.h lays them out.
struct Adapter {
  /// From 1 up. No other adapter has it.
  uint32_t serial = 0;
  std::vector<float> values;
  /// For each product of the step. One that the adapter leaves alone has zeros.
  std::vector<std::array<int64_t, 3>> picks;
};

struct Givens {
  /// The tokens that the original would read in one call, whose rotations may depend on that.
  size_t prompt_length = 0;
  std::shared_ptr<const Adapter> adapter;
  /// In the order of the text.
  std::vector<TileRun> tiles;
};

}  // namespace symtrace::tasks
