// The prompts, options and streams of the tasks that write text. Include <symtrace/tasks.hpp>.
#pragma once

#include <functional>
#include <map>
#include <symtrace/tasks/common.hpp>
#include <variant>

namespace symtrace {
inline namespace v2 {

struct Message {
  std::string role;
  std::string content;
};

/// What a model writes from: a text, token ids, messages, a recording or an image.
class Prompt {
 public:
  // NOLINTBEGIN(google-explicit-constructor): a prompt is written as it is
  template <detail::OneText Text>
  Prompt(const Text& text) : data_(std::string(std::string_view(text))) {}
  Prompt(std::vector<Token> tokens) : data_(std::move(tokens)) {}
  Prompt(std::initializer_list<Token> tokens) : data_(std::vector(tokens)) {}
  /// By default the new text `continues` the last message if that is the assistant's.
  Prompt(std::vector<Message> messages, std::optional<bool> continues = {})
      : data_(std::move(messages)), continues_(continues) {}
  Prompt(std::initializer_list<Message> messages) : data_(std::vector(messages)) {}
  Prompt(const Recording& recording) : data_(recording) {}
  Prompt(const Image& image) : data_(image) {}
  // NOLINTEND(google-explicit-constructor)

  /// A conversation that you have laid out with the model's template. It gets no special tokens.
  static Prompt rendered(std::string_view text, bool continues = false) {
    Prompt prompt(text);
    prompt.is_rendered_ = true;
    prompt.continues_ = continues;
    return prompt;
  }

  /// For "image-chat". It borrows the images, and its words have the model's mark for each.
  Prompt with(std::vector<Image> images) const {
    Prompt prompt = *this;
    prompt.images_ = std::move(images);
    return prompt;
  }

 private:
  friend class Stream;

  std::variant<std::string, std::vector<Token>, std::vector<Message>, Recording, Image> data_;
  std::vector<Image> images_;
  std::optional<bool> continues_;
  bool is_rendered_ = false;
};

enum class Finish { Unfinished, End, Stop, Length };
enum class EarlyStopping { Yes = SYMTRACE_YES, No = SYMTRACE_NO, Never = SYMTRACE_NEVER };

struct Logprob {
  Token token = 0;
  float logprob = 0;
  /// The most probable tokens in its place, the best first.
  std::vector<symtrace_logprob> top{};
};

/// A stretch of a recording, in seconds.
struct Segment {
  double start = 0;
  double end = 0;
  std::string text;
  /// Its place among the tokens of the whole text.
  size_t first_token = 0;
  size_t token_count = 0;
};

/// A new text, or in a stream a piece of one.
struct Completion {
  size_t prompt = 0;
  /// Which of that prompt's num_return_sequences it is.
  size_t sequence = 0;
  std::string text;
  /// With the end token.
  std::vector<Token> tokens;
  std::vector<Logprob> logprobs;
  std::vector<Segment> segments;
  /// The code of the language that Whisper was told, or has detected.
  std::string language;
  size_t prompt_tokens = 0;
  size_t cached_tokens = 0;
  std::vector<std::string> warnings;
  /// Only a text's last piece has one.
  Finish finish = Finish::Unfinished;
};

/// What a hook sees of a text whose next token is due.
struct NextToken {
  size_t prompt = 0;
  size_t sequence = 0;
  /// The prompt's tokens, and then the new ones.
  std::span<const Token> tokens;
  size_t prompt_tokens = 0;
  std::span<const float> scores;
};

/// An option that is not set is the model's own. They mean what they do in transformers.
struct GenerateOptions {
  std::optional<int64_t> max_new_tokens{};
  /// 0 is greedy.
  std::optional<double> temperature{};
  std::optional<bool> do_sample{};
  std::optional<int32_t> top_k{};
  std::optional<double> top_p{};
  std::optional<double> min_p{};
  std::optional<int64_t> seed{};
  std::optional<double> repetition_penalty{};
  std::optional<double> presence_penalty{};
  std::optional<double> frequency_penalty{};
  std::map<Token, float> logit_bias{};
  /// These replace the model's own stop strings. To have none at all, set `ignores_own_stops`.
  std::vector<std::string> stop{};
  bool ignores_own_stops = false;

  std::optional<int32_t> num_beams{};
  std::optional<int32_t> num_return_sequences{};
  std::optional<double> length_penalty{};
  std::optional<EarlyStopping> early_stopping{};

  /// Gives each token's log-probability, and so many of the most probable tokens beside it.
  std::optional<int32_t> logprobs{};
  std::optional<bool> drafts{};
  /// In seconds. 0 is no limit.
  double timeout = 0;
  /// The most texts in flight. 0 is the default.
  int64_t batch_size = 0;
  /// The number of the first prompt, for a list that is submitted in parts.
  size_t first_prompt = 0;
  /// Whether a model that sets no length gets 2048 new tokens, and not 20.
  std::optional<bool> writes_long{};

  /// For Whisper.
  std::optional<std::string> language{};
  std::optional<std::string> speech_prompt{};
  std::optional<bool> translate{};
  std::optional<bool> timestamps{};

  /// The folder of a PEFT LoRA, for a model that was exported with --adapters.
  std::optional<std::string> adapter{};
  /// For a model that translates between many languages: its own codes, such as "fra_Latn".
  std::optional<std::string> source_language{};
  std::optional<std::string> target_language{};

  // A hook runs on any thread, for several texts at once. It cannot call its own model. What it
  // throws fails the request, whose caller gets that exception.
  /// Token t may come only if it leaves bit t % 32 of allowed[t / 32] set.
  std::function<void(const NextToken&, std::span<uint32_t> allowed)> mask{};
  /// May change the model's own scores, before any rule.
  std::function<void(const NextToken&, std::span<float> scores)> inspect{};
  /// Sees the scores after the rules, and gives the next token, or nothing to have it drawn.
  std::function<std::optional<Token>(const NextToken&)> choose{};
};

namespace detail {

inline Completion completion_of(const symtrace_completion& piece) {
  std::vector<Logprob> logprobs;
  for (size_t index = 0; piece.logprobs != nullptr && index < piece.token_count; ++index) {
    const symtrace_logprob* top = piece.top + index * piece.top_count;
    logprobs.push_back({piece.tokens[index], piece.logprobs[index], {top, top + piece.top_count}});
    std::erase_if(logprobs.back().top, [](symtrace_logprob each) { return each.token < 0; });
  }
  const auto segment_of = [](const symtrace_timed_text& timed) {
    return Segment{timed.start, timed.end, string_of(timed.text), timed.first_token,
                   timed.token_count};
  };
  return {piece.prompt,
          piece.sequence,
          string_of(piece.text),
          {piece.tokens, piece.tokens + piece.token_count},
          std::move(logprobs),
          converted(std::span(piece.segments, piece.segment_count), segment_of),
          piece.language != nullptr ? piece.language : "",
          piece.prompt_tokens,
          piece.cached_tokens,
          {piece.warnings, piece.warnings + piece.warning_count},
          static_cast<Finish>(piece.finish)};
}

/// The options of a request as C takes them, which point into this.
class Settings {
 public:
  explicit Settings(GenerateOptions given) : given_(std::move(given)) {
    options.struct_size = sizeof options;
    set_choices();
    set_the_rest();
    set_hooks();
  }

  symtrace_generate_options options{};
  Thrown thrown;

 private:
  void set_choices() {
    options.max_new_tokens = number_of(given_.max_new_tokens);
    options.temperature = number_of(given_.temperature);
    options.do_sample = switch_of(given_.do_sample);
    options.top_k = number_of(given_.top_k);
    options.top_p = number_of(given_.top_p);
    options.min_p = number_of(given_.min_p);
    options.seed = number_of(given_.seed);
    options.repetition_penalty = number_of(given_.repetition_penalty);
    options.presence_penalty = number_of(given_.presence_penalty);
    options.frequency_penalty = number_of(given_.frequency_penalty);
    for (const auto& [token, bias] : given_.logit_bias) {
      biases_.push_back({token, bias});
    }
    options.logit_bias = biases_.data();
    options.logit_bias_count = biases_.size();
    stops_ = converted(given_.stop, text_of);
    options.stop_count = stops_.size();
    if (!stops_.empty() || given_.ignores_own_stops) {
      stops_.emplace_back();  // so that an empty list is not NULL
      options.stop = stops_.data();
    }
    options.num_beams = number_of(given_.num_beams);
    options.num_return_sequences = number_of(given_.num_return_sequences);
    options.length_penalty = number_of(given_.length_penalty);
    options.early_stopping = static_cast<int32_t>(given_.early_stopping.value_or(EarlyStopping{}));
  }

  void set_the_rest() {
    options.logprobs = number_of(given_.logprobs);
    options.drafts = switch_of(given_.drafts);
    options.writes_long = switch_of(given_.writes_long);
    options.timeout = given_.timeout;
    options.batch_size = given_.batch_size;
    options.first_prompt = given_.first_prompt;
    options.language = optional_c_string(given_.language, "language");
    options.adapter = optional_c_string(given_.adapter, "adapter");
    options.source_language = optional_c_string(given_.source_language, "source_language");
    options.target_language = optional_c_string(given_.target_language, "target_language");
    options.speech_prompt = optional_text(given_.speech_prompt);
    options.translate = switch_of(given_.translate);
    options.timestamps = switch_of(given_.timestamps);
  }

  void set_hooks() {
    options.user = this;
    options.mask = given_.mask ? hook<&Settings::mask> : nullptr;
    options.inspect = given_.inspect ? hook<&Settings::inspect> : nullptr;
    options.choose = given_.choose ? hook<&Settings::choose> : nullptr;
  }

  template <auto kMember>
  static symtrace_status hook(void* user, symtrace_next_token* next) {
    const NextToken seen{next->prompt,
                         next->sequence,
                         {next->tokens, next->token_count},
                         next->prompt_tokens,
                         {next->scores, next->score_count}};
    auto& self = *static_cast<Settings*>(user);
    return self.thrown.guard([&] { (self.*kMember)(seen, *next); });
  }

  void mask(const NextToken& seen, symtrace_next_token& next) const {
    given_.mask(seen, {next.allowed, (next.score_count + 31) / 32});
  }
  void inspect(const NextToken& seen, symtrace_next_token& next) const {
    given_.inspect(seen, {next.scores, next.score_count});
  }
  void choose(const NextToken& seen, symtrace_next_token& next) const {
    next.token = given_.choose(seen).value_or(-1);
  }

  GenerateOptions given_;
  std::vector<symtrace_token_bias> biases_;
  std::vector<symtrace_text> stops_;
};

}  // namespace detail

/// The pieces of texts that are being written, for one reader at a time. The work is done while
/// somebody waits for a piece of that model. To destroy a stream stops its texts. It may outlive
/// its model.
class Stream {
 public:
  class iterator {
   public:
    using value_type = Completion;
    using difference_type = std::ptrdiff_t;

    explicit iterator(Stream& stream) : stream_(&stream), piece_(stream.next()) {}
    Completion& operator*() const { return *piece_; }
    Completion* operator->() const { return &*piece_; }
    iterator& operator++() { return *this = iterator(*stream_); }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !piece_; }

   private:
    Stream* stream_;
    mutable std::optional<Completion> piece_;
  };

  iterator begin() { return iterator(*this); }
  std::default_sentinel_t end() const { return {}; }

  /// Nothing if the stream is over, or if no piece came in `seconds`.
  std::optional<Completion> next(double seconds = SYMTRACE_FOREVER) {
    const symtrace_completion* piece = nullptr;
    open_->settings.thrown.check(symtrace_request_next(handle(), seconds, &piece));
    return piece != nullptr ? std::optional(detail::completion_of(*piece)) : std::nullopt;
  }

  /// Of streams of one model, gives the index of one whose `next` would not wait, or nothing if
  /// there was none in `seconds`.
  static std::optional<size_t> wait(const Inputs<std::reference_wrapper<Stream>>& streams,
                                    double seconds = SYMTRACE_FOREVER) {
    const auto handles =
        detail::converted(streams.items(), [](Stream& stream) { return stream.handle(); });
    size_t ready = 0;
    detail::check(symtrace_request_wait(handles.data(), handles.size(), seconds, &ready));
    return ready < handles.size() ? std::optional(ready) : std::nullopt;
  }

  bool is_over() const { return symtrace_request_is_over(handle()) != 0; }
  /// How many texts each prompt gets.
  size_t sequences() const { return symtrace_request_sequences(handle()); }
  /// For any thread. Unless the stream is over, its reader gets Cancelled.
  void cancel() noexcept { symtrace_request_cancel(handle()); }
  symtrace_request* handle() const { return open_ ? open_->request.get() : nullptr; }

 private:
  friend class Pretrained;

  /// The request is freed first, since it calls the hooks.
  struct Open {
    detail::Settings settings;
    detail::Owned<symtrace_request> request{nullptr, symtrace_request_free};
  };

  /// What a symtrace_prompt points to, beside the Prompt itself.
  struct Parts {
    std::vector<symtrace_message> messages;
    symtrace_recording recording;
    symtrace_prompt words;
    symtrace_pictured pictured;
  };

  Stream(symtrace_pretrained* model, std::span<const Prompt> prompts, GenerateOptions given,
         bool in_pieces)
      : open_(new Open{detail::Settings(std::move(given))}) {
    std::vector<Parts> parts(prompts.size());
    std::vector<symtrace_prompt> views;
    for (const Prompt& prompt : prompts) {
      Parts& own = parts[views.size()];
      own.words = view_of(prompt, own);
      own.words.continues_final_message = detail::switch_of(prompt.continues_);
      own.pictured = {&own.words, prompt.images_.data(), prompt.images_.size()};
      views.push_back(prompt.images_.empty() ? own.words : symtrace_pictured_prompt(&own.pictured));
    }
    symtrace_generate_options& options = open_->settings.options;
    options.stream = in_pieces;
    symtrace_request* request = nullptr;
    open_->settings.thrown.check(
        symtrace_request_submit(model, views.data(), views.size(), &options, &request));
    open_->request.reset(request);
  }

  static symtrace_prompt view_of(const Prompt& prompt, Parts& parts) {
    if (const auto* text = std::get_if<std::string>(&prompt.data_)) {
      const auto kind = prompt.is_rendered_ ? SYMTRACE_PROMPT_RENDERED : SYMTRACE_PROMPT_TEXT;
      return symtrace_prompt_of(kind, text->data(), text->size());
    }
    if (const auto* tokens = std::get_if<std::vector<Token>>(&prompt.data_)) {
      return symtrace_token_prompt(tokens->data(), tokens->size());
    }
    if (const auto* messages = std::get_if<std::vector<Message>>(&prompt.data_)) {
      for (const auto& [role, content] : *messages) {
        parts.messages.push_back({detail::c_string(role, "role"), detail::text_of(content)});
      }
      return symtrace_chat_prompt(parts.messages.data(), parts.messages.size());
    }
    if (const auto* recording = std::get_if<Recording>(&prompt.data_)) {
      parts.recording = detail::recording_of(*recording);
      return symtrace_speech_prompt(&parts.recording);
    }
    return symtrace_image_prompt(&std::get<Image>(prompt.data_));
  }

  std::unique_ptr<Open> open_;
};

}  // namespace v2
}  // namespace symtrace
