// Runs a model on one thread, with its kernels cut for many, and prints each task's time as JSON.
// Usage: record_tasks MODEL.so INPUTS.npz ROUNDS WORKERS...
//
// The arrays are the inputs, by name or as numpy.savez numbers them; one of int64 with no axes is
// an int. A time is the least of the rounds, in nanoseconds. many_cores.py replays them.
#include <dlfcn.h>

#include <iostream>
#include <nlohmann/json.hpp>
#include <symtrace/symtrace.hpp>

#include "compiler/arrays/arrays.h"
#include "runtime/common/inspection.h"
#include "runtime/platform/clock.h"

namespace symtrace::rt {
namespace {

struct RecordedJob {
  int32_t threads;
  size_t tasks;
};

struct RecordedStep {
  const char* description;
  std::vector<RecordedJob> jobs;
};

/// It stands between the loader and the model, since no hook is told how wide a job is.
class Recorder {
 public:
  static symtrace_status run(const Host* given, const symtrace_value* inputs, size_t input_count,
                             symtrace_value* outputs) {
    Host host = *given;
    host.run_job = [](void* /*self*/, auto... job) { current->run_job(job...); };
    host.on_step = [](void* /*self*/, const symtrace_step* step) { current->on_step(step); };
    current->steps_ = {{"the prologue"}};
    current->next_ = 0;
    current->serial_ = 0;
    current->lap();
    const symtrace_status status = entry.run(&host, inputs, input_count, outputs);
    current->end_step();
    return status;
  }

  nlohmann::json json() const {
    nlohmann::json steps;
    auto time = times_.begin();
    for (const RecordedStep& step : steps_) {
      auto jobs = nlohmann::json::array();
      for (const auto [threads, count] : step.jobs) {
        jobs.push_back({{"threads", threads}, {"tasks", std::vector(time, time + count)}});
        time += static_cast<int64_t>(count);
      }
      steps.push_back({{"description", step.description}, {"jobs", jobs}, {"serial", *time++}});
    }
    return steps;
  }

  static inline Entry entry;
  static inline Recorder* current;

 private:
  /// The time since the last one.
  int64_t lap() {
    const int64_t before = std::exchange(now_, time_by(CLOCK_MONOTONIC));
    return now_ - before;
  }

  void keep(int64_t time) {
    if (next_ == times_.size()) {
      times_.push_back(time);
    }
    times_[next_] = std::min(times_[next_], time);
    ++next_;
  }

  /// Each task gets the scratch of the worker in whose share it lies.
  void run_job(int32_t most, int64_t count, symtrace_task task, void* closure) {
    serial_ += lap();
    const int64_t threads = std::min<int64_t>(most, count);
    steps_.back().jobs.push_back({static_cast<int32_t>(threads), static_cast<size_t>(count)});
    lap();
    for (int64_t index = 0; index < count; ++index) {
      task(closure, index, static_cast<int32_t>(index * threads / count));
      keep(lap());
    }
  }

  void end_step() { keep(std::exchange(serial_, 0) + lap()); }

  void on_step(const symtrace_step* step) {
    if (step == nullptr || step->operations != StepResult::kIsResult) {
      end_step();
      steps_.push_back({step != nullptr ? step->description : "the epilogue"});
      lap();
    }
  }

  std::vector<RecordedStep> steps_;
  /// For each step, those of its tasks, and then that of the rest of it.
  std::vector<int64_t> times_;
  size_t next_ = 0;
  int64_t serial_ = 0;
  int64_t now_ = 0;
};

/// With its first entry point alone, which runs through the recorder.
Model recorded_model(const char* path) {
  void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW);
  const auto* found =
      library != nullptr ? static_cast<const Module*>(dlsym(library, kModuleSymbol)) : nullptr;
  if (found == nullptr) {
    throw std::runtime_error(dlerror());
  }
  if (found->version != kModuleVersion || found->fallback != nullptr || found->gpu != nullptr ||
      found->weights == nullptr) {
    throw std::runtime_error(
        "compile it with this symtracec, for one CPU, with its weights inside");
  }
  Recorder::entry = found->entries[0];
  static Entry entry = found->entries[0];
  entry.run = Recorder::run;
  static Module module = *found;
  module.entry_count = 1;
  module.entries = &entry;
  return Model::linked(&module);
}

Input input_of(Array& array) {
  if (array.shape.empty() && array.dtype.code == kDLInt && array.dtype.bits == 64) {
    return *reinterpret_cast<const int64_t*>(array.bytes.data());
  }
  return array.tensor();
}

}  // namespace
}  // namespace symtrace::rt

int main(int argc, char** argv) try {
  using namespace symtrace;
  if (argc < 5) {
    throw std::runtime_error("usage: record_tasks MODEL.so INPUTS.npz ROUNDS WORKERS...");
  }
  const Model model = rt::recorded_model(argv[1]);
  std::vector<Array> arrays = read_arrays(argv[2]);
  std::vector<Input> inputs;
  for (const std::string& name : model.input_names()) {
    const auto array = std::ranges::find_if(arrays, [&](const Array& each) {
      return each.name == name || each.name == "arr_" + std::to_string(inputs.size());
    });
    if (array == arrays.end()) {
      throw std::runtime_error("there is no array for the input '" + name + "'");
    }
    inputs.push_back(rt::input_of(*array));
  }
  nlohmann::json calls;
  for (const std::string workers : std::span(argv + 4, argv + argc)) {
    Context context(model, std::stoi(workers));
    rt::Recorder recorder;
    rt::Recorder::current = &recorder;
    for (int round = std::stoi(argv[3]); round > 0; --round) {
      context.reset();
      context.seed(0);
      context.run(inputs);
    }
    calls[workers] = recorder.json();
  }
  std::cout << calls << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
