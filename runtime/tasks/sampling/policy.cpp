#include "runtime/tasks/sampling/policy.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks {
namespace {

using Json = nlohmann::json;

/// What a value should have been.
struct Expected {
  const char* kind;
};

void expect(bool holds, const char* kind) {
  if (!holds) {
    throw Expected{kind};
  }
}

void read(const Json& value, double& number) {
  expect(value.is_number(), "a number");
  number = value.get<double>();
}

void read(const Json& value, bool& flag) {
  expect(value.is_boolean() || value.is_number(), "true or false");
  flag = value != false && value != 0;
}

void read(const Json& value, int64_t& whole) {
  expect(value.is_number() && std::trunc(value.get<double>()) == value.get<double>(), "an int");
  whole = static_cast<int64_t>(std::clamp(value.get<double>(), -0x1p53, 0x1p53));
}

/// Some models turn a rule off with -1.
void read(const Json& value, size_t& count) {
  int64_t whole = 0;
  read(value, whole);
  count = static_cast<size_t>(std::max<int64_t>(whole, 0));
}

void read(const Json& value, Token& token) {
  int64_t whole = 0;
  read(value, whole);
  token = static_cast<Token>(std::clamp<int64_t>(whole, -1, std::numeric_limits<Token>::max()));
}

void read(const Json& value, EarlyStopping& stopping) {
  expect(value.is_boolean() || value == "never", "true, false or \"never\"");
  stopping = value == "never" ? EarlyStopping::Never
             : value == true  ? EarlyStopping::Yes
                              : EarlyStopping::No;
}

void read(const Json& value, std::vector<Token>& tokens) {
  for (const Json& each : value) {  // a lone number counts as a list of one
    read(each, tokens.emplace_back());
  }
}

/// JSON has no infinity, so a number that is too great for a float stands for it.
void read(const Json& value, Bias& bias) {
  expect(value.is_array() && value.size() == 2, "pairs of tokens and a number");
  double amount = 0;
  read(value[0], bias.tokens);
  read(value[1], amount);
  const bool is_finite = std::abs(amount) <= std::numeric_limits<float>::max();
  bias.amount = static_cast<float>(is_finite ? amount : amount * HUGE_VAL);
}

template <class Item>
void read(const Json& value, std::vector<Item>& items) {
  expect(value.is_array(), "a list");
  for (const Json& each : value) {
    read(each, items.emplace_back());
  }
}

template <class Item>
void read(const Json& value, std::optional<Item>& item) {
  read(value, item.emplace());
}

struct Decay {
  int64_t& start;
  double& factor;
};

void read(const Json& value, Decay& decay) {
  expect(value.is_array() && value.size() == 2, "a start and a factor");
  read(value[0], decay.start);
  read(value[1], decay.factor);
}

/// What the object lacks, or has as null, stays as it is.
template <class Item>
void take(const Json& object, const char* name, Item& item) {
  const auto found = object.find(name);
  try {
    if (found != object.end() && !found->is_null()) {
      read(*found, item);
    }
  } catch (const Expected& expected) {
    fail(SYMTRACE_INVALID_MODEL, "symtrace.json: {} is {:.100}, expected {}", name,
         found->dump(-1, ' ', true), expected.kind);
  }
}

Json section(const Json& generation, const char* name) {
  Json object = generation.value(name, Json::object());
  if (!object.is_object()) {
    fail(SYMTRACE_INVALID_MODEL, "symtrace.json: {} is of type {}, expected an object", name,
         object.type_name());
  }
  return object;
}

/// As in transformers, the last bias for a run of tokens is the one that counts.
void drop_overruled(std::vector<Bias>& biases) {
  std::ranges::reverse(biases);
  std::ranges::stable_sort(biases, {}, &Bias::tokens);
  const auto are_alike = [](const Bias& left, const Bias& right) {
    return left.tokens == right.tokens;
  };
  biases.erase(std::unique(biases.begin(), biases.end(), are_alike), biases.end());
}

Rules read_rules(const Json& object) {
  Rules rules;
  Decay decay{rules.decay_start, rules.decay_factor};
  take(object, "sequence_bias", rules.sequence_bias);
  take(object, "encoder_repetition_penalty", rules.encoder_repetition_penalty);
  take(object, "repetition_penalty", rules.repetition_penalty);
  take(object, "no_repeat_ngram_size", rules.no_repeat_ngram_size);
  take(object, "encoder_no_repeat_ngram_size", rules.encoder_no_repeat_ngram_size);
  take(object, "bad_words_ids", rules.bad_words_ids);
  take(object, "min_length", rules.min_length);
  take(object, "min_new_tokens", rules.min_new_tokens);
  take(object, "forced_bos_token_id", rules.forced_bos_token_id);
  take(object, "forced_eos_token_id", rules.forced_eos_token_id);
  take(object, "remove_invalid_values", rules.remove_invalid_values);
  take(object, "exponential_decay_length_penalty", decay);
  take(object, "suppress_tokens", rules.suppress_tokens);
  take(object, "begin_suppress_tokens", rules.begin_suppress_tokens);
  drop_overruled(rules.sequence_bias);
  return rules;
}

Sampling read_sampling(const Json& object) {
  Sampling sampling;
  take(object, "do_sample", sampling.do_sample);
  take(object, "temperature", sampling.temperature);
  take(object, "top_h", sampling.top_h);
  take(object, "top_k", sampling.top_k);
  take(object, "top_p", sampling.top_p);
  take(object, "min_p", sampling.min_p);
  take(object, "typical_p", sampling.typical_p);
  take(object, "epsilon_cutoff", sampling.epsilon_cutoff);
  take(object, "eta_cutoff", sampling.eta_cutoff);
  return sampling;
}

Beams read_beams(const Json& object) {
  Beams beams;
  take(object, "num_beams", beams.num_beams);
  take(object, "num_return_sequences", beams.num_return_sequences);
  take(object, "length_penalty", beams.length_penalty);
  take(object, "early_stopping", beams.early_stopping);
  take(object, "renormalize_logits", beams.renormalize_logits);
  return beams;
}

constexpr double kGreat = 1e30;

void check_range(const char* name, double value, double least, double most) {
  if (value >= least && value <= most) {
    return;
  }
  refuse("{}: got {}, expected a {}", name, value,
         least < 0   ? "finite number"
         : most == 1 ? "number from 0 to 1"
                     : "number that is not negative");
}

void check_penalty(const char* name, double penalty) {
  check_range(name, penalty, 0, kGreat);
  if (penalty < 1 / kGreat) {
    refuse("{}: got {}, expected more; 1 is no penalty", name, penalty);
  }
}

void check_beams(const Policy& policy) {
  const auto [count, returned] =
      std::pair(policy.beams.num_beams, policy.beams.num_return_sequences);
  if (count < 1 || count > kMostBeams) {
    refuse("num_beams: got {}, expected an int from 1 to {}", count, kMostBeams);
  }
  if (returned < 1) {
    refuse("num_return_sequences: got {}, expected an int of at least 1", returned);
  }
  if (returned > count && (count > 1 || policy.sampling.is_greedy())) {
    refuse("num_return_sequences: got {}, expected at most num_beams, which is {}{}", returned,
           count, count == 1 ? "; or sample, with a temperature above 0" : "");
  }
  check_range("length_penalty", policy.beams.length_penalty, -kGreat, kGreat);
}

}  // namespace

Policy read_policy(const Json& generation) {
  Policy policy{read_rules(section(generation, "rules")),
                read_sampling(section(generation, "sampling")),
                read_beams(section(generation, "beams"))};
  take(generation, "end_ids", policy.end_ids);
  return policy;
}

void check_policy(const Policy& policy) {
  check_range("temperature", policy.sampling.temperature, 0, kGreat);
  check_range("top_p", policy.sampling.top_p, 0, 1);
  check_range("min_p", policy.sampling.min_p, 0, 1);
  check_penalty("repetition_penalty", policy.rules.repetition_penalty);
  check_penalty("encoder_repetition_penalty", policy.rules.encoder_repetition_penalty);
  check_range("presence_penalty", policy.rules.presence_penalty, -kGreat, kGreat);
  check_range("frequency_penalty", policy.rules.frequency_penalty, -kGreat, kGreat);
  for (const Bias& bias : policy.rules.sequence_bias) {
    if (!(bias.amount < std::numeric_limits<float>::infinity())) {
      refuse("logit_bias: got {}, expected a finite number or -inf", bias.amount);
    }
  }
  check_beams(policy);
}

}  // namespace symtrace::tasks
