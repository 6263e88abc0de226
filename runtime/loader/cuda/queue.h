// Collects a call's work, and gives it to the driver. A run of commands that has been seen before,
// byte for byte, is replayed as a graph; so a graph can never be stale.
#pragma once

#include <list>
#include <optional>
#include <span>

#include "runtime/loader/cuda/libraries.h"

namespace symtrace::rt::cuda {

class Queue {
 public:
  enum class Kind : int64_t { Launch, Gemm, Filtering, Planned, Transfer };
  struct Launch {
    int64_t kernel;
    int64_t blocks;
  };
  struct Transfer {
    void* to;
    const void* from;
    int64_t bytes;
  };
  using Bytes = std::span<const char>;
  /// Sorted pairs of addresses. Commands that point into them differ from call to call.
  using Ranges = std::vector<std::pair<uint64_t, uint64_t>>;

  Queue(const Program& program, const gpu::Code& code);

  template <class T>
  static Bytes bytes_of(const T& object) {
    return {reinterpret_cast<const char*>(&object), sizeof object};
  }

  gpu::Dnn* dnn() { return libraries_.dnn(); }
  void add(Kind kind, std::initializer_list<Bytes> parts);
  size_t size() const { return starts_.size(); }
  void mark() { marked_ = size(); }
  bool is_marked_at_end() const { return marked_ == size(); }
  void submit(Handle stream, const Ranges& callers);
  void wait_for_mark() const { driver().wait_for_event(mark_.get()); }
  void clear();

 private:
  struct Graph {
    std::string commands;
    Owned instance;  // null until the second time
  };

  std::span<const int64_t> words(size_t first, size_t end) const;
  bool fits_graph(size_t command, const Ranges& callers) const;
  void run_or_replay(size_t first, size_t end, Handle stream);
  void run(size_t first, size_t end, Handle stream);
  Owned capture(size_t first, size_t end);

  const Program& program_;
  Libraries libraries_;
  Owned mark_;
  Owned capturing_;
  std::vector<int64_t> words_;  // for each command its kind, and then its parts
  std::vector<size_t> starts_;
  std::optional<size_t> marked_;
  std::list<Graph> graphs_;  // the most recently used first
};

}  // namespace symtrace::rt::cuda
