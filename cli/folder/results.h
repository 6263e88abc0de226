// The results of a folder as JSON, with the spaces and digits that Python's json.dumps gives.
#pragma once

#include <symtrace/tasks.hpp>

namespace symtrace {

std::string text_as_json(std::string_view text);
std::string row_as_json(std::span<const float> row);
std::string score_as_json(float score, std::string_view passage);
/// From name to probability. For several masks, a list of those.
std::string classes_as_json(std::span<const Label> labels);
std::string tokens_as_json(std::span<const Label> labels, std::string_view text);
std::string answer_as_json(const Label& answer);
std::string answers_as_json(std::span<const Label> answers);
std::string completion_as_json(const Completion& made, bool has_logprobs);

}  // namespace symtrace
