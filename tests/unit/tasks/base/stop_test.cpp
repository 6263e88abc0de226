#include "runtime/tasks/base/stop.h"

#include <cmath>
#include <thread>

#include "runtime/tasks/base/failure.h"
#include "tests/unit/catch.h"

using namespace symtrace::tasks;

namespace {

symtrace_status status_of(const Stop& stop) {
  return guarded([&] { stop.check(); });
}

}  // namespace

TEST_CASE("a canceller stops the calls that have it, and later ones") {
  symtrace_canceller canceller;
  const Stop stop(&canceller, 0);
  CHECK(status_of(stop) == SYMTRACE_OK);
  canceller.cancel();
  CHECK(status_of(stop) == SYMTRACE_CANCELLED);
  CHECK(status_of({&canceller, 0}) == SYMTRACE_CANCELLED);
  CHECK(status_of({}) == SYMTRACE_OK);
}

TEST_CASE("a timeout may be tiny or endless, but not negative") {
  const Stop soon(nullptr, 1e-12);
  std::this_thread::sleep_for(std::chrono::microseconds(1));
  CHECK(status_of(soon) == SYMTRACE_TIMED_OUT);
  CHECK(status_of({nullptr, INFINITY}) == SYMTRACE_OK);
  CHECK_THROWS_WITH(Stop(nullptr, -1), CONTAINS("timeout: got -1"));
  CHECK_THROWS_WITH(Stop(nullptr, NAN), CONTAINS("timeout: got nan"));
}
