#include "runtime/platform/cpu_count.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "runtime/platform/system_files.h"

namespace symtrace::rt {
namespace {

/// A quota of "max" in version 2, or of -1 in version 1, is no limit.
int64_t quota_of(const char* folder) {
  int64_t quota = 0;
  int64_t period = 0;
  read_numbers(folder, "cpu.max", &quota, &period);
  read_numbers(folder, "cpu.cfs_quota_us", &quota, &quota);
  read_numbers(folder, "cpu.cfs_period_us", &period, &period);
  return quota > 0 && period > 0 ? (quota + period - 1) / period : INT32_MAX;
}

/// In a container, the group's own folder may be missing, and the mount's root stand for it.
int64_t least_quota(const char* root, const char* mount, const char* group) {
  char folder[PATH_MAX];
  std::snprintf(folder, sizeof folder, "%s/%s%s", root, mount, group);
  int64_t cpus = INT32_MAX;
  for (char* slash = nullptr; (slash = std::strrchr(folder, '/')) >= folder + std::strlen(root);
       *slash = '\0') {
    cpus = std::min(cpus, quota_of(folder));
  }
  return cpus;
}

/// The handle of a loaded libgomp, libomp or libiomp5, or null. A wheel may have renamed it, and
/// loaded it for itself alone.
void* open_openmp() {
  char path[PATH_MAX] = "";
  const auto look = [](dl_phdr_info* library, size_t /*size*/, void* found) {
    for (const char* name : {"/libgomp", "/libomp.", "/libomp-", "/libiomp"}) {
      if (std::strstr(library->dlpi_name, name) != nullptr) {
        return std::snprintf(static_cast<char*>(found), PATH_MAX, "%s", library->dlpi_name);
      }
    }
    return 0;
  };
  return dl_iterate_phdr(look, path) != 0 ? dlopen(path, RTLD_NOLOAD | RTLD_LAZY) : nullptr;
}

/// When asked to bind threads, OpenMP cuts the process's CPUs into places and pins the main thread
/// to the first, which later threads inherit. If `cpus` is such a place, this adds the others.
void undo_openmp_binding(cpu_set_t& cpus) {
  const bool may_bind =
      std::getenv("OMP_PROC_BIND") != nullptr || std::getenv("OMP_PLACES") != nullptr ||
      std::getenv("GOMP_CPU_AFFINITY") != nullptr || std::getenv("KMP_AFFINITY") != nullptr;
  void* openmp = may_bind ? open_openmp() : nullptr;
  if (openmp == nullptr) {
    return;
  }
  const auto count_places = reinterpret_cast<int (*)()>(dlsym(openmp, "omp_get_num_places"));
  const auto count_cpus = reinterpret_cast<int (*)(int)>(dlsym(openmp, "omp_get_place_num_procs"));
  const auto list = reinterpret_cast<void (*)(int, int*)>(dlsym(openmp, "omp_get_place_proc_ids"));
  cpu_set_t all{};
  bool is_bound = false;
  const bool knows_places = count_places != nullptr && count_cpus != nullptr && list != nullptr;
  for (int place = knows_places ? count_places() : 0; place-- > 0;) {
    int ids[CPU_SETSIZE];
    cpu_set_t own{};
    if (const int count = count_cpus(place); count <= CPU_SETSIZE) {
      list(place, ids);
      std::for_each_n(ids, count, [&](int id) { CPU_SET(id, &own); });
    }
    is_bound = is_bound || CPU_EQUAL(&own, &cpus);
    CPU_OR(&all, &all, &own);
  }
  cpus = is_bound ? all : cpus;
  dlclose(openmp);
}

/// Empty if the machine has more CPUs than a set holds.
cpu_set_t cpus_of(pid_t thread) {
  cpu_set_t cpus{};
  if (sched_getaffinity(thread, sizeof cpus, &cpus) == 0) {
    undo_openmp_binding(cpus);
  }
  return cpus;
}

}  // namespace

int64_t cgroup_cpus(const char* memberships, const char* root) {
  int64_t cpus = std::min(least_quota(root, "", ""), least_quota(root, "cpu", ""));
  FILE* file = std::fopen(memberships, "re");
  if (file == nullptr) {
    return cpus;
  }
  // "4:cpu,cpuacct:/group" in version 1, which is mounted under those names, and "0::/group" in 2.
  for (char line[PATH_MAX]; std::fgets(line, sizeof line, file) != nullptr;) {
    char* rest = line;
    strsep(&rest, ":");
    const char* controllers = strsep(&rest, ":");
    if (const char* group = strsep(&rest, "\n")) {
      cpus = std::min(cpus, least_quota(root, controllers, group));
    }
  }
  std::fclose(file);
  return cpus;
}

cpu_set_t cpus_of_process() {
  cpu_set_t own = cpus_of(0);
  const cpu_set_t main = cpus_of(getpid());
  CPU_OR(&own, &own, &main);
  return own;
}

int32_t usable_cpus_of(const cpu_set_t& cpus) {
  static const int64_t quota = cgroup_cpus("/proc/self/cgroup", "/sys/fs/cgroup");
  const int64_t count = CPU_COUNT(&cpus) > 0 ? CPU_COUNT(&cpus) : sysconf(_SC_NPROCESSORS_ONLN);
  return static_cast<int32_t>(std::clamp<int64_t>(count, 1, quota));
}

int32_t available_cpus() {
  return usable_cpus_of(cpus_of(0));
}

}  // namespace symtrace::rt
