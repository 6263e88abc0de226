#include "runtime/tasks/base/per_process.h"

#include <sys/wait.h>
#include <unistd.h>

#include <mutex>

#include "tests/unit/catch.h"

using symtrace::tasks::PerProcess;

TEST_CASE("a child does not inherit a lock that was held at the fork") {
  PerProcess<std::mutex> mutex;
  const std::lock_guard held(mutex.get());
  const pid_t child = fork();
  if (child == 0) {
    _exit(mutex.get().try_lock() && !mutex.get().try_lock() ? 0 : 1);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
  CHECK(!mutex.get().try_lock());
}
