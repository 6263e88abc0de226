// Reads tokenizer.json, and names the place of whatever is wrong with it.
#pragma once

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "runtime/tasks/tokenizer/vocabulary.h"

namespace symtrace::tasks::tokenizing {

/// A value of the file. Asking for what it is not fails with SYMTRACE_INVALID_MODEL.
class Part {
 public:
  Part(const nlohmann::json& value, std::string place) : value_(&value), place_(std::move(place)) {}

  /// A field that is missing is null.
  Part operator[](const char* name) const;
  bool has(const char* name) const { return !(*this)[name].is_null(); }
  bool is_null() const { return value_->is_null(); }
  std::vector<Part> items() const;
  std::vector<std::pair<std::string, Part>> fields() const;

  const std::string& text() const;
  /// No longer than a token may be.
  const std::string& short_text() const;
  /// A text of one character.
  const std::string& character() const;
  std::string text_or(const char* fallback) const { return is_null() ? fallback : short_text(); }
  bool flag() const;
  bool flag_or(bool fallback) const { return is_null() ? fallback : flag(); }
  size_t count() const;
  /// A count that fits an id.
  Token id() const;
  double number() const;

  const std::string& type() const { return (*this)["type"].text(); }
  /// Itself, or what its nested Sequences have in their field `list`. Null has none.
  std::vector<Part> steps(const char* list) const;

  [[noreturn]] void fail(std::string_view fault) const;
  [[noreturn]] void fail_as_unsupported() const;

 private:
  void expect(bool holds, const char* expected) const;
  void add_steps(const char* list, std::vector<Part>& steps) const;

  const nlohmann::json* value_;
  std::string place_;
};

/// The model's "vocab" and "merges" are nearly all of a file, and are kept out of the tree: there
/// they would take most of the time and memory of loading.
struct File {
  explicit File(std::string_view json);

  Part root() const { return {tree, ""}; }

  nlohmann::json tree;
  Texts tokens;
  std::vector<Token> ids;
  /// One for each token, if the vocabulary is a list.
  std::vector<double> scores;
  /// The same, as the package reads them.
  std::vector<double> rounded_scores;
  /// The left and the right token of each.
  Texts merges;
};

}  // namespace symtrace::tasks::tokenizing
