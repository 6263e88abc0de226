/* A library as version 1 of the module laid it out, and a client of the first release's C
 * interface. Neither includes a header of today's, so both fail if a layout or a number moves.
 *
 * The model adds x times its weight to its state, and returns that. Its weights lie in a file. */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

typedef struct {
  uint8_t code, bits;
  uint16_t lanes;
} Type;

typedef struct {
  int32_t kind;
  struct {
    float* data;
    int32_t device_type, device_id, rank;
    Type type;
    int64_t *shape, *strides;
    uint64_t byte_offset;
  } tensor;
  void* owner;
} Value;

static int64_t shape[] = {4};
static const Type kFloat = {2, 32, 1};

#ifdef LAYOUT

typedef struct {
  void* self;
  void (*parallel_for)(void*, int64_t, void (*)(void*, int64_t, int32_t), void*);
  void *workspace, *allocate, *release;
  int (*output)(void*, size_t, Type, int32_t, const int64_t*);
  void* on_step;
  const float* weights;
  float* state;
} Host;

typedef struct {
  const Host* host;
  const float* x;
  float* result;
} Closure;

static void task(void* erased, int64_t index, int32_t worker) {
  const Closure* call = erased;
  call->host->state[index] += call->x[index] * call->host->weights[16 + index];
  call->result[index] = call->host->state[index];
}

static int run(const Host* host, const Value* inputs, size_t count, Value* outputs) {
  const int status = host->output(host->self, 0, kFloat, 1, shape);
  Closure closure = {host, inputs[0].tensor.data, outputs[0].tensor.data};
  host->parallel_for(host->self, 4, task, &closure);
  return status;
}

static const char* const kNames[] = {"x", NULL};
static const struct {
  const char* name;
  size_t input_count;
  const char* const* input_names;
  size_t output_count;
  const char* const* output_names;
  size_t variant_count;
  int (*run)(const Host*, const Value*, size_t, Value*);
} kEntry = {"forward", 1, kNames, 1, kNames, 1, run};

const struct {
  uint32_t version, target;
  const void* fallback;
  const char *manifest, *weights;
  int64_t weight_bytes, state_bytes;
  const char* weights_layout;
  size_t entry_count;
  const void *entries, *gpu;
  int64_t whatever_follows[4];
} symtrace_module = {1, TARGET, NULL, "{}", NULL, 128, 64, LAYOUT, 1, &kEntry, NULL, {8, 8, 8, 8}};

#else

typedef struct {
  size_t struct_size;
  int32_t threads;
  void *user, *allocate, *deallocate, *parallel_for, *on_step;
  int32_t device;
  void* stream;
  int64_t workspace_limit;
} Options;

const char* symtrace_last_error(void);
int symtrace_model_load(const char*, void**);
int symtrace_context_create(const void*, const Options*, void**);
int symtrace_run(void*, const Value*, size_t, Value*, size_t);
void symtrace_value_release(Value*);

int main(int argc, char** argv) {
  const Options options = {.struct_size = sizeof options, .threads = 2};
  float x[] = {1, 1, 1, 2};
  const Value input = {1, {x, 1, 0, 1, kFloat, shape}};
  Value output;
  void *model, *context;
  if (symtrace_model_load(argv[1], &model) || symtrace_context_create(model, &options, &context) ||
      symtrace_run(context, &input, 1, &output, 1)) {
    fputs(symtrace_last_error(), stderr);
    return 1;
  }
  for (int index = 0; index < 4; ++index) {
    printf("%g ", output.tensor.data[index]);
  }
  symtrace_value_release(&output);
  return 0;
}

#endif
