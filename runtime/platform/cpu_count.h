// Which CPUs the workers may run on, and how many threads a context uses by default.
#pragma once

#include <sched.h>

#include <cstdint>

namespace symtrace::rt {

/// Those of this thread and of the main one, before any OpenMP runtime bound them to one place.
cpu_set_t cpus_of_process();

/// How many of `cpus` the cgroup quota lets the process keep busy.
int32_t usable_cpus_of(const cpu_set_t& cpus);

/// How many CPUs the affinity mask and the cgroup quota leave to this thread.
int32_t available_cpus();

/// The least quota, rounded up to whole CPUs, of the groups in the file `memberships` and of their
/// ancestors, which are mounted under `root`. INT32_MAX if there is none.
int64_t cgroup_cpus(const char* memberships, const char* root);

}  // namespace symtrace::rt
