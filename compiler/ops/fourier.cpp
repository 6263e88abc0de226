// Fourier transforms, and the short-time transform of audio front ends.
#include "compiler/ops/complex.h"

namespace symtrace {
namespace {

/// Whether the signal, which is the input or the result, is real, and so half its spectrum is left
/// out.
enum class Symmetry : uint8_t { None, RealInput, RealResult };

struct Transform {
  Axes axes;
  Shape lengths;
  Symmetry symmetry;
  bool is_inverse;  // the sign of the exponent
  int scaling;      // 0, 1 or 2: divides by that power of the root of the length
};

Tensor resized(Tensor x, int axis, Expr length) {
  const Expr kept = min(x.size(axis), length);
  return pad(slice(x, axis, 0, kept), axis, 0, length - kept);
}

/// What the whole transform is multiplied by.
Expr scale_of(const Transform& how) {
  const Expr count = to_real(product(how.lengths));
  return how.scaling == 0 ? Expr::real(1) : true_div(1, how.scaling == 1 ? sqrt(count) : count);
}

/// `more` are the weights, and the starts of frames if there are any.
Tensor along(Tensor x, int axis, Symmetry symmetry, bool is_inverse, const Tensors& more) {
  const prim::Spectrum spectrum{axis, symmetry == Symmetry::RealInput,
                                symmetry == Symmetry::RealResult};
  return x.builder->emit(spectrum,
                         joined({x, fill(*x.builder, is_inverse ? 1 : -1, x.dtype())}, more));
}

Argument transformed(Builder& builder, const Argument& input, const Transform& how) {
  const DType dtype = part_type({input});
  const int count = static_cast<int>(how.axes.size());
  Tensor z = how.symmetry == Symmetry::RealInput && count > 0
                 ? as_tensor(builder, input, dtype)
                 : as_complex(builder, input, dtype).pairs;
  for (int step = 0; step < count; ++step) {
    const int index = how.symmetry == Symmetry::RealInput ? count - 1 - step : step;
    const int axis = how.axes[index];
    const Expr length = how.lengths[index];
    const Symmetry symmetry = index == count - 1 ? how.symmetry : Symmetry::None;
    builder.require(less(0, length));
    z = resized(z, axis, symmetry == Symmetry::RealResult ? floor_div(length, 2) + 1 : length);
    z = along(z, axis, symmetry, how.is_inverse,
              {fill(builder, step == count - 1 ? scale_of(how) : 1, dtype, {length})});
  }
  return how.symmetry == Symmetry::RealResult ? Argument(z) : Complex{z};
}

Shape shape_of(const Argument& value) {
  if (value.as<Complex>() == nullptr && value.as<Tensor>() == nullptr) {
    throw Unsupported("it is applied to something other than a tensor");
  }
  return value.as<Complex>() != nullptr ? sublist(value.as<Complex>()->pairs.shape(), 0, -1)
                                        : value.as<Tensor>()->shape();
}

/// `dimensions` is 1, 2, or 0 for all.
Rule transform_rule(int dimensions, Symmetry symmetry, bool is_inverse, bool goes_back) {
  return [=](Invocation& call) {
    const Shape shape = shape_of(call["self"]);
    const int rank = static_cast<int>(shape.size());
    const Shape given = call.has("n|s") ? call.scalars("n|s") : Shape();
    const int count =
        dimensions != 0 ? dimensions : (given.empty() ? rank : static_cast<int>(given.size()));
    const std::string norm = call.text("norm", "backward");
    Transform how{call.has("dim") ? call.axes("dim", rank) : axis_range(rank - count, rank),
                  {},
                  symmetry,
                  is_inverse,
                  norm == "ortho" ? 1 : ((norm == "backward") == goes_back ? 2 : 0)};
    for (size_t index = 0; index < how.axes.size(); ++index) {
      const Expr size = shape.at(how.axes[index]);
      const bool is_half = symmetry == Symmetry::RealResult && index + 1 == how.axes.size();
      how.lengths.push_back(!given.empty() && given.at(index) != -1
                                ? given[index]
                                : (is_half ? 2 * (size - 1) : size));
    }
    return transformed(call.builder(), call["self"], how);
  };
}

/// The forms that `run_decompositions()` writes.
Rule core_rule(Symmetry symmetry) {
  return [=](Invocation& call) {
    const Shape shape = shape_of(call["self"]);
    const Axes axes = call.axes("dim", static_cast<int>(shape.size()));
    Transform how{axes, permuted(shape, axes),
                  call.flag("onesided", true) ? symmetry : Symmetry::None,
                  symmetry == Symmetry::RealResult || !call.flag("forward", true),
                  static_cast<int>(call.integer("normalization"))};
    how.lengths.at(axes.size() - 1) = call.scalar("last_dim_size", how.lengths.back());
    return transformed(call.builder(), call["self"], how);
  };
}

Rule shift_rule(bool is_inverse) {
  return [=](Invocation& call) {
    Tensor x = call.tensor();
    for (const int axis : reduced_axes(call, x)) {
      x = invoke("roll", x,
                 {{"shifts", floor_div(x.size(axis) + Expr(is_inverse), 2)}, {"dims", Expr(axis)}});
    }
    return x;
  };
}

struct Framing {
  explicit Framing(Invocation& call, DType dtype)
      : length(call.scalar("n_fft")),
        hop(call.scalar("hop_length", floor_div(length, 4))),
        scaling(static_cast<int>(call.flag("normalized"))) {
    const Expr used = call.scalar("win_length", length);
    call.builder().require(both(less(0, hop), less_equal(used, length)));
    window = call.has("window") ? reshape(convert(call.tensor("window"), dtype), {used})
                                : fill(call.builder(), 1, dtype, {used});
    window = pad(window, 0, floor_div(length - used, 2), ceil_div(length - used, 2));
  }

  /// [frames, length]
  Tensor positions(Expr frames) const {
    return iota_along(*window.builder, frames, 0, 2) * hop + iota(*window.builder, length);
  }

  /// The window, divided by that power of the root of the length.
  Tensor weights(int power) const {
    return power == 0 ? window : window * scale_of({.lengths = {length}, .scaling = power});
  }

  Expr length;
  Expr hop;
  int scaling;
  Tensor window;
};

Argument short_time_transform(Invocation& call) {
  Tensor x = widen(call.tensor());
  const Framing framing(call, x.dtype());
  const int last = x.rank() - 1;
  const std::string mode = call.text("pad_mode", "reflect");
  if (call.flag("center")) {
    x = invoke("pad", x,
               {{"pad", numbers(Shape(2, floor_div(framing.length, 2)))}, {"mode", mode.c_str()}});
  }
  if (call.flag("align_to_window")) {
    throw Unsupported("its argument 'align_to_window' is not supported");
  }
  call.builder().require(less_equal(framing.length, x.size(last)));
  const Tensor starts =
      iota(call.builder(), floor_div(x.size(last) - framing.length, framing.hop) + 1) * framing.hop;
  const bool is_half = call.flag("onesided", true);
  const Tensor spectrum = along(is_half ? x : as_complex(call.builder(), x, x.dtype()).pairs, last,
                                is_half ? Symmetry::RealInput : Symmetry::None, false,
                                {framing.weights(framing.scaling), starts});
  return call.flag("return_complex") ? Argument(Complex{spectrum}) : spectrum;
}

Argument inverse_short_time_transform(Invocation& call) {
  constexpr double kLeastCover = 1e-11;
  Builder& builder = call.builder();
  const Tensor spectrum = call.get<Complex>("self").pairs;
  const Framing framing(call, spectrum.dtype());
  const int last = spectrum.rank() - 3;
  call.ignore("onesided");  // the second half of a whole spectrum is not read
  if (call.flag("return_complex")) {
    throw Unsupported("a complex signal is not supported");
  }
  const Tensor half = resized(spectrum, last, floor_div(framing.length, 2) + 1);
  const Tensor frames = along(transpose(half, last, last + 1), last + 1, Symmetry::RealResult, true,
                              {framing.weights(2 - framing.scaling)});
  const Expr total = framing.length + framing.hop * (frames.size(last) - 1);
  const Expr start = call.flag("center", true) ? floor_div(framing.length, 2) : 0;
  const Expr wanted = call.scalar("length", total - 2 * start);
  const auto overlapped = [&](Tensor values, int axis) {
    const Tensor silence =
        fill(builder, 0, values.dtype(), joined(sublist(frames.shape(), 0, axis), {total}));
    return slice(
        scatter(silence, axis, {framing.positions(frames.size(last))}, values, Combiner::Sum), axis,
        start, min(wanted, total - start));
  };
  const Tensor cover = overlapped(framing.window * framing.window, 0);
  expect_within(cover >= kLeastCover, 1, 1, "the windows do not cover the signal");
  return resized(overlapped(frames, last) / cover, last, wanted);
}

}  // namespace

void add_fourier(Registry& registry) {
  const auto add = [&](const std::string& name, const Rule& rule) {
    registry.add(name, rule);
    registry.add_complex(name, rule);
  };
  for (const auto& [suffix, dimensions] : {std::pair("", 1), {"2", 2}, {"n", 0}}) {
    const auto name = [suffix = suffix](const char* stem) {
      return fmt::format("fft_{}{}", stem, suffix);
    };
    add(name("fft"), transform_rule(dimensions, Symmetry::None, false, false));
    add(name("ifft"), transform_rule(dimensions, Symmetry::None, true, true));
    add(name("rfft"), transform_rule(dimensions, Symmetry::RealInput, false, false));
    add(name("irfft"), transform_rule(dimensions, Symmetry::RealResult, true, true));
    add(name("hfft"), transform_rule(dimensions, Symmetry::RealResult, false, false));
    add(name("ihfft"), transform_rule(dimensions, Symmetry::RealInput, true, true));
  }
  registry.add("_fft_r2c", core_rule(Symmetry::RealInput));
  registry.add_complex("_fft_c2c", core_rule(Symmetry::None));
  registry.add_complex("_fft_c2r", core_rule(Symmetry::RealResult));
  registry.add("fft_fftshift", shift_rule(false));
  registry.add("fft_ifftshift", shift_rule(true));
  registry.add("stft", short_time_transform);
  registry.add_complex("istft", inverse_short_time_transform);
}

}  // namespace symtrace
