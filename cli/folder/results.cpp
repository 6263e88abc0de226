#include "cli/folder/results.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "compiler/support/text.h"

namespace symtrace {
namespace {

std::string number(double value) {
  if (!std::isfinite(value)) {
    return std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
  }
  return real_literal(value);
}

/// With no more digits than tell one f32 from the next.
std::string short_number(float value) {
  char digits[32];
  const char* end =
      std::to_chars(digits, std::end(digits), value, std::chars_format::scientific).ptr;
  double wide = 0;
  std::from_chars(digits, end, wide);
  return number(wide);
}

template <class Items, class Describe>
std::string list(const Items& items, Describe describe) {
  return fmt::format("[{}]", join(items, ", ", describe));
}

/// JSON has no infinity, so null stands for the log-probability of what cannot come.
std::string scored_members(Token token, float logprob) {
  return fmt::format(R"("token": {}, "logprob": {})", token,
                     std::isfinite(logprob) ? number(logprob) : "null");
}

std::string logprob_as_json(const Logprob& chosen) {
  const std::string top = list(chosen.top, [](symtrace_logprob other) {
    return fmt::format("{{{}}}", scored_members(other.token, other.logprob));
  });
  return fmt::format(R"({{{}, "top": {}}})", scored_members(chosen.token, chosen.logprob), top);
}

}  // namespace

std::string text_as_json(std::string_view text) {
  return nlohmann::json(text).dump();
}

std::string row_as_json(std::span<const float> row) {
  return list(row, short_number);
}

std::string score_as_json(float score, std::string_view passage) {
  return fmt::format(R"({{"score": {}, "passage": {}}})", short_number(score),
                     text_as_json(passage));
}

std::string classes_as_json(std::span<const Label> labels) {
  std::vector<std::vector<std::string>> places(labels.empty() ? 0 : labels.back().place + 1);
  for (const Label& label : labels) {
    places[label.place].push_back(
        fmt::format("{}: {}", text_as_json(label.name), number(label.probability)));
  }
  const auto object = [](const auto& members) {
    return fmt::format("{{{}}}", join(members, ", "));
  };
  return places.size() == 1 ? object(places.front()) : list(places, object);
}

std::string tokens_as_json(std::span<const Label> labels, std::string_view text) {
  return list(labels, [&](const Label& label) {
    return fmt::format(R"({{"text": {}, "start": {}, "end": {}, "label": {}, "probability": {}}})",
                       text_as_json(text.substr(label.start, label.end - label.start)),
                       label.start_character, label.end_character, text_as_json(label.name),
                       number(label.probability));
  });
}

std::string answer_as_json(const Label& answer) {
  return fmt::format(R"({{"text": {}, "start": {}, "end": {}, "probability": {}}})",
                     text_as_json(answer.name), answer.start_character, answer.end_character,
                     number(answer.probability));
}

std::string answers_as_json(std::span<const Label> answers) {
  return list(answers, answer_as_json);
}

std::string completion_as_json(const Completion& made, bool has_logprobs) {
  constexpr const char* kReasons[] = {"", "end", "stop", "length"};
  return fmt::format(
      R"({{"text": {}, "tokens": [{}], {}"prompt_tokens": {}, "cached_tokens": {}, )"
      R"("finish_reason": "{}"}})",
      text_as_json(made.text), fmt::join(made.tokens, ", "),
      has_logprobs ? fmt::format(R"("logprobs": {}, )", list(made.logprobs, logprob_as_json)) : "",
      made.prompt_tokens, made.cached_tokens, kReasons[static_cast<size_t>(made.finish)]);
}

}  // namespace symtrace
