#include "runtime/tasks/tokenizer/text/regex.h"

#include <oniguruma.h>

#include <climits>
#include <map>

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/tokenizer/text/characters.h"

namespace symtrace::tasks::tokenizing {
namespace {

/// UTF-8, but with the package's classes of characters in place of this system's.
class Utf8 {
 public:
  static Utf8& instance() {
    static Utf8* const one = new Utf8;  // other threads may be at work when the process ends
    return *one;
  }

  OnigEncoding encoding() { return &encoding_; }

 private:
  struct Class {
    std::function<bool(Properties)> test;
    /// How many ranges follow, and their ends.
    std::vector<OnigCodePoint> ranges;
  };

  Utf8() {
    OnigEncoding plain = ONIG_ENCODING_UTF8;
    onig_initialize(&plain, 1);
    std::map<std::string, Categories> sets{
        {"LC", categories(UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT)}};
    // In the order of utf8proc_category_t.
    const std::string names = "CnLuLlLtLmLoMnMcMeNdNlNoPcPdPsPePiPfPoSmScSkSoZsZlZpCcCfCsCo";
    for (size_t category = 0; category < names.size() / 2; ++category) {
      sets[names.substr(2 * category, 1)] |= 1U << category;
      sets[names.substr(2 * category, 2)] |= 1U << category;
    }
    sets["Digit"] = sets["Nd"];
    for (const auto& [name, set] : sets) {
      define(name, [set = set](Properties each) { return is_in(each, set); });
    }
    define("Word", [](Properties each) { return (each & kRegexWord) != 0; });
    define("Han", [](Properties each) { return (each & kHan) != 0; });
    encoding_.is_code_ctype = is_of_class;
    encoding_.get_ctype_code_range = ranges_of_class;
  }

  void define(std::string name, const std::function<bool(Properties)>& test) {
    auto* const start = reinterpret_cast<OnigUChar*>(name.data());
    const int type = encoding_.property_name_to_ctype(&encoding_, start, start + name.size());
    std::vector<OnigCodePoint> ranges = ranges_where(test);
    ranges.insert(ranges.begin(), ranges.size() / 2);
    classes_[type] = {test, std::move(ranges)};
  }

  static int is_of_class(OnigCodePoint code, OnigCtype type) {
    const auto& classes = instance().classes_;
    const auto found = classes.find(type);
    // Oniguruma has a table of its own for Latin-1, which is alike in all its versions.
    return code < 256 || code > 0x10FFFF || found == classes.end()
               ? ONIG_ENCODING_UTF8->is_code_ctype(code, type)
               : found->second.test(properties_of(code));
  }

  static int ranges_of_class(OnigCtype type, OnigCodePoint* single_bytes,
                             const OnigCodePoint** ranges) {
    const int status = ONIG_ENCODING_UTF8->get_ctype_code_range(type, single_bytes, ranges);
    const auto& classes = instance().classes_;
    if (const auto found = classes.find(type); found != classes.end()) {
      *ranges = found->second.ranges.data();
    }
    return status;
  }

  OnigEncodingType encoding_ = *ONIG_ENCODING_UTF8;
  std::map<OnigCtype, Class> classes_;
};

std::string message_of(int status, OnigErrorInfo* about = nullptr) {
  OnigUChar message[ONIG_MAX_ERROR_MESSAGE_LEN];
  const int length = onig_error_code_to_str(message, status, about);
  const std::string_view text(reinterpret_cast<const char*>(message), length);
  return std::string(text.substr(0, valid_length(text)));
}

bool halves_character(std::string_view text, size_t at) {
  return at < text.size() && is_continuation(text[at]);
}

/// The searches of one text. Oniguruma limits a search's work but does not report it, so each one
/// starts with a small allowance, and is run again with more from a budget that all of them share.
class Searches {
 public:
  Searches(OnigRegex regex, std::string_view text)
      : regex_(regex), text_(text), budget_(10'000'000 + 256 * text.size()) {
    if (region_ == nullptr || limits_ == nullptr) {
      throw std::bad_alloc();
    }
  }

  /// Gives Oniguruma's status.
  int search(size_t from, Match& match) {
    const auto* const start = reinterpret_cast<const OnigUChar*>(text_.data());
    const auto* const end = start + text_.size();
    for (size_t allowance = 1024;; allowance *= 4) {
      onig_set_retry_limit_in_match_of_match_param(limits_.get(), allowance);
      onig_set_retry_limit_in_search_of_match_param(limits_.get(), allowance);
      onig_set_match_stack_limit_size_of_match_param(limits_.get(),
                                                     std::min(allowance, kMostStackEntries));
      const int status = onig_search_with_param(regex_, start, end, start + from, end,
                                                region_.get(), ONIG_OPTION_NONE, limits_.get());
      if (status >= 0) {
        match = {static_cast<size_t>(region_->beg[0]), static_cast<size_t>(region_->end[0])};
      }
      const bool needs_more =
          status == ONIGERR_RETRY_LIMIT_IN_SEARCH_OVER ||
          status == ONIGERR_RETRY_LIMIT_IN_MATCH_OVER ||
          (status == ONIGERR_MATCH_STACK_LIMIT_OVER && allowance < kMostStackEntries);
      if (!needs_more || 4 * allowance > budget_) {
        return status;
      }
      budget_ -= 4 * allowance;
    }
  }

 private:
  static constexpr size_t kMostStackEntries = 1 << 22;  // of some 40 bytes

  static void free_region(OnigRegion* region) { onig_region_free(region, 1); }

  OnigRegex regex_;
  std::string_view text_;
  size_t budget_;
  std::unique_ptr<OnigRegion, void (*)(OnigRegion*)> region_{onig_region_new(), free_region};
  std::unique_ptr<OnigMatchParam, void (*)(OnigMatchParam*)> limits_{onig_new_match_param(),
                                                                     onig_free_match_param};
};

}  // namespace

Regex::Regex(std::string_view expression) : expression_(expression) {
  const auto* const start = reinterpret_cast<const OnigUChar*>(expression_.data());
  OnigRegex compiled = nullptr;
  OnigErrorInfo about{};
  const int status = onig_new(&compiled, start, start + expression_.size(), ONIG_OPTION_NONE,
                              Utf8::instance().encoding(), ONIG_SYNTAX_ONIGURUMA, &about);
  if (status != ONIG_NORMAL) {
    throw std::invalid_argument(message_of(status, &about));
  }
  compiled_.reset(compiled, onig_free);
}

void Regex::for_each_match(std::string_view text, const std::function<void(Match)>& found) const {
  if (text.size() > INT_MAX) {
    refuse("a text has {} bytes, and the tokenizer's expression takes {}", text.size(), INT_MAX);
  }
  Searches searches(compiled_.get(), text);
  size_t last_end = std::string_view::npos;
  for (size_t at = 0; at <= text.size();) {
    Match match;
    const int status = searches.search(at, match);
    if (status == ONIG_MISMATCH) {
      return;
    }
    if (status < 0) {
      refuse(
          "the tokenizer's expression '{}' takes too long on a text of {} bytes ({}); shorten it",
          expression_, text.size(), message_of(status));
    }
    // \K in a look-behind can start a match before the last one's end.
    match.start = std::min(std::max(match.start, at), match.end);
    if (match.end == last_end || match.end < at) {  // an empty match may not touch the last one
      at += at < text.size() ? character_length(text[at]) : 1;
      continue;
    }
    if (halves_character(text, match.start) || halves_character(text, match.end)) {
      refuse("the tokenizer's expression '{}' matches a part of a character", expression_);
    }
    found(match);
    at = last_end = match.end;
  }
}

}  // namespace symtrace::tasks::tokenizing
