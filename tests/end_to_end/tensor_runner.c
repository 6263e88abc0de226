/* Runs a model on tensors from standard input. Usage: tensor_runner LIBRARY
 *
 * Each input is its DLPack code, bits, rank and sizes as 64-bit integers, and then its elements.
 * The outputs' elements go to standard output. */
#include <stdio.h>
#include <stdlib.h>
#include <symtrace/symtrace.h>

enum { kMostValues = 64 };

static void* read_bytes(size_t count) {
  void* data = malloc(count + 1);
  if (data == NULL || fread(data, 1, count, stdin) != count) {
    exit(2);
  }
  return data;
}

static size_t bytes_of(const DLTensor* tensor) {
  size_t bytes = tensor->dtype.bits / 8;
  for (int axis = 0; axis < tensor->ndim; ++axis) {
    bytes *= (size_t)tensor->shape[axis];
  }
  return bytes;
}

int main(int argc, char** argv) {
  symtrace_model* model = NULL;
  symtrace_context* context = NULL;
  if (argc != 2 || symtrace_model_load(argv[1], &model) ||
      symtrace_context_create(model, NULL, &context)) {
    fputs(symtrace_last_error(), stderr);
    return 1;
  }
  const size_t input_count = symtrace_model_input_count(model) % kMostValues;
  const size_t output_count = symtrace_model_output_count(model) % kMostValues;
  static symtrace_value inputs[kMostValues];
  static symtrace_value outputs[kMostValues];
  for (size_t index = 0; index < input_count; ++index) {
    const int64_t* head = read_bytes(3 * sizeof(int64_t));
    inputs[index].kind = SYMTRACE_TENSOR;
    DLTensor* tensor = &inputs[index].as.tensor;
    *tensor = (DLTensor){.device = {kDLCPU, 0},
                         .ndim = (int)head[2],
                         .dtype = {(uint8_t)head[0], (uint8_t)head[1], 1},
                         .shape = read_bytes((size_t)head[2] * sizeof(int64_t))};
    tensor->data = read_bytes(bytes_of(tensor));
  }
  if (symtrace_run(context, inputs, input_count, outputs, output_count)) {
    fputs(symtrace_last_error(), stderr);
    return 1;
  }
  for (size_t index = 0; index < output_count; ++index) {
    fwrite(outputs[index].as.tensor.data, 1, bytes_of(&outputs[index].as.tensor), stdout);
  }
  return 0;
}
