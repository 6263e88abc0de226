#include "runtime/tasks/generation/pieces.h"

#include <algorithm>
#include <utility>

#include "runtime/tasks/folder/text.h"

namespace symtrace::tasks {
namespace {

/// Whether no stray space of `text` reaches past its end, whatever follows. Each is a space and at
/// most three characters, and one that is not whole ends in one of these.
bool is_settled(std::string_view text) {
  constexpr std::string_view kUnfinished = " 'nvr";
  return kUnfinished.find(text.back()) == text.npos ||
         (text.size() >= 3 && text.find(' ', text.size() - 3) == text.npos);
}

/// Where the longest end of `text` starts that `stop` begins with, or else its size.
size_t start_of_part(std::string_view text, std::string_view stop) {
  size_t at = text.size() - std::min(text.size(), stop.size() - 1);
  while ((at = text.find(stop.front(), at)) != text.npos && !stop.starts_with(text.substr(at))) {
    ++at;
  }
  return std::min(at, text.size());
}

}  // namespace

bool completes_stop(const Tokenizer& tokenizer, Tokens ids, Stops stops) {
  if (stops.empty() || ids.empty()) {
    return false;
  }
  const std::string last(tokenizer.bytes_of(ids.back()));
  const auto is_completed = [&](std::string_view rest, size_t before) {
    // `rest` must be what the first `before` tokens end with. Some tokens spell nothing.
    for (const size_t least = before - std::min(before, 2 * rest.size()); before > least;) {
      const std::string bytes(tokenizer.bytes_of(ids[--before]));
      if (bytes.size() >= rest.size()) {
        return bytes.ends_with(rest);
      }
      if (!rest.ends_with(bytes)) {
        return false;
      }
      rest.remove_suffix(bytes.size());
    }
    return false;
  };
  return std::ranges::any_of(stops, [&](std::string_view stop) {
    for (size_t own = 1; own < stop.size() && own <= last.size(); ++own) {
      if (stop.ends_with(std::string_view(last).substr(0, own)) &&
          is_completed(stop.substr(0, stop.size() - own), ids.size() - 1)) {
        return true;
      }
    }
    return last.find(stop) != last.npos;
  });
}

Pieces::Pieces(const Spelling& spelling, Tokens context, Stops stops)
    : spelling_(&spelling), stops_(stops), stream_(*spelling.tokenizer, context) {}

std::string Pieces::add(Token token) {
  if (has_stopped_) {
    return {};
  }
  if (spelling_->is_silent(token)) {  // as in transformers, no character reaches across it
    std::string held =
        std::exchange(stream_, TextStream(*spelling_->tokenizer, {&token, 1})).finish();
    return cut(cleaned(std::move(held), false), false);
  }
  return cut(cleaned(stream_.add(token), false), false);
}

std::string Pieces::finish() {
  return has_stopped_ ? std::string() : cut(cleaned(stream_.finish(), true), true);
}

std::string Pieces::cleaned(std::string text, bool is_last) {
  if (!spelling_->cleans_up_spaces) {
    return text;
  }
  const size_t unsettled = uncleaned_.size();
  size_t end = uncleaned_.append(text).size();
  while (!is_last && end > unsettled && !is_settled(std::string_view(uncleaned_).substr(0, end))) {
    --end;
  }
  if (!is_last && end == unsettled) {
    return {};
  }
  text.assign(uncleaned_, 0, end);
  uncleaned_.erase(0, end);
  return without_stray_spaces(std::move(text));
}

std::string Pieces::cut(std::string text, bool is_last) {
  if (stops_.empty()) {
    return text;
  }
  size_t end = unsent_.append(text).size();
  for (const std::string& stop : stops_) {
    end = std::min(end, unsent_.find(stop));
  }
  has_stopped_ = end < unsent_.size();
  if (!has_stopped_ && !is_last) {
    for (const std::string& stop : stops_) {
      end = std::min(end, start_of_part(unsent_, stop));
    }
  }
  text.assign(unsent_, 0, end);
  unsent_.erase(0, end);
  return text;
}

}  // namespace symtrace::tasks
