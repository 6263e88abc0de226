#include "runtime/platform/topology.h"

#include <algorithm>
#include <climits>
#include <cstdio>

#include "runtime/platform/system_files.h"

namespace symtrace::rt {
namespace {

using Folder = char[PATH_MAX];

/// Macros of the C library, each spelled out once, since they are long.
[[gnu::noinline]] bool has(const cpu_set_t& set, int cpu) {
  return CPU_ISSET(cpu, &set);
}

[[gnu::noinline]] cpu_set_t common(cpu_set_t one, const cpu_set_t& other) {
  CPU_AND(&one, &one, &other);
  return one;
}

/// CPU_SETSIZE if there is none.
int least(const cpu_set_t& set) {
  int cpu = 0;
  while (cpu < CPU_SETSIZE && !has(set, cpu)) {
    ++cpu;
  }
  return cpu;
}

/// Linux lists a CPU's caches from the nearest, and that for data before that for instructions.
bool find_cache(const char* root, int cpu, int wanted, Folder& folder) {
  int64_t level = 1;
  for (int index = 0; level != 0; ++index) {
    std::snprintf(folder, sizeof folder, "%s/cpu/cpu%d/cache/index%d", root, cpu, index);
    level = 0;
    read_numbers(folder, "level", &level, &level);
    if (level == wanted) {
      return true;
    }
  }
  return false;
}

/// Keeps of the `members` those in the same node.
int node_of(const char* root, int cpu, cpu_set_t& members) {
  const cpu_set_t nodes = read_list(root, "node/online");
  for (int node = 0; node < CPU_SETSIZE; ++node) {
    if (has(nodes, node)) {
      char name[32];
      std::snprintf(name, sizeof name, "node/node%d/cpulist", node);
      if (const cpu_set_t listed = read_list(root, name); has(listed, cpu)) {
        members = common(members, listed);
        return node;
      }
    }
  }
  return 0;
}

}  // namespace

int32_t read_places(const cpu_set_t& cpus, Place* places, const char* root) {
  int32_t count = 0;
  cpu_set_t left = cpus;
  cpu_set_t in_node{};  // of those that are left
  for (int node = 0; least(left) < CPU_SETSIZE; in_node = common(in_node, left)) {
    if (least(in_node) == CPU_SETSIZE) {
      in_node = left;
      node = node_of(root, least(left), in_node);
    }
    const int domain = least(in_node);
    Folder folder;
    const bool has_cache = find_cache(root, domain, 3, folder);
    const cpu_set_t sharers = has_cache ? read_list(folder, "shared_cpu_list") : in_node;
    for (int cpu = domain; cpu < CPU_SETSIZE; ++cpu) {
      if (cpu == domain || (has(in_node, cpu) && has(sharers, cpu))) {
        std::snprintf(folder, sizeof folder, "%s/cpu/cpu%d/topology", root, cpu);
        places[count++] = {static_cast<int16_t>(cpu), static_cast<int16_t>(node),
                           static_cast<int16_t>(domain),
                           least(common(read_list(folder, "thread_siblings_list"), cpus)) < cpu};
        CPU_CLR(cpu, &left);
      }
    }
  }
  return count;
}

[[gnu::noinline]] int32_t DataCache::share(int32_t threads) const {
  return bytes / std::clamp((threads * sharers + cpus - 1) / cpus, 1, sharers);
}

DataCache read_cache(int level, const cpu_set_t& cpus, const char* root) {
  DataCache lesser{0, 1, std::max(CPU_COUNT(&cpus), 1)};
  int last = CPU_SETSIZE - 1;
  while (last > 0 && !has(cpus, last)) {
    --last;
  }
  // Cores of one kind are numbered together, so the first and the last stand for all.
  for (const int cpu : {least(cpus), last}) {
    if (Folder folder; find_cache(root, cpu, level, folder)) {
      int64_t kibibytes = 0;
      read_numbers(folder, "size", &kibibytes, &kibibytes);
      const cpu_set_t sharers = common(read_list(folder, "shared_cpu_list"), cpus);
      const DataCache found{static_cast<int32_t>(kibibytes << 10), std::max(CPU_COUNT(&sharers), 1),
                            lesser.cpus};
      if (lesser.bytes == 0 || found.bytes / found.sharers < lesser.bytes / lesser.sharers) {
        lesser = found;
      }
    }
  }
  return lesser;
}

}  // namespace symtrace::rt
