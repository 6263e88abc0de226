// The cuDNN graphs of a context, each planned once for its sizes.
#pragma once

#include "runtime/call/dnn_graph.h"

namespace symtrace::rt::dnn {

class Graphs {
 public:
  /// Null if this cuDNN has no graph interface, or there is no memory. If there are too many
  /// graphs, it waits for the GPU and forgets them.
  static Graphs* of(const Device& device);

  size_t version() const { return functions_.version(); }

  /// The entry for a key that has no padding and no addresses. `is_new` if it must still be filled.
  struct Entry {
    Graph graph;
    int64_t serial;
    Descriptor kernel_cache;
    char key[256];
  };
  template <class Key>
  Entry* find(const Key& key, bool& is_new) {
    static_assert(sizeof key <= sizeof Entry::key);
    return find(&key, sizeof key, is_new);
  }

  /// Queues the entry's plan, if it has one.
  static bool run(const Device& device, const Entry* entry, gpu::Planned call);

 private:
  static constexpr int kMostEntries = 1024;

  Entry* find(const void* key, size_t bytes, bool& is_new);
  void clear();

  Functions functions_;
  const gpu::Dnn* dnn_;
  uint64_t hashes_[kMostEntries];
  Entry* entries_[kMostEntries];
  int count_;
  int64_t serial_;
};

}  // namespace symtrace::rt::dnn
