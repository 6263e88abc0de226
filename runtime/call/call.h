// One call of a model: what its generated prologue and epilogue do with the caller's values.
#pragma once

#include "runtime/common/dtype.h"
#include "runtime/common/functions.h"
#include "runtime/common/message.h"
#include "runtime/common/module.h"
#include "runtime/common/sizes.h"
#include "runtime/common/stop_point.h"
#include "runtime/common/strided.h"

/// For host code with hundreds of steps. Its own speed hardly counts, and g++ would take time
/// quadratic in its length to find which pointers alias.
#if defined(__clang__)
#define SYMTRACE_LONG_FUNCTION
#define SYMTRACE_PART __attribute__((noinline))
#else
#define SYMTRACE_LONG_FUNCTION [[gnu::optimize("Og")]]
#define SYMTRACE_PART __attribute__((noinline, optimize("Og")))
#endif

namespace symtrace::rt {

/// A method that returns false has recorded a message, and `status` says what kind.
class Call {
 public:
  Call(const Host& host, const Entry& entry, const symtrace_value* inputs, size_t input_count,
       symtrace_value* outputs)
      : host_(host), entry_(entry), inputs_(inputs), input_count_(input_count), outputs_(outputs) {
    // Writing it each time would take its cache line away from other threads.
    if (__atomic_load_n(&loaders_may_stop, __ATOMIC_RELAXED) != host.may_stop) {
      __atomic_store_n(&loaders_may_stop, host.may_stop, __ATOMIC_RELAXED);
    }
  }

  symtrace_status status() const { return status_; }
  [[gnu::cold]] symtrace_status refuse(Pieces pieces);
  /// Refuses a call at whose sizes some arithmetic overflows or divides by zero.
  [[gnu::cold]] symtrace_status refuse_sizes();

  bool has_all_inputs() { return input_count_ == entry_.input_count || refuse_count(); }
  /// The usual tensor is settled inline, where `dtype` and `rank` are constants.
  bool is_tensor(size_t input, DLDataType dtype, int rank) {
    const DLTensor& given = tensor(input);
    bool usual = inputs_[input].kind == SYMTRACE_TENSOR && given.device.device_type == kDLCPU &&
                 same_type(given.dtype, dtype) && given.ndim == rank && given.shape != nullptr &&
                 given.data != nullptr;
    int64_t bytes = dtype.bits / 8;
    for (int axis = 0; usual && axis < rank; ++axis) {
      usual = given.shape[axis] > 0 && !__builtin_mul_overflow(bytes, given.shape[axis], &bytes);
    }
    return usual || check_tensor(input, dtype, rank);
  }
  /// An int will do for a float.
  bool is_scalar(size_t input, symtrace_kind kind);
  bool is_string(size_t input, const char* expected);
  /// The results of writing to an input would be in doubt if it overlapped itself or another.
  bool is_writable(size_t input);

  int64_t size(size_t input, int axis) const { return tensor(input).shape[axis]; }
  int64_t stride(size_t input, int axis) const {
    const DLTensor& given = tensor(input);
    return given.strides != nullptr ? given.strides[axis]
                                    : element_count(given.shape + axis + 1, given.ndim - axis - 1);
  }
  /// Of what kernels read, as far as its alignment goes.
  int64_t address(size_t input) const {
    return is_dense(tensor(input)) ? reinterpret_cast<intptr_t>(first_element(tensor(input))) : 0;
  }
  int64_t integer(size_t input) const { return inputs_[input].as.integer; }
  double real(size_t input) const {
    const symtrace_value& value = inputs_[input];
    return value.kind == SYMTRACE_FLOAT ? value.as.real : static_cast<double>(value.as.integer);
  }

  /// Records the choice; the number of variants means none. If true, the call ends with a line for
  /// each variant that was passed over.
  bool must_explain(size_t variant) {
    *host_.variant = variant;
    return (variant == entry_.variant_count || host_.explains != 0) && start_explaining(variant);
  }
  [[gnu::cold]] void add_line(Pieces pieces) const;

  /// Kernels read dense tensors. These are the bytes needed to make one of an input that is not.
  int64_t staging_bytes(size_t input) const {
    const DLTensor& given = tensor(input);
    return is_dense(given) ? 0 : bytes_of(given);
  }
  const void* dense_input(size_t input, void* staging) const {
    const DLTensor& given = tensor(input);
    return is_dense(given) && given.data != nullptr ? first_element(given) : stage(input, staging);
  }
  void write_input(size_t input, const void* dense) const;

  bool workspace(int64_t bytes, char** arena);
  template <class T>
  bool allocate(int64_t bytes, T** memory) {
    void* untyped = nullptr;
    status_ = host_.allocate(host_.self, bytes, &untyped);
    *memory = static_cast<T*>(untyped);
    return status_ == SYMTRACE_OK;
  }
  void release(void* memory) const { host_.release(host_.self, memory); }

  bool make_output(size_t output, DLDataType dtype, std::initializer_list<int64_t> shape);
  void* output_data(size_t output) const { return first_element(outputs_[output].as.tensor); }
  void set_output(size_t output, symtrace_kind kind, int64_t integer);
  void set_output(size_t output, double real);
  void set_output(size_t output, const char* string);

  int64_t next_seed() const {
    return static_cast<int64_t>(fn::split_mix(host_.random_state[0], ++host_.random_state[1]));
  }

  /// See Host::may_stop. The workers ask before each task, so few steps need this.
  void may_stop() const { host_.may_stop(host_.self); }
  /// Comes before a step that changes the state or an input where it lies.
  void start_writing() const { host_.progress->has_written = 1; }

  bool is_profiled() const { return __builtin_expect(host_.on_step != nullptr, 0); }
  /// Without a description, it ends the last step.
  [[gnu::cold]] void step(const char* description, double operations, double bytes) const;

 protected:
  const DLTensor& tensor(size_t input) const { return inputs_[input].as.tensor; }
  bool has_kind(size_t input, symtrace_kind kind);
  [[gnu::cold]] bool refuse_count();
  [[gnu::cold]] bool start_explaining(size_t variant);
  bool check_tensor(size_t input, DLDataType dtype, int rank);
  const void* stage(size_t input, void* staging) const;
  Message fail();
  [[gnu::cold]] bool fail(size_t input, Pieces pieces);

  const Host& host_;
  const Entry& entry_;
  const symtrace_value* inputs_;
  size_t input_count_;
  symtrace_value* outputs_;
  symtrace_status status_ = SYMTRACE_OK;
};

/// While it is in scope, a call that is stopped calls `object.release()`, as no destructor will.
class Holding {
 public:
  template <class Object>
  Holding(const Host& host, Object& object)
      : latest_(host.progress->latest),
        held_{latest_, [](void* erased) { static_cast<Object*>(erased)->release(); }, &object} {
    latest_ = &held_;
  }
  ~Holding() { latest_ = held_.earlier; }
  Holding(const Holding&) = delete;
  Holding& operator=(const Holding&) = delete;

 private:
  const Held*& latest_;
  Held held_;
};

}  // namespace symtrace::rt
