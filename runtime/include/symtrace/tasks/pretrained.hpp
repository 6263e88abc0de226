// An open folder, and its calls. Include <symtrace/tasks.hpp>.
#pragma once

#include <filesystem>
#include <symtrace/tasks/encoders.hpp>
#include <symtrace/tasks/generation.hpp>

namespace symtrace {
inline namespace v2 {

struct PretrainedOptions {
  /// 0 means one for each CPU.
  int threads = 0;
  /// Whether to read all the weights, and refuse them if they are damaged.
  bool check = true;
  /// The most memory for a decoder's keys and values. 0 is the default.
  int64_t cache_bytes = 0;
  /// If not empty, the path that stands for model.so, and the text for symtrace.json.
  std::filesystem::path library{};
  std::string description{};
};

/// An open folder. Copies share it, and any number of threads may call it. A method that is not
/// for the model's task throws.
class Pretrained {
 public:
  explicit Pretrained(const std::filesystem::path& folder, const PretrainedOptions& given = {}) {
    const auto if_any = [](const std::string& text, const char* name) {
      return text.empty() ? nullptr : detail::c_string(text, name);
    };
    symtrace_pretrained_options options{};
    options.struct_size = sizeof options;
    options.threads = given.threads;
    options.skips_check = !given.check;
    options.cache_bytes = given.cache_bytes;
    options.library = if_any(given.library.native(), "library");
    options.description = if_any(given.description, "description");
    symtrace_pretrained* opened = nullptr;
    detail::check(
        symtrace_pretrained_open(detail::c_string(folder.native(), "folder"), &options, &opened));
    handle_.reset(opened, symtrace_pretrained_free);
  }

  /// The text of a folder's symtrace.json, without loading its library.
  static std::string describe(const std::filesystem::path& folder) {
    const char* text = "";
    detail::check(symtrace_describe_folder(detail::c_string(folder.native(), "folder"), &text));
    return text;
  }

  /// Such as "embedding" or "text-classification".
  std::string_view task() const { return symtrace_pretrained_task(handle()); }
  /// "encode", "rank", "classify", "generate", "answer", "depth" or "segment".
  std::string_view method() const { return symtrace_pretrained_method(handle()); }
  std::string_view description() const { return symtrace_pretrained_description(handle()); }
  Model library() const {
    const symtrace_model* own = symtrace_pretrained_library(handle());
    symtrace_model* shared = nullptr;
    detail::check(symtrace_model_entry(own, symtrace_model_entry_name(own, 0), &shared));
    return Model(shared);
  }
  symtrace_pretrained* handle() const { return handle_.get(); }

  /// A row for each input.
  Matrix encode(const Texts& texts, const TaskOptions& options = {}) const {
    const auto given = views_of(texts);
    return run(options, symtrace_encode_texts, given.data(), given.size()).matrix();
  }
  Matrix encode(const Inputs<Image>& images, const TaskOptions& options = {}) const {
    const auto& given = images.items();
    return run(options, symtrace_encode_images, given.data(), given.size()).matrix();
  }
  template <detail::OneText Text>
  std::vector<float> encode(const Text& text, const TaskOptions& options = {}) const {
    return encode(Texts{std::string_view(text)}, options).values;
  }

  /// A score for each passage, in their order. Higher is better.
  std::vector<float> rank(std::string_view query, const Texts& passages,
                          const TaskOptions& options = {}) const {
    const auto given = views_of(passages);
    const symtrace_text asked = detail::text_of(query);
    return run(options, symtrace_rank, asked, given.data(), given.size()).matrix().values;
  }

  std::vector<Reading> classify(const Texts& texts, const TaskOptions& options = {}) const {
    return read(symtrace_classify_texts, texts, nullptr, options);
  }
  std::vector<Reading> classify(const Inputs<Image>& images,
                                const TaskOptions& options = {}) const {
    const auto& given = images.items();
    return run(options, symtrace_classify_images, given.data(), given.size()).readings();
  }
  template <detail::OneText Text>
  Reading classify(const Text& text, const TaskOptions& options = {}) const {
    return std::move(classify(Texts{std::string_view(text)}, options).front());
  }
  std::vector<Reading> classify_pairs(const Texts& firsts, const Texts& seconds,
                                      const TaskOptions& options = {}) const {
    return read(symtrace_classify_texts, firsts, &seconds, options);
  }

  /// The best answer is the `text`, and the `labels` say where each lies in its context.
  std::vector<Reading> answer_all(const Texts& questions, const Texts& contexts,
                                  const TaskOptions& options = {}) const {
    return read(symtrace_answer, questions, &contexts, options);
  }
  Reading answer(std::string_view question, std::string_view context,
                 const TaskOptions& options = {}) const {
    return std::move(answer_all(Texts{question}, Texts{context}, options).front());
  }

  /// For "depth" and "segmentation": `values` has a depth or a class for each pixel.
  std::vector<Reading> map(const Inputs<Image>& images, const TaskOptions& options = {}) const {
    const auto& given = images.items();
    return run(options, symtrace_map_images, given.data(), given.size()).readings();
  }

  /// For "ctc": the `text` of each recording.
  std::vector<Reading> spell(const Inputs<Recording>& recordings,
                             const TaskOptions& options = {}) const {
    const auto given = detail::converted(recordings.items(), detail::recording_of);
    return run(options, symtrace_spell_recordings, given.data(), given.size()).readings();
  }

  /// The `tokens` that the methods above would read, and whether each text `is_cut`.
  std::vector<Reading> tokens_read(const Texts& texts, const TaskOptions& options = {}) const {
    return read(symtrace_tokens_read, texts, nullptr, options);
  }
  std::vector<Reading> tokens_read_of_pairs(const Texts& firsts, const Texts& seconds,
                                            const TaskOptions& options = {}) const {
    return read(symtrace_tokens_read, firsts, &seconds, options);
  }

  /// One text. If the model's own settings ask for several, it is the first of them.
  Completion generate(const Prompt& prompt, const GenerateOptions& options = {}) const {
    if (options.num_return_sequences > 1) {
      throw InputError("num_return_sequences: generate gives one text; call generate_all");
    }
    return std::move(whole_texts({&prompt, 1}, options).front());
  }
  /// By prompt, and then by sequence.
  std::vector<Completion> generate_all(const Inputs<Prompt>& prompts,
                                       const GenerateOptions& options = {}) const {
    return whole_texts(prompts.items(), options);
  }

  /// Pieces that add up to each text.
  Stream stream(const Prompt& prompt, GenerateOptions options = {}) const {
    return Stream(handle(), {&prompt, 1}, std::move(options), true);
  }
  Stream stream_all(const Inputs<Prompt>& prompts, GenerateOptions options = {}) const {
    return Stream(handle(), prompts.items(), std::move(options), true);
  }
  /// Each text as one piece, when it has ended.
  Stream submit(const Inputs<Prompt>& prompts, GenerateOptions options = {}) const {
    return Stream(handle(), prompts.items(), std::move(options), false);
  }

  /// A language model's scores after each of the tokens.
  Matrix logits(const Inputs<Token>& tokens, const std::optional<Canceller>& canceller = {}) const {
    const auto& ids = tokens.items();
    Matrix scores{ids.size(), score_count(), std::vector<float>(ids.size() * score_count())};
    detail::check(symtrace_logits(handle(), ids.data(), ids.size(), scores.values.data(),
                                  scores.values.size(), canceller ? canceller->handle() : nullptr));
    return scores;
  }
  /// How many scores a token has, or 0 if the model writes no text.
  size_t score_count() const { return symtrace_score_count(handle()); }
  /// What a token adds in the middle of a text, which may be part of a character.
  std::string token_bytes(Token token) const {
    symtrace_text bytes{};
    detail::check(symtrace_token_bytes(handle(), token, &bytes));
    return detail::string_of(bytes);
  }

  std::vector<std::vector<Token>> tokenize(const Texts& texts, bool special_tokens = true) const {
    const auto given = views_of(texts);
    const auto made = detail::Results::of(symtrace_pretrained_tokenize, handle(), given.data(),
                                          given.size(), special_tokens);
    return detail::converted(made.readings(), [](const Reading& each) { return each.tokens; });
  }
  template <detail::OneText Text>
  std::vector<Token> tokenize(const Text& text, bool special_tokens = true) const {
    return std::move(tokenize(Texts{std::string_view(text)}, special_tokens).front());
  }
  std::string detokenize(const Inputs<Token>& tokens, bool special_tokens = false) const {
    const auto& ids = tokens.items();
    const auto made = detail::Results::of(symtrace_pretrained_detokenize, handle(), ids.data(),
                                          ids.size(), special_tokens);
    return made.readings().front().text;
  }

 private:
  static std::vector<symtrace_text> views_of(const Texts& texts) {
    return detail::converted(texts.items(), detail::text_of);
  }

  template <class Function, class... Arguments>
  detail::Results run(const TaskOptions& options, Function function, Arguments... arguments) const {
    return detail::Results::with(options, function, handle(), arguments...);
  }

  std::vector<Reading> read(decltype(symtrace_tokens_read)* function, const Texts& firsts,
                            const Texts* seconds, const TaskOptions& options) const {
    const auto given = views_of(firsts);
    const auto others = seconds != nullptr ? views_of(*seconds) : std::vector<symtrace_text>();
    if (seconds != nullptr && others.size() != given.size()) {
      throw InputError("got " + std::to_string(others.size()) + " second texts, expected " +
                       std::to_string(given.size()));
    }
    const symtrace_text* paired = others.empty() ? nullptr : others.data();
    return run(options, function, given.data(), paired, given.size()).readings();
  }

  std::vector<Completion> whole_texts(std::span<const Prompt> prompts,
                                      const GenerateOptions& options) const {
    Stream stream(handle(), prompts, options, false);
    std::vector<Completion> texts(prompts.size() * stream.sequences());
    for (Completion& text : stream) {
      const size_t row = text.prompt - options.first_prompt;
      texts.at(row * stream.sequences() + text.sequence) = std::move(text);
    }
    return texts;
  }

  std::shared_ptr<symtrace_pretrained> handle_;
};

}  // namespace v2
}  // namespace symtrace
