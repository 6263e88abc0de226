#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/tokenizer/file.h"

namespace symtrace::tasks::tokenizing {
namespace {

/// Each step of a sequence calls the next. The longest in use have eight.
constexpr size_t kMostSteps = 64;

}  // namespace

Part Part::operator[](const char* name) const {
  static const nlohmann::json kNull;
  expect(value_->is_object(), "an object");
  const auto found = value_->find(name);
  return {found != value_->end() ? *found : kNull, place_.empty() ? name : place_ + "." + name};
}

std::vector<Part> Part::items() const {
  expect(value_->is_array(), "a list");
  std::vector<Part> items;
  for (const nlohmann::json& item : *value_) {
    items.emplace_back(item, fmt::format("{}[{}]", place_, items.size()));
  }
  return items;
}

std::vector<std::pair<std::string, Part>> Part::fields() const {
  expect(value_->is_object(), "an object");
  std::vector<std::pair<std::string, Part>> fields;
  for (auto field = value_->begin(); field != value_->end(); ++field) {
    fields.emplace_back(field.key(), Part(*field, place_ + "." + field.key()));
  }
  return fields;
}

const std::string& Part::text() const {
  expect(value_->is_string(), "a text");
  return value_->get_ref<const std::string&>();
}

const std::string& Part::short_text() const {
  if (text().size() > kLongestToken) {
    fail(fmt::format("has {} bytes, expected at most {}", text().size(), kLongestToken));
  }
  return text();
}

const std::string& Part::character() const {
  expect(count_characters(text()) == 1, "one character");
  return text();
}

bool Part::flag() const {
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

size_t Part::count() const {
  expect(value_->is_number_unsigned(), "a whole number from 0");
  return value_->get<size_t>();
}

Token Part::id() const {
  expect(count() <= INT32_MAX, "a number of 31 bits");
  return static_cast<Token>(count());
}

double Part::number() const {
  expect(value_->is_number(), "a number");
  return value_->get<double>();
}

std::vector<Part> Part::steps(const char* list) const {
  std::vector<Part> steps;
  if (!is_null()) {
    add_steps(list, steps);
  }
  if (steps.size() > kMostSteps) {
    fail(fmt::format("has {} steps, expected at most {}", steps.size(), kMostSteps));
  }
  return steps;
}

void Part::add_steps(const char* list, std::vector<Part>& steps) const {
  if (type() != "Sequence") {
    steps.push_back(*this);
    return;
  }
  for (const Part& item : (*this)[list].items()) {
    item.add_steps(list, steps);
  }
}

void Part::expect(bool holds, const char* expected) const {
  if (!holds) {
    const std::string found = is_null()                ? "missing"
                              : value_->is_primitive() ? value_->dump(-1, ' ', true).substr(0, 60)
                              : value_->is_array()     ? "a list"
                                                       : "an object";
    fail(fmt::format("is {}, expected {}", found, expected));
  }
}

void Part::fail(std::string_view fault) const {
  tasks::fail(SYMTRACE_INVALID_MODEL, "the tokenizer{}{} {}", place_.empty() ? "" : "'s ", place_,
              fault);
}

void Part::fail_as_unsupported() const {
  fail(fmt::format("is '{}', which is not supported", value_->is_object() ? type() : text()));
}

}  // namespace symtrace::tasks::tokenizing
