#include "runtime/tasks/tokenizer/text/characters.h"

#include <algorithm>
#include <span>

namespace symtrace::tasks::tokenizing {
namespace {

/// A run of like characters: the first of them, and then 16 bits of value.
using Run = uint64_t;
constexpr Run kEnd = 0x110000'0000;

constexpr Run kPropertyRuns[] = {
#include "runtime/tasks/tokenizer/text/properties.inc"
    kEnd};
constexpr Run kScriptRuns[] = {
#include "runtime/tasks/tokenizer/text/scripts.inc"
    kEnd};

uint16_t value_of(std::span<const Run> runs, char32_t code) {
  return std::ranges::upper_bound(runs, Run{code} << 16 | 0xFFFF)[-1] & 0xFFFF;
}

struct Capitals {
  char32_t first;
  char32_t last;
  char32_t first_small;
};

/// Those of Unicode 16 and 17, which utf8proc may not know yet.
constexpr Capitals kNewCapitals[] = {
    {0x1C89, 0x1C89, 0x1C8A},    {0xA7CB, 0xA7CB, 0x0264}, {0xA7CC, 0xA7CC, 0xA7CD},
    {0xA7CE, 0xA7CE, 0xA7CF},    {0xA7D2, 0xA7D2, 0xA7D3}, {0xA7D4, 0xA7D4, 0xA7D5},
    {0xA7DA, 0xA7DA, 0xA7DB},    {0xA7DC, 0xA7DC, 0x019B}, {0x10D50, 0x10D65, 0x10D70},
    {0x16EA0, 0x16EB8, 0x16EBB},
};

}  // namespace

constinit const std::array<Properties, 0x10000> kBasicPlane = [] {
  std::array<Properties, 0x10000> plane{};
  Properties* const first = plane.data();
  const Run* run = kPropertyRuns;
  for (Run code = 0; code < 0x10000; ++code) {
    run += run[1] >> 16 == code;
    first[code] = *run & 0xFFFF;
  }
  return plane;
}();

Properties searched_properties(char32_t code) {
  return value_of(kPropertyRuns, code);
}

size_t start_of_last_spaces(std::string_view text) {
  size_t at = text.size();
  while (at > 0 && has(character_at(text, previous(text, at)), kSpace)) {
    at = previous(text, at);
  }
  return at;
}

std::vector<uint32_t> ranges_where(const std::function<bool(Properties)>& test) {
  std::vector<uint32_t> ranges;
  for (const Run* run = kPropertyRuns; *run != kEnd; ++run) {
    if (!test(*run & 0xFFFF)) {
      continue;
    }
    const uint32_t first = *run >> 16;
    if (ranges.empty() || ranges.back() + 1 != first) {
      ranges.insert(ranges.end(), 2, first);
    }
    ranges.back() = (run[1] >> 16) - 1;
  }
  return ranges;
}

int script_of(char32_t code) {
  return value_of(kScriptRuns, code);
}

void append_lowercase(std::string& text, char32_t code) {
  if (code == U'İ') {  // the one whose small form is two characters
    text += "i\u0307";
    return;
  }
  const auto known = static_cast<utf8proc_int32_t>(code);
  if (utf8proc_category(known) == UTF8PROC_CATEGORY_CN) {
    for (const Capitals& each : kNewCapitals) {
      if (code >= each.first && code <= each.last) {
        return append(text, each.first_small + (code - each.first));
      }
    }
  }
  append(text, utf8proc_tolower(known));
}

}  // namespace symtrace::tasks::tokenizing
