#include "runtime/loader/cuda/api.h"

#include <cstring>

#include "runtime/common/cuda_libraries.h"

namespace symtrace::rt::cuda {
namespace {

using Describe = const char* (*)(int status);

class Library {
 public:
  Library(const char* title, std::initializer_list<const char*> names, const char* otherwise)
      : title_(title) {
    std::string why;
    handle_ = open_cuda_library(names, why);
    if (handle_ == nullptr) {
      throw Failure(SYMTRACE_INVALID_MODEL,
                    {"the model needs ", title, ", which cannot be opened: ", why.c_str(),
                     ". Install it, or ", kWhereCudaIsSought, "; or ", otherwise});
    }
  }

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

}  // namespace

void check_status(int status, const char* symbol, Describe describe) {
  if (status != 0) {
    throw Failure(SYMTRACE_SYSTEM_ERROR, {symbol, " failed: ", describe(status)});
  }
}

#define X(name, symbol, ...) #symbol "\0"

const Driver& driver() {
  static const Driver functions = [] {
    const Library library("NVIDIA's driver", {"libcuda.so.1"}, "compile without --target cuda");
    describe_driver_status = library.find<decltype(describe_driver_status)>("cuGetErrorString");
    const Describe describe = [](int status) {
      const char* text = nullptr;
      return describe_driver_status(status, &text) == 0 ? text : "an unknown error";
    };
    const auto found = library.find_all<Driver>(SYMTRACE_DRIVER_FUNCTIONS(X), describe);
    found.initialize(0);
    return found;
  }();
  return functions;
}

const Cublas& cublas() {
  static const Cublas functions = [] {
    const Library library("cuBLASLt", {"libcublasLt.so.13", "libcublasLt.so.12"},
                          "compile with --executors cuda");
    const auto describe = library.find<Describe>("cublasLtGetStatusString");
    return library.find_all<Cublas>(SYMTRACE_CUBLAS_FUNCTIONS(X), describe);
  }();
  return functions;
}

const Cudnn& cudnn() {
  static const Cudnn functions = [] {
    const Library library("cuDNN", {"libcudnn.so.9"}, "compile with --executors cublas,cuda");
    const auto describe = library.find<Describe>("cudnnGetErrorString");
    return library.find_all<Cudnn>(SYMTRACE_CUDNN_FUNCTIONS(X), describe);
  }();
  return functions;
}

#undef X

}  // namespace symtrace::rt::cuda
