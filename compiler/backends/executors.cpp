#include "compiler/backends/executors.h"

#include <algorithm>

#include "compiler/backends/aten/aten_executor.h"
#include "compiler/backends/cpu/cpu_executor.h"
#include "compiler/backends/cuda/cuda_executors.h"
#include "compiler/backends/reference/reference_executor.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

Executors own_executors(const Tuning& tuning) {
  return joined({make_cpu_executor(tuning), make_reference_executor(), make_aten_executor()},
                make_cuda_executors(tuning));
}

void check_preferred(const Executors& executors, const std::string& name) {
  for (const auto& executor : executors) {
    for (const KernelRow& row : executor->rows()) {
      if (row.name == name) {
        return;
      }
    }
  }
  throw BadInput("--kernel: the executors in use have no kernel '{}'; see --list-kernels",
                 one_line(name));
}

}  // namespace

Executors make_executors(const std::vector<std::string>& names, const Executors& extra,
                         const Tuning& tuning) {
  const Executors known = joined(extra, own_executors(tuning));
  Executors executors;
  for (const std::string& name : names) {
    const auto found = std::find_if(known.begin(), known.end(), [&](const auto& each) {
      return each->name() == lowercase(trim(name));
    });
    if (found == known.end()) {
      throw BadInput("--executors: there is no executor '{}'; choose from {}", name,
                     join(known, ", ", [](const auto& each) { return each->name(); }));
    }
    if (std::find(executors.begin(), executors.end(), *found) == executors.end()) {
      executors.push_back(*found);
    }
  }
  for (const std::string& name : tuning.preferred) {
    check_preferred(executors, name);
  }
  return executors;
}

Executors make_executors(const std::vector<std::string>& names, const Executors& extra,
                         Precision precision) {
  return make_executors(names, extra, Tuning{native_target(), precision});
}

std::string list_kernels() {
  std::string text;
  for (const auto& executor : own_executors({})) {
    for (const KernelRow& row : executor->rows()) {
      text += fmt::format(
          "{}\t{}\t{}\t{}\t{}\t{}\t{}\n", row.name, executor->name(), name_of(row.pattern),
          join(row.types.members(), ",", [](DType each) { return name_of(each); }),
          to_string(row.features) +
              (row.extension ? fmt::format(" and {}", rt::info(*row.extension).name) : ""),
          to_string(row.encoding), row.entry.empty() ? "generated" : row.entry);
    }
  }
  return text;
}

}  // namespace symtrace
