#include "runtime/platform/system_files.h"

#include <cinttypes>
#include <climits>
#include <cstdio>

namespace symtrace::rt {
namespace {

FILE* open_in(const char* folder, const char* name) {
  char path[2 * PATH_MAX];
  std::snprintf(path, sizeof path, "%s/%s", folder, name);
  return std::fopen(path, "re");
}

}  // namespace

void read_numbers(const char* folder, const char* name, int64_t* first, int64_t* second) {
  if (FILE* file = open_in(folder, name)) {
    [[maybe_unused]] const int count = std::fscanf(file, "%" SCNd64 "%" SCNd64, first, second);
    std::fclose(file);
  }
}

cpu_set_t read_list(const char* folder, const char* name) {
  cpu_set_t set{};
  if (FILE* file = open_in(folder, name)) {
    for (unsigned first = 0, last = 0; std::fscanf(file, "%u-%u", &first, &last) > 0; last = 0) {
      do {
        CPU_SET(first, &set);
      } while (++first <= last && first < CPU_SETSIZE);
      std::fgetc(file);  // the comma
    }
    std::fclose(file);
  }
  return set;
}

}  // namespace symtrace::rt
