// Which CPUs share a core, a cache or a memory node. Where the system does not say, none share a
// core, and all share the rest.
#pragma once

#include <sched.h>

#include <cstdint>

namespace symtrace::rt {

inline constexpr const char* kSystemFolder = "/sys/devices/system";

struct Place {
  int16_t cpu;
  int16_t node;
  /// The least of the CPUs with the same node and level 3 cache.
  int16_t domain;
  /// Whether an earlier place is another thread of the same core.
  bool is_sibling;
};

/// Writes a place for each of `cpus`, by node and then by domain, and gives their number.
int32_t read_places(const cpu_set_t& cpus, Place* places, const char* root = kSystemFolder);

struct DataCache {
  /// What one of so many threads has to itself, once they are spread over the CPUs.
  int32_t share(int32_t threads) const;

  int32_t bytes;    // 0 if the system does not say
  int32_t sharers;  // of those CPUs
  int32_t cpus;
};

/// Of that level, for threads on `cpus`. Where cores are of two kinds, it is the lesser share.
DataCache read_cache(int level, const cpu_set_t& cpus, const char* root = kSystemFolder);

}  // namespace symtrace::rt
