#include "runtime/call/dnn_graphs.h"

#include <cstdlib>
#include <cstring>
#include <new>

#include "runtime/common/functions.h"

namespace symtrace::rt::dnn {

Graphs* Graphs::of(const Device& device) {
  gpu::Dnn& dnn = *device.dnn;
  if (dnn.graphs == nullptr) {
    Functions functions{};
    bool has_all = true;
    const auto find = [&]<class Pointer>(Pointer& function, const char* symbol) {
      function = reinterpret_cast<Pointer>(dnn.find(dnn.library, symbol));
      has_all = has_all && function != nullptr;
    };
#define X(name, symbol, ...) find(functions.name, #symbol);
    SYMTRACE_GRAPH_FUNCTIONS(X)
#undef X
    find(functions.version, "cudnnGetVersion");
    auto* const made = static_cast<Graphs*>(has_all ? std::calloc(1, sizeof(Graphs)) : nullptr);
    if (made == nullptr) {
      return nullptr;
    }
    made->functions_ = functions;
    made->dnn_ = &dnn;
    dnn.graphs = made;
    dnn.release = [](void* graphs) {
      static_cast<Graphs*>(graphs)->clear();
      std::free(graphs);
      return 0;
    };
  }
  auto* const graphs = static_cast<Graphs*>(dnn.graphs);
  if (graphs->count_ + 2 > kMostEntries) {  // a layer may add its kernel cache and its graph
    device.mark(device.self);
    if (device.wait(device.self) != SYMTRACE_OK) {
      return nullptr;
    }
    graphs->clear();
  }
  return graphs;
}

Graphs::Entry* Graphs::find(const void* key, size_t bytes, bool& is_new) {
  uint64_t hash = bytes;
  for (size_t index = 0; index < bytes / sizeof hash; ++index) {
    hash = fn::split_mix(hash, static_cast<const uint64_t*>(key)[index]);
  }
  is_new = false;
  for (int index = 0; index < count_; ++index) {
    if (hashes_[index] == hash && std::memcmp(entries_[index]->key, key, bytes) == 0) {
      return entries_[index];
    }
  }
  void* const memory = std::malloc(sizeof(Entry));
  if (memory == nullptr) {
    return nullptr;
  }
  is_new = true;
  hashes_[count_] = hash;
  Entry* const entry = entries_[count_++] = new (memory) Entry{{functions_, *dnn_}, ++serial_};
  std::memcpy(entry->key, key, bytes);
  return entry;
}

/// The newest go first, since a plan may use the kernel cache of an older entry.
void Graphs::clear() {
  while (count_ > 0) {
    Entry* const entry = entries_[--count_];
    if (entry->kernel_cache != nullptr) {
      functions_.destroy(entry->kernel_cache);
    }
    entry->~Entry();
    std::free(entry);
  }
}

bool Graphs::run(const Device& device, const Entry* entry, gpu::Planned call) {
  if (entry == nullptr || !entry->graph.has_plan()) {
    return false;
  }
  call.execute = [](const gpu::Planned* planned) {
    return static_cast<const Graph*>(planned->graph)->execute(*planned);
  };
  call.graph = &entry->graph;
  call.serial = entry->serial;
  device.run_planned(device.self, &call);
  return true;
}

}  // namespace symtrace::rt::dnn
