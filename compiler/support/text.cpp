#include "compiler/support/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cmath>

namespace symtrace {
namespace {

/// Unicode's Bidi_Control characters and its line breaks, in UTF-8. They would reorder or break a
/// line as it is shown, so `one_line` spells them out.
constexpr std::pair<std::string_view, int> kLayoutControls[] = {
    {"\xc2\x85", 0x0085},     {"\xd8\x9c", 0x061C},     {"\xe2\x80\x8e", 0x200E},
    {"\xe2\x80\x8f", 0x200F}, {"\xe2\x80\xa8", 0x2028}, {"\xe2\x80\xa9", 0x2029},
    {"\xe2\x80\xaa", 0x202A}, {"\xe2\x80\xab", 0x202B}, {"\xe2\x80\xac", 0x202C},
    {"\xe2\x80\xad", 0x202D}, {"\xe2\x80\xae", 0x202E}, {"\xe2\x81\xa6", 0x2066},
    {"\xe2\x81\xa7", 0x2067}, {"\xe2\x81\xa8", 0x2068}, {"\xe2\x81\xa9", 0x2069}};

}  // namespace

std::string join(const std::vector<std::string>& items, std::string_view separator) {
  return join(items, separator, [](const std::string& item) { return item; });
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (size_t end = text.find(separator); end != std::string_view::npos;
       end = text.find(separator)) {
    pieces.emplace_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  pieces.emplace_back(text);
  return pieces;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) {
    return {};
  }
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string lowercase(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return result;
}

std::string quote(std::string_view text) {
  std::string literal = "\"";
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (letter == '"' || letter == '\\') {
      literal += {'\\', letter};
    } else if (byte < ' ' || byte > '~' || letter == '?') {  // '?' could start a trigraph
      literal += fmt::format("\\{:03o}", byte);
    } else {
      literal += letter;
    }
  }
  return literal + '"';
}

std::string one_line(std::string_view text) {
  std::string line(text);
  // A backslash would splice the next line onto a comment.
  std::replace_if(
      line.begin(), line.end(),
      [](unsigned char byte) { return byte < ' ' || byte == 0x7f || byte == '\\'; }, ' ');
  if (std::all_of(line.begin(), line.end(), [](unsigned char byte) { return byte < 0x80; })) {
    return line;
  }
  for (const auto& [bytes, code] : kLayoutControls) {
    for (size_t at = line.find(bytes); at != std::string::npos; at = line.find(bytes, at)) {
      line.replace(at, bytes.size(), fmt::format("<U+{:04X}>", code));
    }
  }
  return line;
}

std::string identifier(std::string_view text) {
  std::string name;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte < 0x80 && std::isalnum(byte) != 0) {
      name += letter;
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  if (name.ends_with('_')) {
    name.pop_back();
  }
  return name.empty() || std::isdigit(name.front()) != 0 ? "v" + name : name;
}

std::string real_literal(double value) {
  if (std::isnan(value)) {
    return "nan";
  }
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".ei") == std::string::npos ? text + ".0" : text;
}

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace symtrace
