#include "cli/folder/lines.h"

#include <unistd.h>
#include <utf8proc.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "compiler/support/error.h"

namespace symtrace {
namespace {

/// False also if the text is not UTF-8.
template <class Test>
bool all_characters(std::string_view text, Test test) {
  while (!text.empty()) {
    utf8proc_int32_t point = 0;
    const auto size =
        utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &point);
    if (size < 0 || !test(point)) {
      return false;
    }
    text.remove_prefix(size);
  }
  return true;
}

}  // namespace

bool is_utf8(std::string_view text) {
  return all_characters(text, [](utf8proc_int32_t) { return true; });
}

bool is_blank(std::string_view text) {
  return all_characters(text, [](utf8proc_int32_t point) {
    const utf8proc_property_t& about = *utf8proc_get_property(point);
    return about.category == UTF8PROC_CATEGORY_ZS || about.bidi_class == UTF8PROC_BIDI_CLASS_WS ||
           about.bidi_class == UTF8PROC_BIDI_CLASS_B || about.bidi_class == UTF8PROC_BIDI_CLASS_S;
  });
}

std::optional<std::string> TypedLines::next() {
  constexpr std::string_view kByteOrderMark = "\ufeff";
  // std::getline would lock the stream for each byte.
  char* bytes = nullptr;
  size_t room = 0;
  const ssize_t size = getline(&bytes, &room, stdin);
  const std::unique_ptr<char, void (*)(void*)> owned(bytes, std::free);
  if (size < 0 && std::feof(stdin) == 0) {
    throw SystemError("cannot read standard input: {}", std::strerror(errno));
  }
  std::string_view line(bytes, std::max<ssize_t>(size, 0));
  if (++count_ == 1 && line.starts_with(kByteOrderMark)) {
    line.remove_prefix(kByteOrderMark.size());
  }
  if (line.empty()) {
    return std::nullopt;
  }
  if (!is_utf8(line)) {
    throw BadInput("standard input is not UTF-8: line {}; save it as UTF-8", count_);
  }
  for (const char ending : {'\n', '\r'}) {
    line.remove_suffix(line.ends_with(ending) ? 1 : 0);
  }
  return std::string(line);
}

bool is_typed_at_a_terminal() {
  return isatty(STDIN_FILENO) != 0;
}

std::vector<std::string> piped_lines() {
  if (is_typed_at_a_terminal()) {
    throw BadInput("give the inputs after the folder, or on standard input, one on each line");
  }
  std::vector<std::string> lines;
  for (TypedLines typed; std::optional line = typed.next();) {
    lines.push_back(std::move(*line));
  }
  return lines;
}

}  // namespace symtrace
