// Reads symtrace.json, which may be damaged. A value of the wrong kind is refused by its name.
#pragma once

#include <cstdint>
#include <limits>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace symtrace::tasks {

using Json = nlohmann::json;

/// A place in a description, which may hold nothing. The file's name and JSON must outlive it.
class Setting {
 public:
  static constexpr int64_t kMost = std::numeric_limits<int32_t>::max();

  Setting(const std::string& file, const Json& root) : file_(&file), json_(&root) {}

  /// Of a setting that is not set, each member is not set either.
  Setting operator[](std::string_view key) const;
  /// Neither absent nor null.
  bool is_set() const { return json_ != nullptr && !json_->is_null(); }

  /// All of these fail with SYMTRACE_INVALID_MODEL.
  const Json& json() const;
  bool boolean() const;
  bool boolean_or(bool otherwise) const { return is_set() ? boolean() : otherwise; }
  int64_t integer(int64_t least = 0, int64_t most = kMost) const;
  double real() const;
  const std::string& text() const;
  std::vector<Setting> items() const;
  /// There must be so many.
  std::vector<Setting> items(size_t count) const;
  std::vector<std::string> texts() const;
  std::vector<std::string> keys() const;
  [[noreturn]] void reject(std::string_view expected) const;

 private:
  Setting(const Setting& outer, const Json* json, std::string name)
      : file_(outer.file_), json_(json), name_(std::move(name)) {}

  const std::string* file_;
  const Json* json_;
  std::string name_;
};

}  // namespace symtrace::tasks
