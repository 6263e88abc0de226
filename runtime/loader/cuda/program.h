// A model's kernels and weights on one GPU, which all its contexts there share.
#pragma once

#include <vector>

#include "runtime/common/module.h"
#include "runtime/loader/cuda/api.h"

namespace symtrace::rt::cuda {

/// The primary context of a device, which PyTorch and the CUDA runtime use too.
class Gpu : public std::enable_shared_from_this<Gpu> {
 public:
  explicit Gpu(int ordinal);
  ~Gpu();
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;

  /// Makes it the thread's context for a while. If that fails, `check` throws.
  class Current {
   public:
    explicit Current(const Gpu& gpu);
    ~Current();
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    void check() const;

   private:
    int status_;
  };

  int ordinal() const { return ordinal_; }
  int architecture() const;

  /// Null if there is no memory.
  void* try_allocate(size_t bytes) const;
  /// Waits for the work that may still use it.
  void free(void* memory) const;
  std::shared_ptr<void> allocate(int64_t bytes, const char* purpose) const;

 private:
  int ordinal_;
  int device_ = 0;
  Handle context_ = nullptr;
};

[[noreturn]] void throw_out_of_memory(int64_t bytes, const char* purpose);

class Program {
 public:
  Program(const Module& module, int ordinal);
  ~Program();
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  const std::shared_ptr<const Gpu>& gpu() const { return gpu_; }
  const char* weights() const { return static_cast<const char*>(weights_.get()); }
  void launch(size_t kernel, int64_t blocks, const void* arguments, Handle stream) const;

 private:
  struct Kernel {
    Handle function;
    uint32_t threads;
    uint32_t shared_bytes;
  };

  std::shared_ptr<const Gpu> gpu_;
  Owned module_;
  std::vector<Kernel> kernels_;
  std::shared_ptr<void> weights_;
};

/// Every context in the process that has this library and device shares one.
std::shared_ptr<const Program> share_program(const Module& module, int ordinal);

}  // namespace symtrace::rt::cuda
