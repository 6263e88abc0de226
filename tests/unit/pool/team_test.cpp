// Jobs, and how callers share the workers, on machines with more CPUs than this one may have.
#include <sys/wait.h>

#include <cfenv>
#include <deque>
#include <map>
#include <optional>
#include <random>
#include <thread>

#include "tests/unit/catch.h"
#include "tests/unit/pool/machine.h"
#include "tests/unit/pool/meeting.h"

namespace symtrace::rt {
namespace {

Seats* seats_for(int32_t cpus) {
  static auto& all = *new std::deque<Seats>;
  return &all.emplace_back(cpus_from(0, cpus), cpus, "");
}

void run_nothing(Team& team, int32_t threads) {
  run(team, threads, threads, [](int64_t /*index*/, int32_t /*worker*/) {});
}

/// By rank. The job ends only once all of them have been at work together.
std::vector<pid_t> threads_of(Team& team, int32_t threads) {
  std::vector<pid_t> found(threads);
  Meeting meeting(threads);
  run(team, threads, threads, [&](int64_t /*index*/, int32_t worker) {
    found[worker] = gettid();
    meeting.attend();
  });
  return meeting.was_full() ? found : std::vector<pid_t>();
}

std::string status_of(pid_t thread, const std::string& field) {
  std::ifstream file("/proc/self/task/" + std::to_string(thread) + "/status");
  std::string word;
  while (file >> word && word != field) {
  }
  file >> word;
  return word;
}

void wait_until_asleep(pid_t thread) {
  for (int calm = 0; calm < 2; calm = status_of(thread, "State:") == "S" ? calm + 1 : 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

/// With plain memory, so that ThreadSanitizer sees any task that is not ordered within its job.
int count_faults(Seats* seats, unsigned seed) {
  std::mt19937 random(seed);
  int faults = 0;
  for (int call = 0; call < 60; ++call) {
    const auto limit = static_cast<int32_t>(1 + random() % 12);
    Team team(limit, seats);
    for (int job = 0; job < 8; ++job) {
      const auto threads = static_cast<int32_t>(1 + random() % 14);
      std::vector<int> runs(random() % 50);
      std::vector<int> by_worker(std::min(threads, limit));
      run(team, threads, std::ssize(runs), [&](int64_t index, int32_t worker) {
        ++runs.at(index);
        ++by_worker.at(worker);
        if ((index + job) % 16 == 0) {
          std::this_thread::yield();
        }
      });
      faults += static_cast<int>(std::ssize(runs) - std::ranges::count(runs, 1));
    }
  }
  return faults;
}

TEST_CASE("each task runs once, on a worker below the job's threads, whoever else calls") {
  const Machine machine;
  machine.add_two_sockets();
  static Seats bound(cpus_from(0, 6), 6, machine.root());
  for (Seats* seats : {seats_for(2), seats_for(8), &bound}) {
    std::atomic<int> faults = count_faults(seats, 0);
    std::vector<std::jthread> callers;
    for (unsigned seed = 1; seed <= 4; ++seed) {
      callers.emplace_back([&, seed] { faults += count_faults(seats, seed); });
    }
    callers.clear();
    CHECK(faults == 0);
    CHECK(seats->load() == Seats::Load{});
  }
}

TEST_CASE("a job may have more tasks than run between two looks at the sign") {
  std::vector<char> runs(200'001);
  Team team(3, seats_for(3));
  run(team, 3, std::ssize(runs), [&](int64_t index, int32_t /*worker*/) { ++runs[index]; });
  CHECK(std::ranges::count(runs, 1) == std::ssize(runs));

  std::atomic<Occupancy> occupancy = Occupancy::InUse;
  const StopSign sign{occupancy, 0};
  const auto cancel = [&](int64_t /*index*/, int32_t /*worker*/) {
    occupancy = Occupancy::Cancelled;
  };
  run(team, 3, INT64_MAX / 2, cancel, &sign);
  CHECK(sign.is_up());
}

TEST_CASE("a thread keeps its rank and its run of tasks, from job to job and call to call") {
  Seats* seats = seats_for(8);
  std::vector<pid_t> before;
  for (int call = 0; call < 2; ++call) {
    Team team(8, seats);
    run_nothing(team, 3);
    const std::vector<pid_t> threads = threads_of(team, 8);
    REQUIRE(threads.size() == 8);
    CHECK((call == 0 || threads == before));
    before = threads;
    std::vector<pid_t> doers(24);
    Meeting rounds[] = {Meeting(8), Meeting(8), Meeting(8)};
    run(team, 8, 24, [&](int64_t index, int32_t /*worker*/) {
      doers[index] = gettid();
      rounds[index % 3].attend();
    });
    for (int index = 0; index < 24; ++index) {
      CHECK(doers[index] == threads[index / 3]);
    }
  }
}

TEST_CASE("others do the rest of the share of a thread that is held up") {
  const int32_t held = GENERATE(0, 1, 22);
  Team team(23, seats_for(23));
  Meeting others(23 * 4 - 1);
  run(team, 23, 23 * 4, [&](int64_t index, int32_t /*worker*/) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
    index == held * 4 ? others.wait() : others.arrive();
  });
  CHECK(others.was_full());
}

TEST_CASE("a job wakes all the workers that it can use, and no others") {
  Team team(16, seats_for(16));
  const std::vector<pid_t> threads = threads_of(team, 16);
  REQUIRE(threads.size() == 16);
  std::map<pid_t, std::string> sleeps;
  for (int rank = 1; rank < 16; ++rank) {
    wait_until_asleep(threads[rank]);
    sleeps[threads[rank]] = status_of(threads[rank], "voluntary_ctxt_switches:");
  }
  CHECK(threads_of(team, 7).size() == 7);
  run(team, 16, 7, [](int64_t /*index*/, int32_t /*worker*/) {});
  run(team, 7, 100, [](int64_t /*index*/, int32_t /*worker*/) {});
  for (int rank = 1; rank < 16; ++rank) {
    wait_until_asleep(threads[rank]);
    const std::string now = status_of(threads[rank], "voluntary_ctxt_switches:");
    CHECK((now != sleeps[threads[rank]]) == (rank < 7));
  }
}

TEST_CASE("a second caller has its part at once, while the first is in a job") {
  Seats* seats = seats_for(8);
  Team first(8, seats);
  Meeting started(8);
  Meeting finished(1);
  std::jthread other([&] {
    run(first, 8, 8, [&](int64_t /*index*/, int32_t /*worker*/) {
      started.arrive();
      finished.wait();
    });
  });
  started.wait();
  Team second(8, seats);
  CHECK(threads_of(second, 4).size() == 4);
  finished.arrive();
  other.join();
  CHECK(finished.was_full());
}

TEST_CASE("callers have equal parts of the CPUs, and what the others leave") {
  Seats* seats = seats_for(12);
  std::deque<Team> teams;
  const auto sizes = [&](std::vector<int32_t> widths) {
    for (int round = 0; round < 2; ++round) {
      for (size_t index = 0; index < widths.size(); ++index) {
        run_nothing(index < teams.size() ? teams[index] : teams.emplace_back(12, seats),
                    widths[index]);
      }
    }
    std::ranges::transform(teams, widths.begin(), &Team::size);
    return widths;
  };
  using Sizes = std::vector<int32_t>;
  CHECK(sizes({12}) == Sizes{12});
  CHECK(sizes({12, 2}) == Sizes{10, 2});
  CHECK(sizes({12, 12}) == Sizes{6, 6});
  CHECK(sizes({12, 12, 12}) == Sizes{4, 4, 4});
  CHECK(sizes(Sizes(13, 12)) == Sizes(13, 1));
  while (teams.size() > 1) {
    teams.pop_back();
  }
  CHECK(sizes({12}) == Sizes{12});
}

TEST_CASE("workers round as their caller does") {
  Team team(3, seats_for(3));
  for (const int mode : {FE_UPWARD, FE_TONEAREST}) {
    std::vector<float> sums(3);
    Meeting meeting(3);
    std::fesetround(mode);
    run(team, 3, 3, [&](int64_t index, int32_t /*worker*/) {
      const volatile float tiny = 1e-20F;
      sums[index] = 1 + tiny;
      meeting.attend();
    });
    CHECK(std::ranges::count(sums, 1.0F) == (mode == FE_UPWARD ? 0 : 3));
  }
}

TEST_CASE("the child of a fork ends the call that it was in, and has new workers", "[fork]") {
  std::optional<Team> team(4);
  REQUIRE(threads_of(*team, 4).size() == 4);
  const pid_t child = fork();
  if (child == 0) {
    int runs = 0;
    run(*team, 4, 9, [&](int64_t /*index*/, int32_t /*worker*/) { ++runs; });
    team.emplace(4);
    _exit(runs == 9 && threads_of(*team, 4).size() == 4 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

TEST_CASE("a call makes do if the system has no threads to give", "[fork]") {
  Seats* seats = seats_for(4);
  const pid_t child = fork();
  if (child == 0) {
    pthread_attr_t huge;
    pthread_attr_init(&huge);
    pthread_attr_setstacksize(&huge, size_t{1} << 60U);
    pthread_setattr_default_np(&huge);
    int runs = 0;
    Team team(4, seats);
    run(team, 4, 9, [&](int64_t /*index*/, int32_t /*worker*/) { ++runs; });
    _exit(runs == 9 && team.size() == 1 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

}  // namespace
}  // namespace symtrace::rt
