// A row for each text, as SentenceTransformer.encode gives it.
#include <fmt/ranges.h>

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/encoders/tasks.h"
#include "runtime/tasks/encoders/text_encoder.h"
#include "runtime/tasks/folder/spaces.h"

namespace symtrace::tasks {
namespace {

/// How a model with a chat template lays out a text, and its prompt as the system's message.
struct TextLayout {
  explicit TextLayout(const Setting& layout)
      : plain(texts_of(layout["plain"], 2)), trims(layout["trims"].boolean()) {
    if (layout["prompted"].is_set()) {
      prompted = texts_of(layout["prompted"], 3);
    }
    for (const Setting& id : layout["ending"].items()) {
      ending.push_back(static_cast<Token>(id.integer()));
    }
  }

  static std::vector<std::string> texts_of(const Setting& setting, size_t count) {
    setting.items(count);
    return setting.texts();
  }

  std::string around(std::string_view prompt, std::string_view text) const {
    const auto shown = [&](std::string_view part) {
      return trims ? trimmed(part, kSpaces, kSpaces) : part;
    };
    if (prompt.empty()) {
      return fmt::format("{}{}{}", plain[0], shown(text), plain[1]);
    }
    if (prompted.empty()) {
      refuse("prompt: the model's chat template has no place for one");
    }
    return fmt::format("{}{}{}{}{}", prompted[0], shown(prompt), prompted[1], shown(text),
                       prompted[2]);
  }

  std::vector<std::string> plain;
  std::vector<std::string> prompted;
  bool trims;
  /// The tokens that end even a text that is cut.
  std::vector<Token> ending;
};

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
    if (const Setting layout = folder.setting("text_layout"); layout.is_set()) {
      layout_.emplace(layout);
    }
  }

 private:
  Encoding tokenize(size_t number, TextInput input, std::string_view prompt,
                    bool truncates) const override {
    if (!layout_) {
      return TextEncoder::tokenize(number, input, prompt, truncates);
    }
    EncodeOptions options = text()->options();
    options.limit = text()->settings().limit;
    options.adds_special_tokens = false;
    const std::string whole = layout_->around(prompt, input.first);
    Encoding read = truncates ? text()->encode(number, whole, {}, options)
                              : text()->encode_whole(number, whole, {}, options);
    if (read.is_cut) {
      const Tokens ending =
          Tokens(layout_->ending).last(std::min(layout_->ending.size(), read.ids.size()));
      std::ranges::copy_backward(ending, read.ids.end());
    }
    return read;
  }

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
  }

  size_t width_;
  bool skips_prompt_;
  std::map<std::string, std::string, std::less<>> prompts_;
  std::string default_prompt_;
  std::optional<TextLayout> layout_;
};

}  // namespace

std::shared_ptr<Task> open_embedding(const Folder& folder) {
  return std::make_shared<Embedder>(folder);
}

}  // namespace symtrace::tasks
