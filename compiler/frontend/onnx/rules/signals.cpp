// Fourier transforms, and their windows. A last axis holds the one or two parts of each number.
#include "compiler/frontend/onnx/rules.h"

namespace symtrace::from_onnx {
namespace {

Argument signal_in(Tensor x) {
  if (x.size(-1) != 1 && x.size(-1) != 2) {
    throw Unsupported("its last size must be the constant 1 or 2");
  }
  return x.size(-1) == 1 ? Argument(remove_axes(widen(x), {x.rank() - 1})) : Complex{widen(x)};
}

Wires transform(Node& node) {
  const Tensor x = ranked(node.tensor(), 2, rt::kMaxRank);
  const Expr given =
      node.has(2) ? node.size(2) : node.integer("axis", node.version() < 20 ? 1 : -2);
  const bool is_inverse = node.flag("inverse");
  const bool is_half = node.flag("onesided");
  const Argument result = invoke_all(
      node.builder(), fmt::format("fft_{}{}fft", is_inverse ? "i" : "", is_half ? "r" : ""),
      {{"self", signal_in(x)},
       {"n", node.has(1) ? node.size(1) : Argument()},
       {"dim", Expr(axes_from({given}, x.rank())[0])}});
  const auto* pairs = result.as<Complex>();
  return convert(pairs != nullptr ? pairs->pairs : insert_axis(*result.as<Tensor>(), x.rank() - 1),
                 x.dtype());
}

Wires short_time_transform(Node& node) {
  const Tensor x = ranked(node.tensor(), 2, 3);
  const Argument signal = x.rank() == 2 ? Argument(widen(x)) : signal_in(x);
  if (signal.as<Tensor>() == nullptr) {
    throw Unsupported("a complex signal is not supported");
  }
  const Tensor spectra = invoke("stft", *signal.as<Tensor>(),
                                {{"hop_length", node.size(1)},
                                 {"window", node.argument(2)},
                                 {"n_fft", node.has(3) ? node.size(3) : node.tensor(2).size(0)},
                                 {"onesided", Expr(node.flag("onesided", true))}});
  return convert(transpose(spectra, 1, 2), x.dtype());
}

Rule window_rule(std::string_view name) {
  return [=](Node& node) {
    NamedArguments arguments = {{"window_length", node.size(0)},
                                {"periodic", Expr(node.flag("periodic", true))},
                                {"dtype", node.dtype("output_datatype", DType::F32)}};
    if (name == "hamming_window") {
      const double alpha = node.version() < 29 ? 25.0 / 46 : 0.54;
      arguments = joined(arguments, {{"alpha", real(node.real("alpha", alpha))},
                                     {"beta", real(node.real("beta", 1 - alpha))}});
    }
    return invoke_each(node.builder(), name, arguments);
  };
}

}  // namespace

void add_signals(Rules& table) {
  table.add("DFT", transform);
  table.add("STFT", short_time_transform);
  table.add("HannWindow", window_rule("hann_window"));
  table.add("HammingWindow", window_rule("hamming_window"));
  table.add("BlackmanWindow", window_rule("blackman_window"));
}

}  // namespace symtrace::from_onnx
