// A row for each text, as SentenceTransformer.encode gives it.
#include <fmt/ranges.h>

#include <cmath>
#include <numeric>

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/encoders/tasks.h"
#include "runtime/tasks/encoders/text_encoder.h"

namespace symtrace::tasks {
namespace {

void normalize(std::span<float> row) {
  constexpr double kLeastLength = 1e-12;
  const double squares = std::accumulate(row.begin(), row.end(), 0.0,
                                         [](double sum, double each) { return sum + each * each; });
  const auto length = static_cast<float>(std::max(std::sqrt(squares), kLeastLength));
  for (float& each : row) {
    each /= length;
  }
}

class Embedder : public TextEncoder {
 public:
  explicit Embedder(const Folder& folder)
      : TextEncoder(folder, Reads::Whole),
        width_(stated_width()),
        skips_prompt_(folder.setting("skips_prompt").boolean()) {
    const Setting prompts = folder.setting("prompts");
    for (const std::string& name : prompts.keys()) {
      prompts_[name] = prompts[name].is_set() ? prompts[name].text() : "";
    }
    if (const Setting name = folder.setting("default_prompt"); !name.json().is_null()) {
      default_prompt_ = prompts_.contains(name.text()) ? prompts_[name.text()] : "";
    }
  }

 private:
  std::string_view prompt(const EncoderRequest& request) const override {
    if (!request.prompt_name) {
      return request.prompt.value_or(default_prompt_);
    }
    if (request.prompt) {
      refuse("got both prompt and prompt_name, expected one of them");
    }
    const auto found = prompts_.find(*request.prompt_name);
    if (found == prompts_.end()) {
      std::vector<std::string> names;
      for (const auto& each : prompts_) {
        names.push_back(fmt::format("'{}'", each.first));
      }
      refuse("prompt_name: got '{}', expected one of [{}]", *request.prompt_name,
             fmt::join(names, ", "));
    }
    return found->second;
  }

  std::unique_ptr<Results> new_results(size_t count) const override {
    return std::make_unique<Results>(count, width_);
  }

  /// The tokens that pooling leaves out: the prompt's alone, less a special one at its end.
  int64_t skipped_tokens(std::string_view prompt) const {
    if (prompt.empty()) {
      return 0;
    }
    const std::vector<Token> ids = tokenize(0, {prompt}, "", true).ids;
    return std::ssize(ids) - (!ids.empty() && text()->is_special(ids.back()) ? 1 : 0);
  }

  void run_batch(Batch batch, const Call& call) const override {
    if (skips_prompt_) {
      const int64_t skipped = skipped_tokens(call.prompt);
      fill_rows(batch, call, Input(&skipped, {}));
    } else {
      fill_rows(batch, call);
    }
    if (call.request.normalizes) {
      for (const Reading& reading : batch) {
        normalize(call.results.row(reading.number));
      }
    }
  }

  size_t width_;
  bool skips_prompt_;
  std::map<std::string, std::string, std::less<>> prompts_;
  std::string default_prompt_;
};

}  // namespace

std::shared_ptr<Task> open_embedding(const Folder& folder) {
  return std::make_shared<Embedder>(folder);
}

}  // namespace symtrace::tasks
