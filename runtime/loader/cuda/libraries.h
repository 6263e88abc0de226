// Products by cuBLASLt and convolutions by cuDNN, each planned once for its sizes.
#pragma once

#include <forward_list>
#include <string>

#include "runtime/loader/cuda/program.h"

namespace symtrace::rt::cuda {

class Libraries {
 public:
  /// Opens those that `code` uses.
  Libraries(const gpu::Code& code, const Gpu& gpu);
  ~Libraries();
  Libraries(const Libraries&) = delete;
  Libraries& operator=(const Libraries&) = delete;

  gpu::Dnn* dnn() { return &dnn_; }
  void run(const gpu::Planned& planned, Handle stream) const;
  void multiply(const gpu::Gemm& gemm, Handle stream);
  void convolve(const gpu::Filtering& filtering, Handle stream);

 private:
  static constexpr size_t kBuckets = 251;

  struct Plan {
    Owned operation;
    Owned first;
    Owned second;
    Owned result;
    Heuristic heuristic{};
    int algorithm = 0;
    std::string request;
  };

  void multiply_at_once(const gpu::Gemm& gemm, Handle stream);
  template <class Request>
  const Plan& plan_for(const Request& key);
  Plan plan(const gpu::Gemm& gemm) const;
  Plan plan(const gpu::Filtering& filtering) const;

  std::shared_ptr<void> workspace_;
  Owned cublas_;
  Owned cudnn_;
  gpu::Dnn dnn_{};
  /// By a hash of the request. A std::map would add 3 KB to the library.
  std::forward_list<Plan> plans_[kBuckets];
};

}  // namespace symtrace::rt::cuda
