#include "runtime/tasks/tokenizer/file.h"

#include <cmath>
#include <optional>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks::tokenizing {
namespace {

using nlohmann::json;

constexpr size_t kMostBytes = 1 << 30;
constexpr size_t kMostDepth = 64;
/// Tables are indexed by id, so the ids that no token has take memory too.
constexpr size_t kMostUnusedIds = 1 << 20;

/// The package divides a number's digits by a power of ten, and so rounds twice. A quarter of
/// T5's scores are then off by a bit, which decides between spellings that would tie.
double as_the_package_reads(double nearest, std::string_view text) {
  const size_t point = text.find_first_not_of("-0123456789");
  const size_t decimals = text.size() - point - 1;
  if (point == std::string_view::npos || text.find_first_of("eE") != std::string_view::npos ||
      decimals > 22) {
    return nearest;
  }
  uint64_t digits = 0;
  double divisor = 1;
  for (size_t at = text[0] == '-'; at < text.size(); ++at) {
    if (at == point) {
      continue;
    }
    const uint64_t digit = text[at] - '0';
    if (digits > (UINT64_MAX - digit) / 10) {
      if (at < point) {
        return nearest;
      }
      break;
    }
    digits = 10 * digits + digit;
    divisor *= at > point ? 10 : 1;
  }
  return std::copysign(static_cast<double>(digits) / divisor, nearest);
}

/// Takes the parser's events.
class Reader {
 public:
  explicit Reader(File& file) : file_(file) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool binary(json::binary_t& /*value*/) { return false; }
  bool start_object(size_t /*size*/) { return open(json::value_t::object); }
  bool start_array(size_t /*size*/) { return open(json::value_t::array); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool number_integer(int64_t value) {
    return is_at_score() ? add_score(static_cast<double>(value)) : add(value);
  }

  bool number_float(double value, const std::string& text) {
    return is_at_score() ? add_score(value, as_the_package_reads(value, text)) : add(value);
  }

  bool number_unsigned(uint64_t value) {
    if (table_ == Table::Ids && value <= INT32_MAX) {
      file_.ids.push_back(static_cast<Token>(value));
      return true;
    }
    return is_at_score() ? add_score(static_cast<double>(value)) : add(value);
  }

  bool key(std::string& name) {
    if (table_ == Table::Ids) {
      return add_token(name);
    }
    key_ = name;
    return true;
  }

  bool string(std::string& text) {
    if (table_ == Table::Scores && cell_ == 0) {
      ++cell_;
      file_.ids.push_back(static_cast<Token>(file_.ids.size()));
      return add_token(text);
    }
    if (table_ != Table::Merges) {
      return add(text);
    }
    if (cell_ == kNoRow) {
      return add_spaced_merge(text);
    }
    ++cell_;
    file_.merges.push_back(text);
    return true;
  }

  bool parse_error(size_t at, const std::string& /*token*/, const json::exception& error) {
    // The rest of the message quotes the file, which may not be UTF-8.
    std::string_view fault = error.what();
    fault = fault.substr(0, std::min(fault.find("; last read"), valid_length(fault)));
    fail(SYMTRACE_INVALID_MODEL, "the tokenizer is not JSON from byte {} on:{}", at,
         fault.substr(fault.find(']') + 1));
  }

 private:
  enum class Table : uint8_t { None, Ids, Scores, Merges };
  static constexpr int kNoRow = -1;

  bool is_at_score() const { return table_ == Table::Scores && cell_ == 1; }

  bool add_score(double score, std::optional<double> rounded = {}) {
    ++cell_;
    file_.scores.push_back(score);
    file_.rounded_scores.push_back(rounded.value_or(score));
    return true;
  }

  bool add_token(std::string_view text) {
    if (text.size() > kLongestToken) {
      fail(SYMTRACE_INVALID_MODEL, "the tokenizer has a token of {} bytes, expected at most {}",
           text.size(), kLongestToken);
    }
    file_.tokens.push_back(text);
    return true;
  }

  /// The older form, "left right".
  bool add_spaced_merge(std::string_view text) {
    if (text.starts_with("#version")) {
      return true;
    }
    const size_t space = text.find(' ');
    if (space == std::string_view::npos || space != text.rfind(' ')) {
      fail_in_table();
    }
    file_.merges.push_back(text.substr(0, space));
    file_.merges.push_back(text.substr(space + 1));
    return true;
  }

  [[noreturn]] void fail_in_table() const {
    const bool is_merge = table_ == Table::Merges;
    fail(SYMTRACE_INVALID_MODEL, "the tokenizer's model.{} is damaged at entry {}: expected {}",
         is_merge ? "merges" : "vocab",
         is_merge               ? file_.merges.size() / 2
         : table_ == Table::Ids ? file_.ids.size()
                                : file_.scores.size(),
         is_merge               ? "two tokens"
         : table_ == Table::Ids ? "a token and its id"
                                : "a token and its score");
  }

  json& place(json value) {
    if (table_ != Table::None) {
      fail_in_table();
    }
    if (open_.empty()) {
      return file_.tree = std::move(value);
    }
    json& parent = *open_.back();
    if (parent.is_array()) {
      return parent.emplace_back(std::move(value));
    }
    if (parent.contains(key_)) {
      fail(SYMTRACE_INVALID_MODEL, "the tokenizer has the field '{}' twice", key_);
    }
    return parent[key_] = std::move(value);
  }

  bool add(json value) {
    place(std::move(value));
    return true;
  }

  bool open(json::value_t kind) {
    const bool is_list = kind == json::value_t::array;
    if (is_list && cell_ == kNoRow && (table_ == Table::Scores || table_ == Table::Merges)) {
      cell_ = 0;
      return true;
    }
    if (open_.size() == kMostDepth) {
      fail(SYMTRACE_INVALID_MODEL, "the tokenizer is nested more than {} deep", kMostDepth);
    }
    open_.push_back(&place(kind));
    if (open_.size() == 2) {
      is_in_model_ = open_[0]->is_object() && !is_list && key_ == "model";
    } else if (open_.size() == 3 && is_in_model_ && key_ == "vocab") {
      table_ = is_list ? Table::Scores : Table::Ids;
    } else if (open_.size() == 3 && is_in_model_ && key_ == "merges" && is_list) {
      table_ = Table::Merges;
    }
    return true;
  }

  bool close() {
    if (cell_ == kNoRow) {
      table_ = Table::None;
      open_.pop_back();
    } else if (cell_ != 2) {
      fail_in_table();
    }
    cell_ = kNoRow;
    return true;
  }

  File& file_;
  std::vector<json*> open_;
  std::string key_;
  bool is_in_model_ = false;
  Table table_ = Table::None;
  /// How many values of a table's row have come.
  int cell_ = kNoRow;
};

}  // namespace

File::File(std::string_view text) {
  if (text.size() > kMostBytes) {
    fail(SYMTRACE_INVALID_MODEL, "the tokenizer has {} bytes, expected at most {}", text.size(),
         kMostBytes);
  }
  Reader reader(*this);
  json::sax_parse(text.begin(), text.end(), &reader);
  if (const Part version = root()["version"]; version.text_or("1.0") != "1.0") {
    version.fail_as_unsupported();
  }
  for (const Token id : ids) {
    if (static_cast<size_t>(id) > ids.size() + kMostUnusedIds) {
      root()["model"]["vocab"].fail(fmt::format("has {} tokens, but the id {}", ids.size(), id));
    }
  }
}

}  // namespace symtrace::tasks::tokenizing
