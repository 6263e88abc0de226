#include "runtime/tasks/generation/speech/whisper.h"

#include <algorithm>
#include <map>

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/generation/speech/transcript.h"
#include "runtime/tasks/tokenizer/text/characters.h"

namespace symtrace::tasks {
namespace {

using Names = std::map<std::string, Token>;

/// Stands for the language until that is detected.
constexpr Token kUndetected = -1;

template <class Number>
std::optional<Number> number_in(const Setting& setting) {
  return setting.is_set() ? std::optional(static_cast<Number>(setting.integer())) : std::nullopt;
}

std::optional<std::string> text_in(const Setting& setting) {
  return setting.is_set() ? std::optional(setting.text()) : std::nullopt;
}

Names names_in(const Setting& setting) {
  Names names;
  for (const std::string& key : setting.is_set() ? setting.keys() : std::vector<std::string>()) {
    names[key] = static_cast<Token>(setting[key].integer());
  }
  return names;
}

std::vector<Token> tokens_in(const Setting& setting) {
  std::vector<Token> tokens;
  for (const Setting& each : setting.items()) {
    tokens.push_back(number_in<Token>(each).value_or(kUndetected));
  }
  return tokens;
}

Token token_named(const Names& names, const char* option, const std::string& name) {
  if (const auto found = names.find(name); found != names.end()) {
    return found->second;
  }
  std::string known;
  for (const auto& each : names) {
    known += fmt::format("{}'{}'", known.empty() ? "" : ", ", each.first);
  }
  refuse("{}: got '{}', expected one of [{}]", option, name, known);
}

}  // namespace

struct Whisper::Parts {
  Parts(const Folder& folder, const Tokenizer& tokenizer);

  void refuse_what_it_lacks(const SpeechOptions& options, size_t samples) const;
  Token language_token(const std::string& name) const;
  std::vector<Token> first_tokens(const SpeechOptions& options, bool writes_timestamps) const;
  std::vector<Token> prompt_of(std::string_view text) const;
  void plan_recall(const Policy& policy, Dictation& plan) const;
  void plan_order(Order order, Dictation& plan) const;

  const Folder& folder;
  const Tokenizer& tokenizer;
  const Setting generation = folder.setting("generation");
  const Setting speech = generation["speech"];
  const size_t rate = folder.setting("audio")["rate"].integer(1);
  const size_t most_samples = folder.setting("audio")["most_samples"].integer(1);
  const std::optional<size_t> context = number_in<size_t>(generation["context"]);
  const std::vector<Token> start = tokens_in(generation["start"]);
  const Names languages = names_in(generation["languages"]);
  const Names tasks = names_in(generation["tasks"]);
  const std::optional<Token> no_timestamps = number_in<Token>(speech["no_timestamps_token_id"]);
  /// Folders before version 3 have none.
  std::optional<Framing> framing;
};

Whisper::Parts::Parts(const Folder& folder, const Tokenizer& tokenizer)
    : folder(folder), tokenizer(tokenizer) {
  if (start.empty() || std::ranges::count(start, kUndetected) > 0) {
    generation["start"].reject("a list of tokens");
  }
  if (no_timestamps == std::numeric_limits<Token>::max()) {
    speech["no_timestamps_token_id"].reject("a token");
  }
  if (speech.is_set()) {
    framing.emplace(folder.setting("audio"));
  } else if (most_samples > (1 << 24)) {
    folder.setting("audio")["most_samples"].reject("the samples of one window");
  }
}

void Whisper::Parts::refuse_what_it_lacks(const SpeechOptions& options, size_t samples) const {
  const auto seconds = [&](size_t count) {
    return static_cast<double>(count) / static_cast<double>(rate);
  };
  if (languages.empty() && (options.language || options.translate)) {
    refuse("generate has no option '{}' for this model",
           options.language ? "language" : "translate");
  }
  if (samples == 0) {
    refuse("the recording has no samples");
  }
  if (samples > most_samples) {
    refuse("got {:.7g} s of audio, expected at most {:g} s; cut it in parts", seconds(samples),
           seconds(most_samples));
  }
  if (!framing && (options.timestamps == true || options.prompt)) {
    refuse("{}: this folder is of version {}, which lacks that; export the model again",
           options.prompt ? "prompt" : "timestamps", folder.version());
  }
  if (generation["asks"]["timestamps"].is_set() && !options.timestamps) {
    refuse(
        "the model's generation_config.json asks for return_timestamps, which this folder lacks; "
        "export the model again, or give timestamps=False to generate without that");
  }
}

Token Whisper::Parts::language_token(const std::string& name) const {
  std::string lower = name;
  for (char& letter : lower) {
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  }
  const std::string code = text_in(generation["language_names"][lower]).value_or(lower);
  return token_named(languages, "language", languages.contains(code) ? code : name);
}

// As in transformers, a language or a task from anyone sets all of the forced tokens aside.
std::vector<Token> Whisper::Parts::first_tokens(const SpeechOptions& options,
                                                bool writes_timestamps) const {
  const auto language = options.language ? options.language : text_in(generation["language"]);
  auto task = text_in(generation["task"]);
  if (options.translate) {
    task = *options.translate ? "translate" : "transcribe";
  }
  const Setting forced = generation["forced"];
  std::vector<Token> tokens;
  // A folder of version 1 has no forced tokens, and always names the task.
  if (!languages.empty() && (language || task || !forced.is_set())) {
    tokens = {language ? language_token(*language) : kUndetected,
              token_named(tasks, "task", task.value_or("transcribe"))};
  } else if (forced.is_set()) {
    tokens = tokens_in(forced);
  }
  tokens.insert(tokens.begin(), start.front());
  tokens.insert(tokens.end(), start.begin() + 1,
                writes_timestamps ? start.begin() + 1 : start.end());
  const bool detects = !languages.empty() && tokens.size() > 1 && tokens[1] == kUndetected;
  if (std::ranges::count(tokens, kUndetected) > (detects ? 1 : 0)) {
    forced.reject("tokens, of which only the first may be null");
  }
  return tokens;
}

std::vector<Token> Whisper::Parts::prompt_of(std::string_view text) const {
  if (!is_utf8(text)) {
    refuse("prompt: it is not UTF-8");
  }
  text.remove_prefix(tokenizing::end_of_spaces(text, 0));
  text = text.substr(0, tokenizing::start_of_last_spaces(text));
  if (text.empty()) {
    return {};
  }
  const std::optional<Token> marker = tokenizer.id_of("<|startofprev|>");
  if (!marker) {
    refuse("prompt: the model's tokenizer has no <|startofprev|>, so it takes none");
  }
  std::vector<Token> tokens =
      tokenizer.encode(fmt::format(" {}", text), {.adds_special_tokens = false, .limit = context})
          .ids;
  for (const Token token : tokens) {
    if (tokenizer.is_special(token) || (no_timestamps && token > *no_timestamps)) {
      refuse("prompt: it has the special token {}, expected plain text", tokenizer.token_of(token));
    }
  }
  tokens.insert(tokens.begin(), *marker);
  return tokens;
}

void Whisper::Parts::plan_recall(const Policy& policy, Dictation& plan) const {
  constexpr double kTooHot = 0.5;  // transformers does not go on from text that was drawn so freely
  plan.recalls = speech["condition_on_prev_tokens"].boolean_or(false) &&
                 (policy.sampling.is_greedy() || policy.sampling.temperature < kTooHot);
  plan.marker = number_in<Token>(speech["prev_sot_token_id"]);
  const bool has_marker = !plan.prompt.empty() && plan.prompt[0] == plan.marker;
  plan.history.assign(plan.prompt.begin() + (has_marker ? 1 : 0), plan.prompt.end());
  // In OpenAI's models it is the last but one of these.
  if (const auto& banned = policy.rules.suppress_tokens; !plan.marker && banned.size() > 1) {
    plan.marker = banned[banned.size() - 2];
  }
}

void Whisper::Parts::plan_order(Order order, Dictation& plan) const {
  auto policy = std::make_shared<Policy>(*order.policy);
  policy->beams.num_return_sequences = 1;
  if (!policy->sampling.is_greedy()) {  // transformers' Whisper never draws beams
    policy->beams.num_beams = 1;
  }
  order.policy = std::move(policy);
  order.source.clear();
  order.context = context.value_or(order.context);
  if (order.most_new == 0) {
    order.most_new = number_in<size_t>(generation["max_new_tokens"]).value_or(0);
  }
  plan.order = std::move(order);
  plan.max_length = number_in<size_t>(generation["max_length"]);
}

Whisper::Whisper(const Folder& folder, const Tokenizer& tokenizer)
    : parts_(std::make_unique<Parts>(folder, tokenizer)) {}

Whisper::~Whisper() = default;

std::unique_ptr<Transcript> Whisper::transcribe(std::span<const float> samples,
                                                const SpeechOptions& options, Order order) const {
  const Parts& parts = *parts_;
  parts.refuse_what_it_lacks(options, samples.size());
  Dictation plan;
  plan.gives_passages = options.timestamps == true;
  // Only timestamps tell where the next window begins.
  const bool is_long =
      parts.framing && parts.framing->frames_in(samples.size()) > parts.framing->frames_in(0);
  plan.writes_timestamps =
      is_long || options.timestamps.value_or(parts.speech["return_timestamps"].boolean_or(false));
  if (parts.no_timestamps) {
    const std::vector<Token>& ends = order.policy->end_ids;
    const size_t hundredths = samples.size() * 100 / parts.rate;
    plan.timestamps = {*parts.no_timestamps + 1, ends.empty() ? 0 : std::max(ends[0], 0),
                       number_in<size_t>(parts.speech["max_initial_timestamp_index"]),
                       static_cast<double>(hundredths) / 100};
  } else if (plan.writes_timestamps) {
    refuse(
        "{} timestamps, for which the model's generation_config.json has no "
        "no_timestamps_token_id",
        is_long ? "a recording of more than one window needs" : "got");
  }
  plan.first_tokens = parts.first_tokens(options, plan.writes_timestamps);
  if (plan.first_tokens.size() > 1 && plan.first_tokens[1] == kUndetected) {
    plan.first_tokens[1] = 0;
    for (const auto& [name, token] : parts.languages) {
      plan.languages.push_back(token);
    }
  }
  plan.prompt = parts.prompt_of(options.prompt.value_or(""));
  parts.plan_recall(*order.policy, plan);
  parts.plan_order(std::move(order), plan);
  if (parts.framing) {
    plan.spectrogram.emplace(parts.folder, *parts.framing, samples);
  } else {
    plan.samples.values.assign(samples.begin(), samples.end());
    plan.samples.values.resize(parts.most_samples);
    plan.samples.shape = {static_cast<int64_t>(parts.most_samples)};
  }
  return make_transcript(std::move(plan));
}

}  // namespace symtrace::tasks
