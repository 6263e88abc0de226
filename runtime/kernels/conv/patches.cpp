// Convolution as a matrix product whose left factor, the patches, exists one block at a time.
#include "runtime/kernels/conv/patches.h"

namespace symtrace::rt {
namespace {

template <class Storage>
[[gnu::always_inline]] inline void copy(float* to, const Storage* from, int64_t count) {
  if (count < kLanes) {
    return store(to, load(from, count), count);
  }
  for (int64_t i = 0; i < count - kLanes; i += kLanes) {
    store(to + i, load(from + i));
  }
  store(to + count - kLanes, load(from + count - kLanes));
}

/// Copies `count` elements of a line for each of some pixels, from `start` on. What lies outside
/// the line is zero.
template <class Storage>
void copy_runs(float* to, int64_t to_step, int64_t pixels, int64_t count, const Storage* line,
               int64_t length, int64_t start, int64_t step) {
  for (; pixels > 0; --pixels, to += to_step, start += step) {
    if (start >= 0 && start + count <= length) {
      copy(to, line + start, count);
      continue;
    }
    for (int64_t i = 0; i < count; i += kLanes) {
      store(to + i, Floats{}, count - i);
    }
    const int64_t begin = larger(0, -start);
    const int64_t end = smaller(count, length - start);
    if (begin < end) {
      copy(to + begin, line + start + begin, end - begin);
    }
  }
}

/// A patch is a series of runs that are each contiguous in a line of the image: a whole row of the
/// kernel, or with dilation a single tap.
template <class Storage>
void copy_patches(const ConvolutionArguments& arguments, Range rows, Range depth, float* buffer,
                  int64_t step) {
  const ConvolutionAxis& slices = arguments.slices;
  const ConvolutionAxis& height = arguments.height;
  const ConvolutionAxis& width = arguments.width;
  const int64_t runs_per_line = width.dilation == 1 ? 1 : width.kernel;
  const int64_t run_length = arguments.channels * width.kernel / runs_per_line;
  const int64_t line_length = width.input * arguments.channels;
  const int64_t grid[] = {arguments.batch, slices.output, height.output, width.output};
  const Odometer<4> first_pixel(grid, 4, rows.first);
  for (int64_t done = 0, count = 0; done < depth.count; done += count) {
    const int64_t run = (depth.first + done) / run_length;
    const int64_t skipped = (depth.first + done) % run_length;
    const int64_t filter_line = run / runs_per_line;
    const int64_t inward = filter_line / height.kernel * slices.dilation - slices.padding;
    const int64_t down = filter_line % height.kernel * height.dilation - height.padding;
    const int64_t across = run % runs_per_line * width.dilation - width.padding;
    count = smaller(run_length - skipped, depth.count - done);
    Odometer<4> pixel = first_pixel;
    for (int64_t row = 0; row < rows.count;) {
      const int64_t z = pixel[1] * slices.stride + inward;
      const int64_t y = pixel[2] * height.stride + down;
      const int64_t pixels = smaller(rows.count - row, width.output - pixel[3]);
      const bool is_inside = z >= 0 && z < slices.input && y >= 0 && y < height.input;
      const int64_t line = is_inside ? (pixel[0] * slices.input + z) * height.input + y : 0;
      copy_runs(buffer + row * step + done, step, pixels, count,
                static_cast<const Storage*>(arguments.image) + line * line_length,
                is_inside ? line_length : 0,
                (pixel[3] * width.stride + across) * arguments.channels + skipped,
                width.stride * arguments.channels);
      row += pixels;
      pixel = Odometer<4>(grid, 4, rows.first + row);
    }
  }
}

int64_t lines_of(const ConvolutionArguments& arguments) {
  return arguments.batch * arguments.slices.output * arguments.height.output;
}

}  // namespace

template <class Storage>
Rows<float> patch_block(const void* source, int64_t /*matrix*/, Range rows, Range depth,
                        float* buffer, int64_t step) {
  const auto& patches = *static_cast<const Patches*>(source);
  rows.first += patches.first_pixel;
  copy_patches<Storage>(patches.arguments, rows, depth, buffer, step);
  return {buffer, step};
}

MatMulArguments product_of(const ConvolutionArguments& arguments) {
  const int64_t pixels = lines_of(arguments) * arguments.width.output;
  const int64_t taps = arguments.slices.kernel * arguments.height.kernel * arguments.width.kernel;
  return {
      .batch_axes = 0,
      .batch = {},
      .rows = pixels,
      .depth = arguments.packing.bits != 0 ? arguments.packing.depth : taps * arguments.channels,
      .columns = arguments.filters,
      .left = {arguments.image, arguments.weights.dtype, {arguments.channels, 1}},
      .right = arguments.weights,
      .epilogue = arguments.epilogue,
      .packing = arguments.packing};
}

template <class Storage>
void convolve_lines(const Workers& workers, const ConvolutionArguments& arguments, Range lines,
                    int64_t first_row) {
  const Patches patches{arguments, lines.first * arguments.width.output};
  MatMulArguments product = product_of(arguments);
  product.rows = lines.count * arguments.width.output;
  product.first_row = first_row;
  if (is_pointwise(arguments)) {
    product.left.data = static_cast<const char*>(arguments.image) +
                        patches.first_pixel * arguments.channels * size_of(product.left.dtype);
    packed_product<Storage>(workers, product);
  } else {
    blocked_product<Storage>(workers, product, {&patches, patch_block<Storage>});
  }
}

template <class Storage>
void patch_convolution(const Workers& workers, const ConvolutionArguments& arguments) {
  convolve_lines<Storage>(workers, arguments, {0, lines_of(arguments)}, 0);
}

template Rows<float> patch_block<float>(const void*, int64_t, Range, Range, float*, int64_t);
template Rows<float> patch_block<BFloat16>(const void*, int64_t, Range, Range, float*, int64_t);
template void convolve_lines<float>(const Workers&, const ConvolutionArguments&, Range, int64_t);
template void patch_convolution<float>(const Workers&, const ConvolutionArguments&);
template void patch_convolution<BFloat16>(const Workers&, const ConvolutionArguments&);
template void patch_convolution<Float16>(const Workers&, const ConvolutionArguments&);

}  // namespace symtrace::rt
