#include "runtime/loader/cuda/api.h"

#include <pthread.h>

#include <array>
#include <cstring>

#include "runtime/common/cuda_libraries.h"

namespace symtrace::rt::cuda {
namespace {

using Describe = const char* (*)(int status);

class Library {
 public:
  Library(const char* title, std::span<const char* const> names, const char* otherwise)
      : title_(title) {
    std::string why;
    handle_ = open_cuda_library(names, why);
    if (handle_ == nullptr) {
      throw Failure(SYMTRACE_INVALID_MODEL,
                    {"the model needs ", title, ", which cannot be opened: ", why.c_str(),
                     ". Install it, or ", kWhereCudaIsSought, "; or ", otherwise});
    }
  }

  void* handle() const { return handle_; }

  template <class Pointer>
  Pointer find(const char* symbol) const {
    void* found = dlsym(handle_, symbol);
    if (found == nullptr) {
      throw Failure(SYMTRACE_INVALID_MODEL, {"this version of ", title_, " lacks ", symbol,
                                             "; install one for CUDA 12 or 13"});
    }
    return reinterpret_cast<Pointer>(found);
  }

  /// A table with a Function for each of the `symbols`, each of which ends with a null. A loop
  /// takes a fraction of the code that naming each field would.
  template <class Table>
  Table find_all(const char* symbols, Describe describe) const {
    Table table;
    fill(reinterpret_cast<char*>(&table), symbols, describe);
    return table;
  }

 private:
  [[gnu::noinline]] void fill(char* table, const char* symbol, Describe describe) const {
    for (; *symbol != '\0'; symbol += std::strlen(symbol) + 1, table += sizeof(Function<>)) {
      const Function<> function{find<int (*)()>(symbol), symbol, describe};
      std::memcpy(table, &function, sizeof function);
    }
  }

  const char* title_;
  void* handle_;
};

int (*describe_driver_status)(int status, const char** text);

bool has_forked = false;

}  // namespace

bool is_forked() {
  return has_forked;
}

void refuse_if_forked() {
  if (has_forked) {
    throw Failure(SYMTRACE_SYSTEM_ERROR,
                  {"CUDA cannot be used in a process that was forked after it had started; load "
                   "the model after the fork, or start the process with spawn"});
  }
}

int driver_version() {
  int version = 0;
  driver().get_version(&version);
  return version;
}

void check_status(int status, const char* symbol, Describe describe) {
  if (status != 0) {
    throw Failure(SYMTRACE_SYSTEM_ERROR, {symbol, " failed: ", describe(status)});
  }
}

#define X(name, symbol, ...) #symbol "\0"

const Driver& driver() {
  static const Driver functions = [] {
    const Library library("NVIDIA's driver", std::array{"libcuda.so.1"},
                          "compile without --target cuda");
    describe_driver_status = library.find<decltype(describe_driver_status)>("cuGetErrorString");
    const Describe describe = [](int status) {
      const char* text = nullptr;
      return describe_driver_status(status, &text) == 0 ? text : "an unknown error";
    };
    const auto found = library.find_all<Driver>(SYMTRACE_DRIVER_FUNCTIONS(X), describe);
    // It answers so in a child if anything else, such as PyTorch, had started it in the parent.
    const int status = found.initialize.unchecked(0);
    has_forked = status == kNotInitialized;
    refuse_if_forked();
    check_status(status, found.initialize.symbol, describe);
    pthread_atfork(nullptr, nullptr, [] { has_forked = true; });
    return found;
  }();
  return functions;
}

const Cublas& cublas() {
  static const Cublas functions = [] {
    constexpr const char* kNames[] = {"libcublasLt.so.13", "libcublasLt.so.12"};
    const Library library("cuBLASLt", std::span(kNames).subspan(driver_version() < 13000 ? 1 : 0),
                          "compile with --executors cuda");
    const auto describe = library.find<Describe>("cublasLtGetStatusString");
    return library.find_all<Cublas>(SYMTRACE_CUBLAS_FUNCTIONS(X), describe);
  }();
  return functions;
}

const Cudnn& cudnn() {
  static const Cudnn functions = [] {
    const Library library("cuDNN", std::array{"libcudnn.so.9"},
                          "compile with --executors cublas,cuda");
    const auto describe = library.find<Describe>("cudnnGetErrorString");
    auto found = library.find_all<Cudnn>(SYMTRACE_CUDNN_FUNCTIONS(X), describe);
    found.library = library.handle();
    return found;
  }();
  return functions;
}

#undef X

}  // namespace symtrace::rt::cuda
