#include "compiler/ops/autocast.h"

#include <set>

#include "compiler/support/text.h"

namespace symtrace {

void apply_autocast(std::string_view name, Invocation& call, DType chosen) {
  // Lowered on every device, then raised to f32 on the CPU or on CUDA.
  static const std::vector<std::string> kNames = split(
      "addbmm chain_matmul einsum inner linalg_multi_dot linalg_vecdot tensordot "
      "binary_cross_entropy binary_cross_entropy_with_logits cdist cross_entropy_loss huber_loss "
      "kl_div "
      "l1_loss mse_loss nll_loss nll_loss_nd smooth_l1_loss "
      "addmm addmv baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d "
      "conv_transpose3d convolution linear matmul mm mv prelu scaled_dot_product_attention "
      "acos adaptive_avg_pool3d asin avg_pool3d cosh cumprod cumsum exp expm1 group_norm "
      "layer_norm "
      "log log10 log1p log2 log_softmax logsumexp max_pool3d norm pow prod reciprocal "
      "reflection_pad1d reflection_pad2d rsqrt sinh softmax softplus sum tan",
      ' ');
  static const std::set<std::string_view> kCast(kNames.begin(), kNames.end());
  if (!kCast.contains(name) || !is_float(chosen)) {
    return;
  }
  const auto cast = [&](Argument& argument) {
    const auto* tensor = argument.as<Tensor>();
    if (tensor != nullptr && is_float(tensor->dtype()) && tensor->dtype() != DType::F64) {
      argument = convert(*tensor, chosen);
    }
  };
  call.for_each([&](const std::string& /*name*/, Argument& argument) {
    cast(argument);
    if (auto* list = std::get_if<Arguments>(&argument.value)) {
      std::for_each(list->begin(), list->end(), cast);
    }
  });
}

}  // namespace symtrace
