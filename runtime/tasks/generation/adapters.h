// Reads the PEFT folders of LoRAs, for a model that was exported with --adapters.
#pragma once

#include <filesystem>
#include <list>
#include <map>
#include <mutex>

#include "runtime/tasks/base/givens.h"
#include "runtime/tasks/base/per_process.h"
#include "runtime/tasks/folder/setting.h"

namespace symtrace::tasks {

class Adapters {
 public:
  struct Layer {
    size_t number;
    int64_t inputs;
    int64_t outputs;
  };
  using Layers = std::map<std::string, Layer, std::less<>>;

  /// From `adapters` in a description, which may not be set.
  explicit Adapters(const Setting& adapters);

  /// For any thread. It refuses one that does not fit the model. Files that have not changed are
  /// not read again.
  std::shared_ptr<const Adapter> open(const std::filesystem::path& folder) const;

 private:
  struct Recent {
    std::mutex mutex;
    /// By what tells its files from all others. The latest is first.
    std::list<std::pair<std::string, std::shared_ptr<const Adapter>>> adapters;
  };

  Layers layers_;
  int64_t most_rank_ = 0;
  mutable PerProcess<Recent> recent_;
};

}  // namespace symtrace::tasks
