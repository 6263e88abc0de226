#include "compiler/ops/autocast.h"

#include <algorithm>

#include "compiler/ops/registry.h"
#include "compiler/support/text.h"

namespace symtrace {

bool autocast_lowers(std::string_view name) {
  static const std::vector<std::string> kNames = split(
      "_convolution _convolution_mode _native_multi_head_attention addbmm addmm addmv addr baddbmm "
      "bilinear bmm chain_matmul conv1d conv2d conv3d conv_transpose1d conv_transpose2d "
      "conv_transpose3d convolution cudnn_convolution einsum gru gru_cell inner linalg_matmul "
      "linalg_matrix_power linalg_multi_dot linalg_vecdot linear lstm lstm_cell matmul "
      "matrix_power mm mv prelu rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell "
      "scaled_dot_product_attention _scaled_dot_product_flash_attention tensordot",
      ' ');
  return std::find(kNames.begin(), kNames.end(), name) != kNames.end();
}

void apply_autocast(std::string_view name, Invocation& call, DType recorded, DType lower) {
  call.product_type = lower;
  // Any operator that gives f32 may have f32 arguments, unless it writes to them or views them.
  const bool raises = recorded == DType::F32 && !is_in_place(name) && !operators().gives_view(name);
  if (!raises && !(is_half(recorded) && autocast_lowers(name))) {
    return;
  }
  const auto cast = [&](Argument& argument) {
    const auto* tensor = argument.as<Tensor>();
    if (tensor != nullptr && is_float(tensor->dtype()) && tensor->dtype() != DType::F64) {
      argument = convert(*tensor, recorded);
    }
  };
  call.for_each([&](const std::string& parameter, Argument& argument) {
    if (auto* list = std::get_if<Arguments>(&argument.value)) {
      std::for_each(list->begin(), list->end(), cast);
    } else if (parameter != "out" && !parameter.starts_with("running_")) {
      cast(argument);
    }
  });
}

}  // namespace symtrace
