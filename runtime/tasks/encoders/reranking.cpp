// A score for each pair of a query and a passage, as CrossEncoder.predict gives it.
#include "runtime/tasks/encoders/tasks.h"
#include "runtime/tasks/encoders/text_encoder.h"

namespace symtrace::tasks {
namespace {

class Reranker : public TextEncoder {
 public:
  explicit Reranker(const Folder& folder)
      : TextEncoder(folder, Reads::Whole), prompt_(folder.setting("prompt").text()) {}

 private:
  std::string_view prompt(const EncoderRequest& request) const override {
    return request.prompt.value_or(prompt_);
  }

  std::unique_ptr<Results> new_results(size_t count) const override {
    return std::make_unique<Results>(count, 1);
  }

  void check(const Reading& reading) const override { refuse_if_empty(reading); }
  void run_batch(Batch batch, const Call& call) const override { fill_rows(batch, call); }

  std::string prompt_;
};

}  // namespace

std::shared_ptr<Task> open_reranking(const Folder& folder) {
  return std::make_shared<Reranker>(folder);
}

}  // namespace symtrace::tasks
