/* The kernel of sample::pack_nibbles, which rounds each two numbers of a row to one byte. */
#include <symtrace/ops.h>

static uint8_t nibble(float value, double step) {
  const float steps = value / (float)step + 8.5F;
  return steps >= 15 ? 15 : (steps > 0 ? (uint8_t)steps : 0);
}

SYMTRACE_API symtrace_kernel pack_nibbles;

const char* pack_nibbles(const symtrace_value* arguments, size_t argument_count,
                         const DLTensor* results, size_t result_count) {
  if (argument_count != 2 || result_count != 1) {
    return "its schema is not (Tensor x, float step) -> Tensor";
  }
  const float* x = arguments[0].as.tensor.data;
  const double step = arguments[1].as.real;
  uint8_t* packed = results[0].data;
  for (int64_t at = 0; at < results[0].shape[0] * results[0].shape[1]; ++at) {
    if (x[2 * at] != x[2 * at] || x[2 * at + 1] != x[2 * at + 1]) {
      return "NaN cannot be packed";
    }
    packed[at] = (uint8_t)(nibble(x[2 * at], step) | nibble(x[2 * at + 1], step) << 4);
  }
  return NULL;
}

const symtrace_operator_table* symtrace_operators(void) {
  static const symtrace_operator operators[] = {{
      .name = "sample::pack_nibbles",
      .parameters = "x, step=0.25",
      .kernel = "pack_nibbles",
      .checks = "x.dtype == f32; x.ndim == 2; x.shape[1] % 2 == 0; step > 0",
  }};
  static const symtrace_operator_table table = {SYMTRACE_OPS_VERSION, 1, operators};
  return &table;
}
