/* The C interface for loading and running a model that symtracec compiled.
 *
 * No function aborts or throws. One that fails returns a status, and symtrace_last_error() says
 * why. A model may be shared by any number of threads; a context serves one call at a time. */
#ifndef SYMTRACE_SYMTRACE_H_
#define SYMTRACE_SYMTRACE_H_

#include <stddef.h>
#include <stdint.h>

#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#else
#include <symtrace/dlpack/dlpack.h>
#endif

#define SYMTRACE_API __attribute__((visibility("default")))

/* The type code of booleans, which DLPack headers before 0.8 do not name. */
#define SYMTRACE_DL_BOOL 6

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using) */

typedef enum symtrace_status {
  SYMTRACE_OK = 0,
  SYMTRACE_INVALID_INPUT = 1,    /* the model refuses these inputs, or these output buffers */
  SYMTRACE_INVALID_ARGUMENT = 2, /* a null handle, bad options, or a busy or unreset context */
  SYMTRACE_INVALID_MODEL = 3,    /* not a compiled model, or not one for this runtime and CPU */
  SYMTRACE_OUT_OF_MEMORY = 4,
  SYMTRACE_SYSTEM_ERROR = 5,
  SYMTRACE_CANCELLED = 6,
  SYMTRACE_TIMED_OUT = 7
} symtrace_status;

typedef enum symtrace_kind {
  SYMTRACE_NONE = 0,
  SYMTRACE_TENSOR = 1,
  SYMTRACE_INT = 2,
  SYMTRACE_FLOAT = 3,
  SYMTRACE_BOOL = 4,
  SYMTRACE_STRING = 5
} symtrace_kind;

/* An input or an output. Values travel in arrays, so this layout never changes; `kind` versions
 * the union. */
typedef struct symtrace_value {
  int32_t kind; /* a symtrace_kind */
  union {
    DLTensor tensor; /* an input may have any strides; an output is dense and row-major */
    int64_t integer; /* also a bool, as 0 or 1 */
    double real;
    const char* string;
  } as;
  void* owner; /* what symtrace_value_release frees; ignored in an input */
} symtrace_value;

typedef struct symtrace_model symtrace_model;
typedef struct symtrace_context symtrace_context;

/* Does task number `index`. `worker` is below the context's `threads`, and differs between tasks
 * that run at the same time. */
typedef void (*symtrace_task)(void* closure, int64_t index, int32_t worker);

/* A kernel that is about to run. Later versions may add fields at the end. */
typedef struct symtrace_step {
  const char*
      description;   /* the operations of the model that it does; lives as long as the model */
  double operations; /* arithmetic, with a multiply-add as two */
  double bytes;      /* of its operands and its result */
} symtrace_step;

/* Zero the struct, set `struct_size` to its size, then set the fields that you need. */
typedef struct symtrace_context_options {
  size_t struct_size;
  /* The most threads that a call uses, the caller's included. 0 means one for each CPU that the
   * affinity mask and the cgroup quota allow. */
  int32_t threads;
  /* Passed to each hook. A hook may not longjmp, and reports a failure with symtrace_hook_fail. The
   * C++ wrapper does that for one that throws. */
  void* user;
  /* Both or neither. They serve the workspace, the state and the outputs, in host memory only. */
  void* (*allocate)(void* user, size_t bytes, size_t alignment);
  void (*deallocate)(void* user, void* memory);
  /* Replaces the process's thread pool. Runs tasks 0 to count - 1, and returns when all have. */
  void (*parallel_for)(void* user, int64_t count, symtrace_task task, void* closure);
  /* For profiling: called before each kernel, and with NULL after the last. */
  void (*on_step)(void* user, const symtrace_step* step);
  /* For a model compiled with --target cuda: the ordinal of its GPU, and the CUstream or
   * cudaStream_t for its work. NULL is the legacy default stream. */
  int32_t device;
  void* stream;
  /* The most bytes of workspace for a call, or 0 for no limit. One that needs more fails with
   * SYMTRACE_OUT_OF_MEMORY. Outputs and state do not count, but on a GPU the copy of an output that
   * is bound for the host does. */
  int64_t workspace_limit;
  /* A context keeps its workspace, and the large outputs that were released, for later calls. If
   * that is over 64 MiB, it frees them after 8 calls in a row that needed under a quarter, unless
   * this is set. */
  int64_t keeps_memory;
} symtrace_context_options;

/* Zero the struct, set `struct_size` to its size, then set the fields that you need. */
typedef struct symtrace_load_options {
  size_t struct_size;
  /* The most threads that check the weights. 0 means one for each CPU, as for a context. */
  int32_t threads;
  /* Loading reads the whole model, and refuses one that does not match its checksums, unless this
   * is set. */
  int32_t skips_check;
} symtrace_load_options;

/* NOLINTEND(modernize-use-using) */

/* The message of this thread's latest failure. */
SYMTRACE_API const char* symtrace_last_error(void);

/* Gives SYMTRACE_INVALID_MODEL if the library or its weights are damaged. */
SYMTRACE_API symtrace_status symtrace_model_load(const char* path, symtrace_model** model);
/* For a model that was compiled with --name and linked into the program. The header that symtracec
 * writes for it calls this. */
SYMTRACE_API symtrace_status symtrace_model_load_linked(const void* linked, symtrace_model** model);
/* The same two with options, which may be NULL. */
SYMTRACE_API symtrace_status symtrace_model_load_with(const char* path,
                                                      const symtrace_load_options* options,
                                                      symtrace_model** model);
SYMTRACE_API symtrace_status symtrace_model_load_linked_with(const void* linked,
                                                             const symtrace_load_options* options,
                                                             symtrace_model** model);
/* Checks the model now, as loading does. Gives SYMTRACE_INVALID_MODEL if it is damaged, and also if
 * it is too old to have a checksum. */
SYMTRACE_API symtrace_status symtrace_model_check(const symtrace_model* model);
/* The library stays loaded until the model's contexts are freed too. */
SYMTRACE_API void symtrace_model_free(symtrace_model* model);

/* A library has one or more entry points, which share its weights and state. A model stands for one
 * of them, at first the first. This gives another model, to be freed, for the one called `name`. */
SYMTRACE_API symtrace_status symtrace_model_entry(const symtrace_model* model, const char* name,
                                                  symtrace_model** entry);
/* NULL if `index` is out of range. */
SYMTRACE_API const char* symtrace_model_entry_name(const symtrace_model* model, size_t index);
/* The instruction set that was chosen for this CPU, such as "x86-64-v3". */
SYMTRACE_API const char* symtrace_model_target(const symtrace_model* model);

/* JSON, described by schemas/manifest.schema.json. Strings live as long as the model. */
SYMTRACE_API const char* symtrace_model_manifest(const symtrace_model* model);
SYMTRACE_API size_t symtrace_model_input_count(const symtrace_model* model);
SYMTRACE_API size_t symtrace_model_output_count(const symtrace_model* model);
/* NULL if `index` is out of range. */
SYMTRACE_API const char* symtrace_model_input_name(const symtrace_model* model, size_t index);
SYMTRACE_API const char* symtrace_model_output_name(const symtrace_model* model, size_t index);

/* `options` may be NULL. The first context on a GPU opens the driver and uploads the weights. */
SYMTRACE_API symtrace_status symtrace_context_create(const symtrace_model* model,
                                                     const symtrace_context_options* options,
                                                     symtrace_context** context);
SYMTRACE_API void symtrace_context_free(symtrace_context* context);
/* Gives the buffers that the model mutates the values that they had at export, and lets the context
 * run again after a call that ended in the middle of an update. */
SYMTRACE_API symtrace_status symtrace_context_reset(symtrace_context* context);
/* The bytes of that state, on the model's device. Between calls they may be saved, or overwritten
 * with those of another context of the same library. A state that is half written says so in
 * its bytes, so restoring a whole one does as well as a reset. */
SYMTRACE_API void* symtrace_context_state(symtrace_context* context, size_t* bytes);
/* Makes later calls run this entry point, on the same state and workspace. */
SYMTRACE_API symtrace_status symtrace_context_select(symtrace_context* context, const char* name);
/* Restarts the numbers that the model's random operators draw. A new context has a seed from the
 * system. One seed gives the same numbers with any number of threads. */
SYMTRACE_API symtrace_status symtrace_context_seed(symtrace_context* context, uint64_t seed);
/* Puts a CUDA model's later calls on `stream`, after its earlier ones. A CPU model ignores it. */
SYMTRACE_API symtrace_status symtrace_context_set_stream(symtrace_context* context, void* stream);
/* Between calls, frees all that the context keeps for later ones. The state stays. */
SYMTRACE_API symtrace_status symtrace_context_trim(symtrace_context* context);

/* Makes the call in progress end soon with SYMTRACE_CANCELLED, unless it is about to finish. Gives
 * 0 if there is none; later calls are not affected. Any thread may do this, or a signal handler. */
SYMTRACE_API int symtrace_context_cancel(symtrace_context* context);
/* Makes each later call that has run for so long end with SYMTRACE_TIMED_OUT. 0 is no limit. */
SYMTRACE_API symtrace_status symtrace_context_set_timeout(symtrace_context* context,
                                                          double seconds);

/* For a hook, on the thread that called it. Once the hook has returned, the call fails with this
 * status and message; parallel_for must have no task running by then. From `deallocate`, it only
 * sets the last error. */
SYMTRACE_API void symtrace_hook_fail(symtrace_status status, const char* message);

/* Checks the inputs and runs the model. Each output must be released, and stays valid until then,
 * whatever becomes of the context and the model. After a failure there is nothing to release, and
 * neither the inputs nor the state have changed. Only a call that is stopped, or that runs out of
 * memory, may have done part of an update in place. Its message then says so, and the context
 * refuses to run until it is reset.
 *
 * A CUDA model takes tensors on its GPU or on the host. If any input is on the GPU, so are the
 * outputs, and they are ready in the order of the stream; the context reuses a released one on that
 * stream. Whatever is on the host is ready on return. */
SYMTRACE_API symtrace_status symtrace_run(symtrace_context* context, const symtrace_value* inputs,
                                          size_t input_count, symtrace_value* outputs,
                                          size_t output_count);

/* Like symtrace_run, but an output that is a tensor on entry is the caller's buffer for it. It must
 * be dense, of the right type and shape, and apart from the inputs and the other outputs. Set the
 * rest to SYMTRACE_NONE. */
SYMTRACE_API symtrace_status symtrace_run_into(symtrace_context* context,
                                               const symtrace_value* inputs, size_t input_count,
                                               symtrace_value* outputs, size_t output_count);

/* Checks the inputs and gives the outputs' types and shapes, and the bytes of workspace, without
 * computing. No tensor's data is read, and the outputs have none; they must still be released. A
 * size that depends on data is -1, as is then the workspace; such a scalar is SYMTRACE_NONE. On
 * a GPU, the bytes leave out the copies of outputs and the spare buffers of sorts, scatters,
 * searches and Fourier transforms. */
SYMTRACE_API symtrace_status symtrace_query(symtrace_context* context, const symtrace_value* inputs,
                                            size_t input_count, symtrace_value* outputs,
                                            size_t output_count, int64_t* workspace_bytes);

/* A library holds one or more variants of the model, and a call runs the first whose checks hold.
 * The manifest lists those checks. */
SYMTRACE_API size_t symtrace_model_variant_count(const symtrace_model* model);
/* How many calls of this context have succeeded on a variant; 0 if there is no such variant. */
SYMTRACE_API uint64_t symtrace_context_variant_hits(const symtrace_context* context,
                                                    size_t variant);
/* Checks the inputs, and says which variant they would run. `why` gets a line for each earlier
 * variant, with the check that failed and its owner. It lasts until this thread's next call. */
SYMTRACE_API symtrace_status symtrace_explain(symtrace_context* context,
                                              const symtrace_value* inputs, size_t input_count,
                                              size_t* variant, const char** why);

/* Frees what an output owns, and makes it SYMTRACE_NONE. */
SYMTRACE_API void symtrace_value_release(symtrace_value* value);

#ifdef __cplusplus
}
#endif

#endif /* SYMTRACE_SYMTRACE_H_ */
