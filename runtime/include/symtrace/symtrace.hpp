// A header-only C++ wrapper of symtrace.h: handles own their resources, and failures throw.
#pragma once

#include <symtrace/symtrace.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

// Programs write `symtrace::Model`. The inline namespace keeps versions apart when linking.
namespace symtrace {
inline namespace v2 {

class RuntimeError : public std::runtime_error {
 public:
  RuntimeError(symtrace_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  symtrace_status status() const { return status_; }

 private:
  symtrace_status status_;
};

/// The model refused a call. The context stays usable.
class InputError : public RuntimeError {
 public:
  explicit InputError(const std::string& message) : RuntimeError(SYMTRACE_INVALID_INPUT, message) {}
};

/// The call was cancelled, or ran past its timeout. The message says if the context needs a reset.
class Cancelled : public RuntimeError {
 public:
  using RuntimeError::RuntimeError;
};

namespace detail {

inline void check(symtrace_status status) {
  if (status == SYMTRACE_INVALID_INPUT) {
    throw InputError(symtrace_last_error());
  }
  if (status == SYMTRACE_CANCELLED || status == SYMTRACE_TIMED_OUT) {
    throw Cancelled(status, symtrace_last_error());
  }
  if (status != SYMTRACE_OK) {
    throw RuntimeError(status, symtrace_last_error());
  }
}

template <class T>
constexpr DLDataType data_type() {
  static_assert(std::is_arithmetic_v<T>, "pass other element types as a DLTensor");
  constexpr int kInteger = std::is_signed_v<T> ? kDLInt : kDLUInt;
  constexpr int kNumber = std::is_floating_point_v<T> ? kDLFloat : kInteger;
  return {std::is_same_v<T, bool> ? SYMTRACE_DL_BOOL : kNumber, 8 * sizeof(T), 1};
}

/// Stands between the runtime and a caller's hooks, so that no exception crosses the C interface.
/// It lasts as long as the context, and as any block that it has handed out.
class Hooks {
 public:
  struct Release {
    void operator()(Hooks* hooks) const { hooks->release(); }
  };

  explicit Hooks(const symtrace_context_options& given) : given_(given) {}

  /// The caller's options, with each hook that is set behind its trampoline.
  symtrace_context_options options() {
    symtrace_context_options options = given_;
    options.user = this;
    options.allocate = given_.allocate != nullptr ? allocate : nullptr;
    options.deallocate = given_.deallocate != nullptr ? deallocate : nullptr;
    options.parallel_for = given_.parallel_for != nullptr ? parallel_for : nullptr;
    options.on_step = given_.on_step != nullptr ? on_step : nullptr;
    return options;
  }

 private:
  static void report(symtrace_status status, const char* hook, const char* what) noexcept {
    char message[256];
    std::snprintf(message, sizeof message, "the hook %s threw: %s", hook, what);
    symtrace_hook_fail(status, message);
  }

  template <class Body>
  static void call(void* self, const char* hook, const Body& body) noexcept {
    try {
      body(static_cast<Hooks*>(self)->given_);
    } catch (const std::bad_alloc&) {
      report(SYMTRACE_OUT_OF_MEMORY, hook, "out of memory");
    } catch (const std::exception& error) {
      report(SYMTRACE_SYSTEM_ERROR, hook, error.what());
    } catch (...) {
      report(SYMTRACE_SYSTEM_ERROR, hook, "an exception of unknown type");
    }
  }

  static void* allocate(void* self, size_t bytes, size_t alignment) {
    void* block = nullptr;
    call(self, "allocate",
         [&](auto& given) { block = given.allocate(given.user, bytes, alignment); });
    static_cast<Hooks*>(self)->holders_ += block != nullptr ? 1 : 0;
    return block;
  }
  static void deallocate(void* self, void* block) {
    call(self, "deallocate", [&](auto& given) { given.deallocate(given.user, block); });
    static_cast<Hooks*>(self)->release();
  }
  static void parallel_for(void* self, int64_t count, symtrace_task task, void* closure) {
    call(self, "parallel_for",
         [&](auto& given) { given.parallel_for(given.user, count, task, closure); });
  }
  static void on_step(void* self, const symtrace_step* step) {
    call(self, "on_step", [&](auto& given) { given.on_step(given.user, step); });
  }

  void release() {
    if (--holders_ == 0) {
      delete this;
    }
  }

  symtrace_context_options given_;
  std::atomic<size_t> holders_ = 1;
};

}  // namespace detail

/// An argument. It borrows a tensor's data, which must outlive the call.
class Input {
 public:
  // NOLINTBEGIN(google-explicit-constructor): arguments are written as a braced list
  /// None.
  Input() = default;
  Input(const symtrace_value& value) : value_(value) {}
  Input(const DLTensor& tensor) {
    value_.kind = SYMTRACE_TENSOR;
    value_.as.tensor = tensor;
  }
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  Input(T scalar) {
    if constexpr (std::is_floating_point_v<T>) {
      value_.kind = SYMTRACE_FLOAT;
      value_.as.real = scalar;
    } else {
      value_.kind = std::is_same_v<T, bool> ? SYMTRACE_BOOL : SYMTRACE_INT;
      value_.as.integer = static_cast<int64_t>(scalar);
    }
  }
  // NOLINTEND(google-explicit-constructor)

  /// A dense, row-major tensor in host memory.
  template <class T>
  Input(const T* data, std::vector<int64_t> shape) : shape_(std::move(shape)) {
    value_.kind = SYMTRACE_TENSOR;
    value_.as.tensor.data = const_cast<T*>(data);
    value_.as.tensor.device = {kDLCPU, 0};
    value_.as.tensor.ndim = static_cast<int>(shape_.size());
    value_.as.tensor.dtype = detail::data_type<T>();
  }

  symtrace_value value() const {
    symtrace_value value = value_;
    if (!shape_.empty()) {
      value.as.tensor.shape = const_cast<int64_t*>(shape_.data());
    }
    return value;
  }

 private:
  symtrace_value value_{};
  std::vector<int64_t> shape_;
};

/// A result. It owns its data, and may outlive the context and the model.
class Output {
 public:
  explicit Output(const symtrace_value& owned) : value_(owned) {}
  Output(Output&& other) noexcept : value_(std::exchange(other.value_, {})) {}
  Output& operator=(Output&& other) noexcept {
    std::swap(value_, other.value_);
    return *this;
  }
  ~Output() { symtrace_value_release(&value_); }

  const symtrace_value& value() const { return value_; }
  const DLTensor& tensor() const { return as(SYMTRACE_TENSOR, "a tensor").as.tensor; }
  int64_t integer() const { return as(SYMTRACE_INT, "an int").as.integer; }
  double real() const { return as(SYMTRACE_FLOAT, "a float").as.real; }
  bool boolean() const { return as(SYMTRACE_BOOL, "a bool").as.integer != 0; }

  std::span<const int64_t> shape() const {
    return {tensor().shape, static_cast<size_t>(tensor().ndim)};
  }

  /// The elements in row-major order. Throws if they are not of type T, or not on the host.
  template <class T>
  std::span<const T> elements() const {
    constexpr DLDataType kWanted = detail::data_type<T>();
    if (tensor().dtype.code != kWanted.code || tensor().dtype.bits != kWanted.bits) {
      throw RuntimeError(SYMTRACE_INVALID_ARGUMENT, "the output has another element type");
    }
    if (tensor().device.device_type != kDLCPU) {
      throw RuntimeError(SYMTRACE_INVALID_ARGUMENT, "the output is on the GPU");
    }
    size_t count = 1;
    for (const int64_t extent : shape()) {
      count *= static_cast<size_t>(extent);
    }
    return {static_cast<const T*>(tensor().data), count};
  }

 private:
  const symtrace_value& as(symtrace_kind kind, const char* what) const {
    if (value_.kind != kind) {
      throw RuntimeError(SYMTRACE_INVALID_ARGUMENT, std::string("the output is not ") + what);
    }
    return value_;
  }

  symtrace_value value_;
};

struct LoadOptions {
  /// Whether to read the whole model, and refuse one that does not match its checksums.
  bool check = true;
  /// The most threads for that. 0 means one for each CPU.
  int threads = 0;
};

/// A loaded library. Copies share it, and any number of threads may use it.
class Model {
 public:
  explicit Model(const std::string& path, LoadOptions options = {})
      : Model(load(symtrace_model_load_with, path.c_str(), options)) {}

  /// One that is linked into the program: `Model::linked(symtrace_linked_NAME())`.
  static Model linked(const void* model, LoadOptions options = {}) {
    return Model(load(symtrace_model_load_linked_with, model, options));
  }

  /// Takes over a handle.
  explicit Model(symtrace_model* owned) : handle_(owned, symtrace_model_free) {}

  /// The same library, standing for another of its entry points.
  Model entry(const std::string& name) const {
    symtrace_model* other = nullptr;
    detail::check(symtrace_model_entry(handle(), name.c_str(), &other));
    return Model(other);
  }

  /// Reads the whole model now, and throws unless it matches its checksums.
  void check() const { detail::check(symtrace_model_check(handle())); }

  std::vector<std::string> entry_names() const { return names(symtrace_model_entry_name); }
  std::string_view target() const { return symtrace_model_target(handle()); }
  std::string_view manifest() const { return symtrace_model_manifest(handle()); }
  std::vector<std::string> input_names() const { return names(symtrace_model_input_name); }
  std::vector<std::string> output_names() const { return names(symtrace_model_output_name); }
  const symtrace_model* handle() const { return handle_.get(); }

 private:
  template <class Function, class Source>
  static symtrace_model* load(Function function, Source source, LoadOptions given) {
    const symtrace_load_options options{sizeof options, given.threads, given.check ? 0 : 1};
    symtrace_model* handle = nullptr;
    detail::check(function(source, &options, &handle));
    return handle;
  }

  std::vector<std::string> names(const char* (*name_at)(const symtrace_model*, size_t)) const {
    std::vector<std::string> names;
    while (const char* name = name_at(handle(), names.size())) {
      names.emplace_back(name);
    }
    return names;
  }

  std::shared_ptr<symtrace_model> handle_;
};

/// The workspace and state of one caller.
class Context {
 public:
  explicit Context(const Model& model, int threads = 0) : Context(model, with_threads(threads)) {}
  /// A hook that throws fails the call. parallel_for must have no task running by then.
  Context(const Model& model, const symtrace_context_options& options) : model_(model) {
    auto& hooks = handle_.get_deleter().hooks;
    hooks.reset(new detail::Hooks(options));
    const symtrace_context_options guarded = hooks->options();
    symtrace_context* handle = nullptr;
    detail::check(symtrace_context_create(model.handle(), &guarded, &handle));
    handle_.reset(handle);
  }

  /// Makes later calls run this entry point, on the same state.
  void select(const std::string& entry) {
    Model other = model_.entry(entry);
    detail::check(symtrace_context_select(handle(), entry.c_str()));
    model_ = std::move(other);
  }

  std::vector<Output> run(const std::vector<Input>& inputs) {
    const size_t output_count = symtrace_model_output_count(model_.handle());
    std::vector<symtrace_value> values;
    values.reserve(inputs.size() + output_count);
    for (const Input& input : inputs) {
      values.push_back(input.value());
    }
    values.resize(inputs.size() + output_count);
    std::vector<Output> outputs;
    outputs.reserve(output_count);
    detail::check(symtrace_run(handle(), values.data(), inputs.size(),
                               values.data() + inputs.size(), output_count));
    for (size_t index = inputs.size(); index < values.size(); ++index) {
      outputs.emplace_back(values[index]);
    }
    return outputs;
  }

  /// Which variant `inputs` would run, and a line on why for each earlier one.
  std::pair<size_t, std::string> explain(const std::vector<Input>& inputs) {
    std::vector<symtrace_value> values;
    values.reserve(inputs.size());
    for (const Input& input : inputs) {
      values.push_back(input.value());
    }
    size_t variant = 0;
    const char* why = "";
    detail::check(symtrace_explain(handle(), values.data(), values.size(), &variant, &why));
    return {variant, why};
  }

  std::vector<uint64_t> variant_hits() const {
    std::vector<uint64_t> hits(symtrace_model_variant_count(model_.handle()));
    for (size_t variant = 0; variant < hits.size(); ++variant) {
      hits[variant] = symtrace_context_variant_hits(handle(), variant);
    }
    return hits;
  }

  void seed(uint64_t value) { detail::check(symtrace_context_seed(handle(), value)); }
  void set_stream(void* stream) { detail::check(symtrace_context_set_stream(handle(), stream)); }
  void reset() { detail::check(symtrace_context_reset(handle())); }
  void trim() { detail::check(symtrace_context_trim(handle())); }
  /// For any thread. False if no call is in progress.
  bool cancel() noexcept { return symtrace_context_cancel(handle()) != 0; }
  void set_timeout(double seconds) {
    detail::check(symtrace_context_set_timeout(handle(), seconds));
  }
  const Model& model() const { return model_; }
  symtrace_context* handle() const { return handle_.get(); }

 private:
  struct Free {
    void operator()(symtrace_context* context) const { symtrace_context_free(context); }

    std::unique_ptr<detail::Hooks, detail::Hooks::Release> hooks;
  };

  static symtrace_context_options with_threads(int threads) {
    symtrace_context_options options{};
    options.struct_size = sizeof options;
    options.threads = threads;
    return options;
  }

  Model model_;
  std::unique_ptr<symtrace_context, Free> handle_;
};

}  // namespace v2
}  // namespace symtrace
