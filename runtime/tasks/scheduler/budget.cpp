#include "runtime/tasks/scheduler/budget.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks::scheduling {
namespace {

/// Of a cgroup and those above it. In a container, the mount's root may stand for the group.
size_t least_limit(const std::string& mount, std::filesystem::path group, const char* name) {
  size_t least = SIZE_MAX;
  for (;; group = group.parent_path()) {
    if (size_t limit = 0; std::ifstream(mount + (group / name).string()) >> limit) {
      least = std::min(least, limit);
    }
    if (!group.has_relative_path()) {
      return least;
    }
  }
}

size_t usable_memory() {
  auto bytes = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::string group = line.substr(std::min(line.find('/'), line.size()));
    if (line.starts_with("0::")) {
      bytes = std::min(bytes, least_limit("/sys/fs/cgroup", group, "memory.max"));
    } else if (line.find(":memory:") != std::string::npos) {
      bytes = std::min(bytes, least_limit("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"));
    }
  }
  // Much of such a limit goes to stacks, libraries and mapped weights.
  if (rlimit space{}; getrlimit(RLIMIT_AS, &space) == 0) {
    bytes = std::min<size_t>(bytes, space.rlim_cur / 4);
  }
  return bytes;
}

}  // namespace

Budget Budget::of(int64_t cache_bytes, const GpuMemory* gpu) {
  if (cache_bytes < 0) {
    refuse("cache_bytes: got {}, expected at least 0", cache_bytes);
  }
  if (const auto given = static_cast<size_t>(cache_bytes)) {
    return {given, given, true};
  }
  const size_t memory = gpu != nullptr ? gpu->free_bytes() : usable_memory();
  return {memory / 2, memory / 8, false};
}

void Budget::check(double needed_bytes, size_t tokens, size_t lines) const {
  if (needed_bytes > static_cast<double>(bytes)) {
    refuse(
        "a request of {} tokens{} needs {:.0f} bytes of cache, and cache_bytes is {}; "
        "raise that, or shorten the prompt or max_new_tokens",
        tokens, lines > 1 ? fmt::format(" in each of {} beams", lines) : "", needed_bytes, bytes);
  }
}

}  // namespace symtrace::tasks::scheduling
