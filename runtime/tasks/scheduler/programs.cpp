#include "runtime/tasks/scheduler/programs.h"

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks::scheduling {
namespace {

class FolderPrograms final : public Programs {
 public:
  explicit FolderPrograms(const Folder& folder) : folder_(folder), context_(folder.new_context()) {
    const Json targets = Json::parse(folder.library().manifest()).at("targets");
    if (std::ranges::count(targets, "cuda") > 0) {
      keep_cache_on_gpu();
    }
  }

  std::vector<Output> run(const std::string& program, const std::vector<Input>& inputs) override {
    try {
      return folder_.run(context_, program, inputs);
    } catch (...) {
      context_.reset();  // it refuses to run after a call that ended while writing to an input
      throw;
    }
  }

  std::vector<Output> query(const std::string& program, const std::vector<Input>& inputs) override {
    std::vector<symtrace_value> given;
    for (const Input& input : inputs) {
      given.push_back(input.value());
    }
    std::string refusal;
    for (const std::string& entry : folder_.setting("programs")[program].texts()) {
      context_.select(entry);
      std::vector<symtrace_value> found(symtrace_model_output_count(context_.model().handle()));
      int64_t workspace_bytes = 0;
      const symtrace_status status = symtrace_query(context_.handle(), given.data(), given.size(),
                                                    found.data(), found.size(), &workspace_bytes);
      if (status != SYMTRACE_INVALID_INPUT) {
        detail::check(status);
        return {found.begin(), found.end()};
      }
      refusal = refusal.empty() ? symtrace_last_error() : refusal;
    }
    throw InputError(refusal);
  }

 private:
  const Folder& folder_;
  Context context_;
};

}  // namespace

std::unique_ptr<Programs> programs_of(const Folder& folder) {
  return std::make_unique<FolderPrograms>(folder);
}

size_t vocabulary_of(const Folder& folder) {
  const std::vector<std::string> names = folder.setting("programs")["step"].texts();
  const Json manifest = Json::parse(folder.library().manifest());
  for (const Json& entry : manifest.at("entries")) {
    const Json width = entry.value("/outputs/0/shape/1"_json_pointer, Json());
    if (!names.empty() && entry.at("name") == names[0] && width.is_number_unsigned()) {
      return width;
    }
  }
  folder.reject_library("its step gives no scores");
}

ScoreRows::ScoreRows(std::vector<Output> outputs, size_t rows, const CacheMemory& memory)
    : outputs_(std::move(outputs)) {
  if (outputs_.size() != 1 || outputs_[0].shape().size() != 2 ||
      outputs_[0].shape()[0] != static_cast<int64_t>(rows)) {
    fail(SYMTRACE_INVALID_MODEL, "the model's step does not give {} rows of scores", rows);
  }
  width_ = static_cast<size_t>(outputs_[0].shape()[1]);
  const DLTensor& scores = outputs_[0].tensor();
  if (memory.gpu() == nullptr || scores.dtype.code != kDLFloat || scores.dtype.bits != 32) {
    first_ = const_cast<float*>(outputs_[0].elements<float>().data());
    return;
  }
  from_gpu_ = std::make_unique_for_overwrite<float[]>(rows * width_);
  first_ = from_gpu_.get();
  memory.gpu()->copy(first_, scores.data, rows * width_ * sizeof(float));
  memory.gpu()->wait();
}

}  // namespace symtrace::tasks::scheduling
