#include "runtime/tasks/base/per_process.h"

#include <pthread.h>

namespace symtrace::tasks {
namespace {

unsigned fork_count = 0;  // changed only while a process has one thread

[[gnu::constructor]] void count_forks() {
  pthread_atfork(nullptr, nullptr, [] { ++fork_count; });
}

}  // namespace

unsigned forks() {
  return fork_count;
}

}  // namespace symtrace::tasks
