// Parses JSON from a file that may be anything.
#pragma once

#include <nlohmann/json.hpp>

#include "compiler/support/error.h"

namespace symtrace {

/// Like Json::parse, but throws BadInput past a depth, since copying and printing are recursive.
template <class Json = nlohmann::json>
Json parse_json(std::string_view text, bool throws = true) {
  constexpr int kDeepest = 400;
  int depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); at += text[at] == '\\' ? 2 : 1) {
    const char letter = in_string ? '\0' : text[at];
    in_string = in_string != (text[at] == '"');
    depth += static_cast<int>(letter == '[' || letter == '{') -
             static_cast<int>(letter == ']' || letter == '}');
    if (depth > kDeepest) {
      throw BadInput("its JSON is nested more than {} deep", kDeepest);
    }
  }
  return Json::parse(text, nullptr, throws);
}

}  // namespace symtrace
