#include "runtime/kernels/micro/tile.h"

#include "runtime/kernels/micro/copy.h"

namespace symtrace::rt {
namespace {

/// Multiplies `tiles` tiles of kRows rows, from row `first` on. Prefetches go out along the depth,
/// `fetch_step` bytes further for each step, so that they spread over the whole strip.
template <class Storage, Layout kLayout, bool kIsScaled, int kRows, int kPanels>
[[gnu::flatten]] void multiply_tiles(const Strip<Storage>& strip, int64_t first, int64_t tiles,
                                     const char*& fetch_cursor, int64_t fetch_step) {
  using T = Sum<Storage>;
  constexpr int kVectors = kPanels * kVectorsPerPanel;
  constexpr bool kIsInterleaved = kLayout == Layout::Interleaved;
  // A single tile streams a cache line of each f32 panel at each step; the others take less.
  constexpr int kStepsPerFetch =
      kLayout == Layout::Strided ? 4 / sizeof(Storage) + sizeof(Storage) / 8 : 2;
  // With interleaved rows a strip stays in the first cache, and the next must not evict it.
  constexpr int kLocality = kIsInterleaved ? 2 : 3;
  const int64_t panel_step = strip.right_panel_step;
  const int64_t left_step = kIsInterleaved ? 1 : strip.left_depth_step;
  const int64_t row_step =
      kIsInterleaved ? kRun : (kLayout == Layout::ByColumn ? 1 : strip.left_row_step);
  // If enough tiles share the work, one cache line in each run keeps up.
  const bool is_dense = kRun * fetch_step > kAlignment;
  const char* fetch = fetch_cursor;
  for (int64_t top = first; top < first + tiles * kRows; top += kRows) {
    Vector<T> sums[kRows][kVectors];
    const T* left = strip.left + top * (kIsInterleaved ? round_up(strip.depth, kRun) : row_step);
    const Storage* right = strip.right;
    const auto step = [&] {
      Vector<T> factors[kVectors];
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) {
        factors[v] = load_floats(right + in_panels(v, panel_step));
      }
#pragma GCC unroll 6
      for (int row = 0; row < kRows; ++row) {
        const Vector<T> factor = splat(left[row * row_step]);
#pragma GCC unroll 16
        for (int v = 0; v < kVectors; ++v) {
          add_product(sums[row][v], factor, factors[v]);
        }
      }
      left += left_step;
      right += kPanel;
    };
    const auto add_steps = [&](int64_t depth) {
      for (int64_t runs = depth / kRun; runs > 0; --runs) {
#pragma GCC unroll 4
        for (int64_t done = 0; done < kRun; ++done) {
          if (kLayout != Layout::ByColumn && done % kStepsPerFetch == 0 &&
              (done == 0 || is_dense)) {
#pragma GCC unroll 4
            for (int panel = 0; panel < kPanels; ++panel) {
              __builtin_prefetch(fetch + panel * panel_step * int64_t{sizeof(Storage)}, 0,
                                 kLocality);
            }
            fetch += (is_dense ? kStepsPerFetch : kRun) * fetch_step;
          }
          step();
        }
        left += kIsInterleaved ? (kRows - 1) * kRun : 0;
      }
      for (int64_t rest = depth % kRun; rest > 0; --rest) {
        step();
      }
    };
    const auto each_result = [&](const auto& body) {
      T* line = strip.result + top * strip.result_row_step;
      const int64_t line_step = strip.result_row_step;
      const int64_t result_panel_step = kIsScaled ? kPanel : strip.result_panel_step;
      for_each_sum<kRows, kVectors>([&](int row, int v) {
        line = row > 0 && v == 0 ? opaque(line + line_step) : line;
        body(sums[row][v], v, line + in_panels(v, result_panel_step));
      });
    };
    const auto clear = [&] {
      for_each_sum<kRows, kVectors>([&](int row, int v) { sums[row][v] = Vector<T>{}; });
    };
    if constexpr (kIsScaled) {
      if (!strip.accumulate) {
        each_result([](const Floats& /*sum*/, int /*v*/, float* at) { store(at, Floats{}); });
      }
      const float* scales = strip.scales;
      for (int64_t rest = strip.depth; rest > 0; rest -= strip.group, scales += kPanels * kPanel) {
        clear();
        add_steps(smaller(rest, strip.group));
        Floats factors[kVectors];
        for_each_sum<1, kVectors>(
            [&](int /*row*/, int v) { factors[v] = load(scales + v * kLanes); });
        each_result([&](Floats sum, int v, float* at) {
          store(at, multiply_add(sum, factors[v], load(at)));
        });
      }
    } else {
      clear();
      if (kLayout != Layout::ByColumn && std::is_same_v<Storage, T> && strip.begun != nullptr) {
        for_each_sum<kRows, kVectors>([&](int row, int v) {
          sums[row][v] = load(strip.begun + ((top + row) * kVectors + v) * kLanes);
        });
      }
      add_steps(strip.depth);
      each_result([accumulate = strip.accumulate](Vector<T> sum, int /*v*/, T* at) {
        store(at, accumulate ? load(at) + sum : sum);
      });
    }
  }
  fetch_cursor = fetch;
}

template <class Storage, Layout kLayout, bool kIsScaled, int kRows = TileShape<Sum<Storage>>::kRows,
          int kPanels = TileShape<Sum<Storage>>::panels_for(kRows)>
auto tile_function(int64_t rows, int64_t panels) {
  if constexpr (kRows >
                (kLayout == Layout::Interleaved ? TileShape<Sum<Storage>>::kLeastInterleaved : 1)) {
    if (rows < kRows && kPanels == TileShape<Sum<Storage>>::panels_for(kRows)) {
      return tile_function<Storage, kLayout, kIsScaled, kRows - 1>(rows, panels);
    }
  }
  if constexpr (kPanels > 1) {
    if (panels < kPanels) {
      return tile_function<Storage, kLayout, kIsScaled, kRows, kPanels - 1>(rows, panels);
    }
  }
  return &multiply_tiles<Storage, kLayout, kIsScaled, kRows, kPanels>;
}

template <class T, int kRows = TileShape<T>::kRows>
void interleave_tile(T* to, const T* from, int64_t row_step, int64_t rows, int64_t depth) {
  if constexpr (kRows > TileShape<T>::kLeastInterleaved) {
    if (rows < kRows) {
      return interleave_tile<T, kRows - 1>(to, from, row_step, rows, depth);
    }
  }
  for (; depth >= kRun; depth -= kRun, from += kRun, to += kRows * kRun) {
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      __builtin_memcpy(to + row * kRun, from + row * row_step, kRun * sizeof(T));
    }
  }
  for (int64_t rest = 0; rest < depth; ++rest) {
    for (int row = 0; row < kRows; ++row) {
      to[row * kRun + rest] = from[row * row_step + rest];
    }
  }
}

template <Layout kLayout, bool kIsScaled, class Storage>
void multiply_rows(const Strip<Storage>& strip, int64_t rows, int64_t panels) {
  const auto [tiles, short_rows, tall_tiles] = TileRows(rows, TileShape<Sum<Storage>>::kRows);
  const bool fetches = strip.upcoming != nullptr;
  const auto* fetch = reinterpret_cast<const char*>(fetches ? strip.upcoming : strip.right);
  const int64_t step = fetches ? ceil_div(kPanel * sizeof(Storage), tiles) : 0;
  if (tall_tiles > 0) {
    tile_function<Storage, kLayout, kIsScaled>(short_rows + 1, panels)(strip, 0, tall_tiles, fetch,
                                                                       step);
  }
  tile_function<Storage, kLayout, kIsScaled>(short_rows, panels)(
      strip, tall_tiles * (short_rows + 1), tiles - tall_tiles, fetch, step);
}

}  // namespace

template <Layout kLayout, class Storage>
void multiply(const Strip<Storage>& strip, int64_t rows, int64_t panels) {
  multiply_rows<kLayout, false>(strip, rows, panels);
}

template <Layout kLayout>
void multiply_scaled(const Strip<float>& strip, int64_t rows, int64_t panels) {
  multiply_rows<kLayout, true>(strip, rows, panels);
}

template <class T>
void interleave(T* to, const T* from, int64_t row_step, int64_t rows, int64_t depth) {
  const auto [tiles, short_rows, tall_tiles] = TileRows(rows, TileShape<T>::kRows);
  for (int64_t tile = 0, top = 0; tile < tiles; ++tile) {
    const int64_t height = tile < tall_tiles ? short_rows + 1 : short_rows;
    interleave_tile(to + top * round_up(depth, kRun), from + top * row_step, row_step, height,
                    depth);
    top += height;
  }
}

template void multiply<Layout::Strided>(const Strip<float>&, int64_t, int64_t);
template void multiply<Layout::Strided>(const Strip<BFloat16>&, int64_t, int64_t);
template void multiply<Layout::Strided>(const Strip<Float16>&, int64_t, int64_t);
template void multiply<Layout::Strided>(const Strip<int8_t>&, int64_t, int64_t);
template void multiply<Layout::Strided>(const Strip<double>&, int64_t, int64_t);
template void multiply<Layout::Interleaved>(const Strip<float>&, int64_t, int64_t);
template void multiply<Layout::Interleaved>(const Strip<double>&, int64_t, int64_t);
template void multiply<Layout::ByColumn>(const Strip<float>&, int64_t, int64_t);
template void multiply_scaled<Layout::Strided>(const Strip<float>&, int64_t, int64_t);
template void multiply_scaled<Layout::Interleaved>(const Strip<float>&, int64_t, int64_t);
template void interleave(float*, const float*, int64_t, int64_t, int64_t);
template void interleave(double*, const double*, int64_t, int64_t, int64_t);

}  // namespace symtrace::rt
