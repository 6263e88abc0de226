// How tokens are chosen: what a model's authors set, and what a caller changes of that.
// Unless a comment says otherwise, a field means what it does in a generation_config.json.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <vector>

#include "runtime/tasks/base/token.h"

namespace symtrace::tasks {

/// Added to the score of the last token, when the text ends with the others.
struct Bias {
  std::vector<Token> tokens;
  float amount = 0;
};

/// These change scores. A token that the vocabulary lacks is passed over.
struct Rules {
  /// A caller's logit bias is appended here, one token in each.
  std::vector<Bias> sequence_bias;
  double encoder_repetition_penalty = 1;
  double repetition_penalty = 1;
  /// OpenAI's: taken from a token that is among the new ones, once or for each time.
  double presence_penalty = 0;
  double frequency_penalty = 0;
  size_t no_repeat_ngram_size = 0;
  size_t encoder_no_repeat_ngram_size = 0;
  std::vector<std::vector<Token>> bad_words_ids;
  size_t min_length = 0;
  std::optional<size_t> min_new_tokens;
  std::optional<Token> forced_bos_token_id;
  std::vector<Token> forced_eos_token_id;
  bool remove_invalid_values = false;
  /// The two parts of exponential_decay_length_penalty.
  int64_t decay_start = 0;
  double decay_factor = 1;
  std::vector<Token> suppress_tokens;
  std::vector<Token> begin_suppress_tokens;
};

/// These narrow the tokens that may be drawn.
struct Sampling {
  bool do_sample = false;
  double temperature = 1;
  std::optional<double> top_h;
  size_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
  double typical_p = 1;
  double epsilon_cutoff = 0;
  double eta_cutoff = 0;

  bool is_greedy() const { return !do_sample || temperature == 0; }
};

enum class EarlyStopping : uint8_t { No, Yes, Never };

struct Beams {
  size_t num_beams = 1;
  /// Without beams a search gives one text, and the caller makes a search for each.
  size_t num_return_sequences = 1;
  double length_penalty = 1;
  EarlyStopping early_stopping = EarlyStopping::No;
  /// It changes no choice but that between beams.
  bool renormalize_logits = false;
};

constexpr size_t kMostBeams = 256;

struct Policy {
  Rules rules;
  Sampling sampling;
  Beams beams;
  std::vector<Token> end_ids;
};

/// Reads "generation" of symtrace.json, of any version. Fails with SYMTRACE_INVALID_MODEL.
/// A folder without "beams" has one beam here, and names what it wanted in "asks".
Policy read_policy(const nlohmann::json& generation);

/// Refuses, by its name, a setting that is out of range or that contradicts another.
void check_policy(const Policy& policy);

}  // namespace symtrace::tasks
