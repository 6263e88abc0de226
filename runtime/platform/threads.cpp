#include "runtime/platform/threads.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <initializer_list>

namespace symtrace::rt {

bool start_thread(void* (*body)(void*), void* argument, const cpu_set_t& cpus) {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF}) {
    sigdelset(&all, fault);
  }
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread{};
  const bool has_started = pthread_create(&thread, nullptr, body, argument) == 0;
  if (has_started) {
    pthread_setname_np(thread, "symtrace");
    pthread_setaffinity_np(thread, sizeof cpus, &cpus);
    pthread_detach(thread);
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return has_started;
}

void Bed::sleep() {
  syscall(SYS_futex, &is_taken_, FUTEX_WAIT_PRIVATE, 1, nullptr);
}

[[gnu::noinline]] void Bed::rouse() {
  if (is_taken_.exchange(0) != 0) {
    syscall(SYS_futex, &is_taken_, FUTEX_WAKE_PRIVATE, 1);
  }
}

}  // namespace symtrace::rt
