#include "runtime/tasks/generation/options.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <random>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks {
namespace {

/// For a model that sets no length. The first is that of transformers, and ends hardly any grammar.
constexpr size_t kUsualNewTokens = 20;
constexpr size_t kLongNewTokens = 2048;
/// Keeps sums of lengths far from overflowing.
constexpr size_t kMostNewTokens = size_t{1} << 30;
constexpr size_t kUsualBatchSize = 64;
constexpr size_t kMostStops = 1024;
constexpr size_t kMostStopBytes = 4096;

template <class Number>
std::optional<Number> given(Number value) {
  if (value == 0) {
    return std::nullopt;
  }
  return value == SYMTRACE_ZERO ? 0 : value;
}

std::optional<size_t> given_count(int64_t value, std::string_view name, int64_t least = 0) {
  const std::optional<int64_t> count = given(value);
  if (count && *count < least) {
    refuse("{}: got {}, expected an int of at least {}", name, *count, least);
  }
  return count;
}

template <class Field, class Value>
void replace(Field& field, const std::optional<Value>& value) {
  if (value) {
    field = *value;
  }
}

template <class T>
std::span<const T> list_of(const T* items, size_t count, std::string_view name) {
  if (items == nullptr && count != 0) {
    fail(SYMTRACE_INVALID_ARGUMENT, "{} is NULL, but its count is {}", name, count);
  }
  return {items, count};
}

std::string string_of(symtrace_text text, std::string_view name) {
  const std::span bytes = list_of(text.data, text.size, name);
  return {bytes.begin(), bytes.end()};
}

std::optional<size_t> count_in(const Setting& setting) {
  return setting.is_set() ? std::optional<size_t>(setting.integer()) : std::nullopt;
}

/// A temperature asks for sampling.
void set_sampling(Sampling& sampling, const symtrace_generate_options& options) {
  sampling.do_sample = sampling.do_sample || options.temperature != 0;
  replace(sampling.do_sample, switch_of(options.do_sample, "do_sample"));
  replace(sampling.temperature, given(options.temperature));
  replace(sampling.top_k, given_count(options.top_k, "top_k"));
  replace(sampling.top_p, given(options.top_p));
  replace(sampling.min_p, given(options.min_p));
}

void set_rules(Rules& rules, const symtrace_generate_options& options, size_t vocabulary) {
  replace(rules.repetition_penalty, given(options.repetition_penalty));
  replace(rules.presence_penalty, given(options.presence_penalty));
  replace(rules.frequency_penalty, given(options.frequency_penalty));
  for (const auto [token, bias] :
       list_of(options.logit_bias, options.logit_bias_count, "logit_bias")) {
    if (token < 0 || static_cast<size_t>(token) >= vocabulary) {
      refuse("logit_bias: got the token {}, expected 0 to {}", token, vocabulary - 1);
    }
    rules.sequence_bias.push_back({{token}, bias});
  }
  if (options.mask != nullptr) {  // with these, a grammar could be left with no token
    rules.forced_bos_token_id.reset();
    rules.forced_eos_token_id.clear();
    rules.min_new_tokens.reset();
    rules.min_length = 0;
    rules.no_repeat_ngram_size = 0;
    rules.encoder_no_repeat_ngram_size = 0;
  }
}

void set_beams(Beams& beams, const symtrace_generate_options& options) {
  replace(beams.num_beams, given_count(options.num_beams, "num_beams", 1));
  replace(beams.num_return_sequences,
          given_count(options.num_return_sequences, "num_return_sequences", 1));
  if (beams.num_return_sequences > kMostSequences) {
    refuse("num_return_sequences: got {}, expected at most {}", beams.num_return_sequences,
           kMostSequences);
  }
  replace(beams.length_penalty, given(options.length_penalty));
  if (options.early_stopping == SYMTRACE_NEVER) {
    beams.early_stopping = EarlyStopping::Never;
  } else if (const auto stops = switch_of(options.early_stopping, "early_stopping")) {
    beams.early_stopping = *stops ? EarlyStopping::Yes : EarlyStopping::No;
  }
}

/// Such a folder lacks the other settings of beams, so to follow it would give another text.
void refuse_asks(const OwnSettings& own, const symtrace_generate_options& options) {
  for (const auto& [name, value] : {std::pair("num_beams", options.num_beams),
                                    {"num_return_sequences", options.num_return_sequences}}) {
    if (const auto asked = own.asks.find(name); asked != own.asks.end() && value == 0) {
      refuse(
          "the model's generation_config.json asks for {}, which this older folder cannot follow; "
          "export it again, or give {}=1 to generate without that",
          asked->second, name);
    }
  }
}

std::optional<Token> language_of(const OwnSettings& own, const char* code, std::string_view name) {
  if (code == nullptr) {
    return std::nullopt;
  }
  if (!own.translation) {
    refuse("generate has no option '{}' for this model", name);
  }
  const auto& languages = own.translation->languages;
  if (const auto found = languages.find(code); found != languages.end()) {
    return found->second;
  }
  std::vector<std::string_view> near;
  for (const auto& each : languages) {
    if (each.first.starts_with(std::string_view(code).substr(0, 2)) && near.size() < 8) {
      near.emplace_back(each.first);
    }
  }
  refuse("{}: got '{}', expected one of the model's {} codes, such as {}", name, code,
         languages.size(),
         near.empty() ? languages.begin()->first : fmt::to_string(fmt::join(near, ", ")));
}

Translation translation_of(const Setting& setting) {
  Translation translation{
      {}, static_cast<Token>(setting["source"].integer()), setting["starts"].boolean()};
  for (const std::string& code : setting["languages"].keys()) {
    translation.languages[code] = static_cast<Token>(setting["languages"][code].integer());
  }
  if (translation.languages.empty()) {
    setting["languages"].reject("the token of each language");
  }
  return translation;
}

std::shared_ptr<const Policy> policy_of(const OwnSettings& own,
                                        const symtrace_generate_options& options, size_t vocabulary,
                                        std::optional<Token> target) {
  refuse_asks(own, options);
  auto policy = std::make_shared<Policy>(*own.policy);
  set_sampling(policy->sampling, options);
  set_rules(policy->rules, options, vocabulary);
  if (target && !own.translation->starts) {
    policy->rules.forced_bos_token_id = *target;
  }
  set_beams(policy->beams, options);
  check_policy(*policy);
  return policy;
}

std::optional<std::vector<std::string>> stops_of(const symtrace_generate_options& options) {
  const std::span texts = list_of(options.stop, options.stop_count, "stop");
  if (options.stop == nullptr) {
    return std::nullopt;
  }
  if (texts.size() > kMostStops) {
    refuse("stop: got {} strings, expected at most {}", texts.size(), kMostStops);
  }
  std::vector<std::string> stops;
  for (const symtrace_text& text : texts) {
    if (text.size == 0 || text.size > kMostStopBytes) {
      refuse("stop: got a string of {} bytes, expected 1 to {}", text.size, kMostStopBytes);
    }
    if (!is_utf8(stops.emplace_back(string_of(text, "a string of stop")))) {
      refuse("stop: got a string that is not UTF-8");
    }
  }
  return stops;
}

SpeechOptions speech_of(const OwnSettings& own, const symtrace_generate_options& options) {
  SpeechOptions speech;
  if (options.language != nullptr) {
    speech.language = options.language;
  }
  if (options.speech_prompt.data != nullptr || options.speech_prompt.size != 0) {
    speech.prompt = string_of(options.speech_prompt, "speech_prompt");
  }
  speech.translate = switch_of(options.translate, "translate");
  speech.timestamps = switch_of(options.timestamps, "timestamps");
  for (const auto& [name, is_given] : {std::pair("language", speech.language.has_value()),
                                       {"prompt", speech.prompt.has_value()},
                                       {"translate", speech.translate.has_value()},
                                       {"timestamps", speech.timestamps.value_or(false)}}) {
    if (is_given && !own.is_speech) {
      refuse("generate has no option '{}' for this model", name);
    }
  }
  return speech;
}

uint64_t seed_of(int64_t option) {
  if (const auto seed = given(option)) {
    return *seed;
  }
  std::random_device system;
  return uint64_t{system()} << 32 | system();
}

}  // namespace

std::optional<bool> switch_of(int32_t value, std::string_view name) {
  if (value == SYMTRACE_DEFAULT) {
    return std::nullopt;
  }
  if (value != SYMTRACE_YES && value != SYMTRACE_NO && value != SYMTRACE_ZERO) {
    fail(SYMTRACE_INVALID_ARGUMENT, "{}: got {}, expected SYMTRACE_YES, SYMTRACE_NO or 0", name,
         value);
  }
  return value == SYMTRACE_YES;
}

OwnSettings::OwnSettings(const Folder& folder) : is_speech(folder.setting("audio").is_set()) {
  const Setting generation = folder.setting("generation");
  policy = std::make_shared<Policy>(read_policy(generation.json()));
  context = count_in(generation["context"]);
  max_new_tokens = count_in(generation["max_new_tokens"]);
  max_length = count_in(generation["max_length"]);
  if (generation["stop_strings"].is_set()) {
    stops = generation["stop_strings"].texts();
    std::erase(stops, "");
  }
  if (generation["languages"].is_set()) {
    for (const std::string& code : generation["languages"].keys()) {
      languages[static_cast<Token>(generation["languages"][code].integer())] = code;
    }
  }
  if (generation["translation"].is_set()) {
    translation = translation_of(generation["translation"]);
  }
  if (generation["asks"].is_set()) {
    for (const std::string& name : generation["asks"].keys()) {
      asks[name] = generation["asks"][name].text();
    }
  }
}

Settings::Settings(const OwnSettings& own, const symtrace_generate_options& options,
                   size_t vocabulary)
    : own(own),
      source_language(language_of(own, options.source_language, "source_language")),
      target_language(language_of(own, options.target_language, "target_language")),
      policy(policy_of(own, options, vocabulary, target_language)),
      max_new_tokens(given_count(options.max_new_tokens, "max_new_tokens")),
      stops(stops_of(options)),
      seed(policy->sampling.is_greedy() ? 0 : seed_of(options.seed)),
      logprobs(given_count(options.logprobs, "logprobs")),
      streams(options.stream != 0),
      takes_drafts(switch_of(options.drafts, "drafts").value_or(true)),
      is_masked(options.mask != nullptr),
      writes_long(switch_of(options.writes_long, "writes_long").value_or(is_masked)),
      timeout(options.timeout),
      batch_size(given_count(options.batch_size, "batch_size", 1).value_or(kUsualBatchSize)),
      speech(speech_of(own, options)) {
  if (!(timeout >= 0)) {
    refuse("timeout: got {}, expected a number of seconds above 0", timeout);
  }
  if (logprobs > vocabulary) {
    refuse("logprobs: got {}, expected at most the {} tokens of the model", *logprobs, vocabulary);
  }
  if (is_masked && !stops) {
    stops.emplace();
  }
  if (max_new_tokens) {
    max_new_tokens = std::min(*max_new_tokens, kMostNewTokens);
  }
  for (const auto& [name, value] : {std::pair<const char*, double>("top_k", options.top_k),
                                    {"top_p", options.top_p},
                                    {"min_p", options.min_p}}) {
    if (value > 0 && policy->sampling.is_greedy() && warnings.empty()) {
      warnings.push_back(fmt::format("{} acts only with a temperature above 0", name));
    }
  }
}

size_t Settings::texts_of_a_job() const {
  return policy->beams.num_beams > 1 && !own.is_speech ? policy->beams.num_return_sequences : 1;
}

Settings::Length Settings::length_after(size_t prompt_tokens) const {
  if (const auto most = max_new_tokens ? max_new_tokens : own.max_new_tokens) {
    return {*most, true};
  }
  if (own.max_length) {
    if (prompt_tokens >= *own.max_length) {
      refuse(
          "a prompt of {} tokens fills the max_length of {} in the model's "
          "generation_config.json; give max_new_tokens",
          prompt_tokens, *own.max_length);
    }
    return {*own.max_length - prompt_tokens, true};
  }
  const size_t usual = writes_long ? kLongNewTokens : kUsualNewTokens;
  if (!own.context) {
    return {usual, false};
  }
  return {std::clamp<size_t>(*own.context - std::min(*own.context, prompt_tokens), 1, usual),
          false};
}

}  // namespace symtrace::tasks
