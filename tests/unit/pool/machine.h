// A folder that describes a machine as Linux does.
#pragma once

#include <sched.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>

namespace symtrace::rt {

inline cpu_set_t cpus_from(int first, int end) {
  cpu_set_t set{};
  for (int cpu = first; cpu < end; ++cpu) {
    CPU_SET(cpu, &set);
  }
  return set;
}

class Machine {
 public:
  Machine() = default;
  Machine(const Machine&) = delete;
  ~Machine() { std::filesystem::remove_all(root_); }

  const char* root() const { return root_.c_str(); }

  void write(const std::string& file, const std::string& text) const {
    std::filesystem::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file) << text << "\n";
  }

  void add_cache(int cpu, int index, int level, const char* size, const std::string& cpus) const {
    const std::string folder = folder_of(cpu) + "cache/index" + std::to_string(index);
    write(folder + "/level", std::to_string(level));
    write(folder + "/size", size);
    write(folder + "/shared_cpu_list", cpus);
  }

  /// Two nodes, each with two domains of two cores. CPUs 8 to 15 are the siblings of 0 to 7.
  void add_two_sockets() const {
    const auto list = [](int cpu, int cores) {
      const int first = cpu % 8 / cores * cores;
      const auto run = [&](int from) {
        return std::to_string(from) + (cores > 1 ? "-" + std::to_string(from + cores - 1) : "");
      };
      return run(first) + "," + run(first + 8);
    };
    write("node/online", "0,2");
    write("node/node0/cpulist", list(0, 4));
    write("node/node2/cpulist", list(4, 4));
    for (int cpu = 0; cpu < 16; ++cpu) {
      write(folder_of(cpu) + "topology/thread_siblings_list", list(cpu, 1));
      add_cache(cpu, 0, 1, "48K", list(cpu, 1));
      add_cache(cpu, 1, 1, "32K", list(cpu, 1));
      add_cache(cpu, 2, 2, "1024K", list(cpu, 1));
      add_cache(cpu, 3, 3, "32768K", list(cpu, 2));
    }
  }

 private:
  static std::string folder_of(int cpu) { return "cpu/cpu" + std::to_string(cpu) + "/"; }

  std::filesystem::path root_ =
      std::filesystem::temp_directory_path() / ("symtrace-machine-" + std::to_string(getpid()));
};

}  // namespace symtrace::rt
