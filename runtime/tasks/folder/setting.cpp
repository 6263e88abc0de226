#include "runtime/tasks/folder/setting.h"

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks {

Setting Setting::operator[](std::string_view key) const {
  std::string name = name_.empty() ? std::string(key) : fmt::format("{}.{}", name_, key);
  if (!is_set()) {
    return {*this, nullptr, std::move(name)};
  }
  if (!json_->is_object()) {
    reject("an object");
  }
  const auto found = json_->find(std::string(key));
  return {*this, found != json_->end() ? &*found : nullptr, std::move(name)};
}

const Json& Setting::json() const {
  if (json_ == nullptr) {
    fail(SYMTRACE_INVALID_MODEL, "'{}' lacks '{}'; export the model again", *file_, name_);
  }
  return *json_;
}

void Setting::reject(std::string_view expected) const {
  constexpr size_t kMostShown = 60;
  std::string shown = json().dump(-1, ' ', true, Json::error_handler_t::replace);
  if (shown.size() > kMostShown) {
    shown.replace(kMostShown, std::string::npos, "...");
  }
  fail(SYMTRACE_INVALID_MODEL, "'{}' has {} for '{}', expected {}; export the model again", *file_,
       shown, name_, expected);
}

bool Setting::boolean() const {
  if (!json().is_boolean()) {
    reject("true or false");
  }
  return json_->get<bool>();
}

int64_t Setting::integer(int64_t least, int64_t most) const {
  const bool is_huge = json().is_number_unsigned() && json_->get<int64_t>() < 0;
  if (!json_->is_number_integer() || is_huge || json_->get<int64_t>() < least ||
      json_->get<int64_t>() > most) {
    reject(fmt::format("a whole number from {} to {}", least, most));
  }
  return json_->get<int64_t>();
}

double Setting::real() const {
  if (!json().is_number()) {
    reject("a number");
  }
  return json_->get<double>();
}

const std::string& Setting::text() const {
  if (!json().is_string()) {
    reject("a string");
  }
  return json_->get_ref<const std::string&>();
}

std::vector<Setting> Setting::items() const {
  if (!json().is_array()) {
    reject("a list");
  }
  std::vector<Setting> items;
  for (const Json& item : *json_) {
    items.push_back({*this, &item, fmt::format("{}[{}]", name_, items.size())});
  }
  return items;
}

std::vector<Setting> Setting::items(size_t count) const {
  if (!json().is_array() || json_->size() != count) {
    reject(fmt::format("a list of {}", count));
  }
  return items();
}

std::vector<std::string> Setting::texts() const {
  std::vector<std::string> texts;
  for (const Setting& item : items()) {
    texts.push_back(item.text());
  }
  return texts;
}

std::vector<std::string> Setting::keys() const {
  if (!json().is_object()) {
    reject("an object");
  }
  std::vector<std::string> keys;
  for (auto member = json_->begin(); member != json_->end(); ++member) {
    keys.push_back(member.key());
  }
  return keys;
}

}  // namespace symtrace::tasks
