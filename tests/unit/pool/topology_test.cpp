// What the loader learns of a machine, and where it seats workers there.
#include <set>
#include <vector>

#include "runtime/loader/thread_pool.h"
#include "runtime/platform/cpu_count.h"
#include "tests/unit/catch.h"
#include "tests/unit/pool/machine.h"
#include "tests/unit/pool/meeting.h"

namespace symtrace::rt {
namespace {

/// As "cpu:node:domain", with an s for a sibling.
std::string places_of(const Machine& machine, const cpu_set_t& cpus) {
  std::vector<Place> places(CPU_SETSIZE);
  places.resize(read_places(cpus, places.data(), machine.root()));
  std::string text;
  for (const Place& place : places) {
    text += std::to_string(place.cpu) + ":" + std::to_string(place.node) + ":" +
            std::to_string(place.domain) + (place.is_sibling ? "s " : " ");
  }
  return text;
}

TEST_CASE("CPUs are listed by node and domain, within the affinity mask") {
  const Machine machine;
  machine.add_two_sockets();
  CHECK(places_of(machine, cpus_from(0, 16)) ==
        "0:0:0 1:0:0 8:0:0s 9:0:0s 2:0:2 3:0:2 10:0:2s 11:0:2s "
        "4:2:4 5:2:4 12:2:4s 13:2:4s 6:2:6 7:2:6 14:2:6s 15:2:6s ");
  CHECK(places_of(machine, cpus_from(3, 12)) ==
        "3:0:3 10:0:3 11:0:3s 8:0:8 9:0:8 4:2:4 5:2:4 6:2:6 7:2:6 ");
}

TEST_CASE("a node is a domain where it has no level 3 cache, or only part of one") {
  const Machine machine;
  machine.write("node/online", "0-1");
  machine.write("node/node0/cpulist", "0,2");
  machine.write("node/node1/cpulist", "1,3");
  CHECK(places_of(machine, cpus_from(0, 4)) == "0:0:0 2:0:0 1:1:1 3:1:1 ");
  for (int cpu = 0; cpu < 4; ++cpu) {
    machine.add_cache(cpu, 0, 3, "4096K", "0-3");
  }
  CHECK(places_of(machine, cpus_from(0, 4)) == "0:0:0 2:0:0 1:1:1 3:1:1 ");
}

TEST_CASE("a system that says nothing, or nonsense, has one domain and unknown caches") {
  const Machine machine;
  if (GENERATE(false, true)) {
    machine.write("node/online", "4000000000-7,-,x");
    machine.write("cpu/cpu0/cache/index0/level", "one");
    machine.write("cpu/cpu1/topology/thread_siblings_list", "1-4294967295");
  }
  CHECK(places_of(machine, cpus_from(0, 2)) == "0:0:0 1:0:0 ");
  CHECK(places_of(machine, cpu_set_t{}).empty());
  CHECK(read_cache(1, cpus_from(0, 2), machine.root()).share(2) == 0);
  CHECK(read_cache(1, cpu_set_t{}, machine.root()).share(2) == 0);
}

TEST_CASE("workers that outnumber the cores split their caches") {
  const Machine machine;
  machine.add_two_sockets();
  const DataCache l1 = read_cache(1, cpus_from(0, 16), machine.root());
  CHECK(l1.share(1) == 48 << 10);
  CHECK(l1.share(8) == 48 << 10);
  CHECK(l1.share(9) == 24 << 10);
  CHECK(l1.share(1024) == 24 << 10);
  CHECK(read_cache(2, cpus_from(0, 8), machine.root()).share(16) == 1 << 20);
}

TEST_CASE("of two kinds of core, the lesser cache counts") {
  const Machine machine;
  machine.add_cache(0, 0, 2, "1280K", "0");
  machine.add_cache(4, 0, 2, "2048K", "1-4");
  CHECK(read_cache(2, cpus_from(0, 5), machine.root()).share(5) == 512 << 10);
}

using Members = std::set<Mailbox*>;

Members hired(Seats& seats, int32_t wanted, int32_t limit, int cpu) {
  std::vector<Mailbox*> team(wanted);
  REQUIRE(seats.hire(team.data(), 1, wanted, limit, cpu) == wanted);
  std::erase(team, nullptr);
  for (Mailbox* member : team) {
    seats.dismiss(member);
  }
  return {team.begin(), team.end()};
}

Members joined(Members one, const Members& other) {
  one.insert(other.begin(), other.end());
  return one;
}

TEST_CASE("a team fills its caller's domain, then its node, then other cores, then siblings") {
  const Machine machine;
  machine.add_two_sockets();
  static Seats seats(cpus_from(0, 16), 16, machine.root());
  const auto near = [&](int cpu, int32_t size) { return hired(seats, size, 16, cpu); };
  CHECK(near(5, 2) == near(12, 2));
  CHECK(near(0, 4) == joined(near(0, 2), near(2, 2)));
  CHECK(near(7, 4) == joined(near(4, 2), near(6, 2)));
  CHECK(near(7, 8) == joined(near(0, 4), near(4, 4)));
  CHECK(near(7, 8).size() == 8);
  // One that leaves CPUs to other processes gets none of those workers, wherever it runs.
  CHECK(joined(near(0, 16), hired(seats, 4, 15, 0)).size() == 16 + 3);
  CHECK(hired(seats, 4, 15, 0) == hired(seats, 4, 15, 7));
}

TEST_CASE("workers stay in their domains, unless a quota leaves CPUs to others") {
  const cpu_set_t cpus = cpus_of_process();
  const int32_t count = CPU_COUNT(&cpus);
  const Machine machine;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &cpus)) {
      machine.add_cache(cpu, 0, 3, "4096K", std::to_string(cpu));
    }
  }
  const auto check = [&](Seats& seats, int expected) {
    std::vector<cpu_set_t> masks(count);
    Team team(count, &seats);
    Meeting meeting(count);
    run(team, count, count, [&](int64_t /*index*/, int32_t worker) {
      meeting.attend();
      sched_getaffinity(0, sizeof(cpu_set_t), &masks[worker]);
    });
    REQUIRE(meeting.was_full());
    for (int32_t worker = 0; worker < count; ++worker) {
      CHECK(CPU_COUNT(&masks[worker]) == (worker == 0 ? count : expected));
    }
  };
  static Seats whole(cpus, count, machine.root());
  static Seats limited(cpus, std::max(count - 1, 1), machine.root());
  check(whole, 1);
  check(limited, count);
}

}  // namespace
}  // namespace symtrace::rt
