#include "compiler/frontend/pt2/pickle.h"

#include <cstring>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "compiler/support/error.h"
#include "runtime/common/element.h"

namespace symtrace {
namespace {

using Json = nlohmann::json;

/// Objects refer to one another by number, so sharing and cycles cost nothing.
struct Object {
  enum class Kind : uint8_t { Other, Integer, Text, Global, Sequence, Dict, Call, Persistent };

  Kind kind = Kind::Other;
  int64_t integer = 0;
  std::string_view text;  // of a global, "module\nname"
  /// A call has its function and its arguments here, and a dict its keys and values in `entries`.
  std::vector<size_t> items;
  std::vector<size_t> entries;
};
using Kind = Object::Kind;

/// The stack machine of protocol 2, which is what torch.save uses.
class Unpickler {
 public:
  explicit Unpickler(std::string_view code) : code_(code) {
    for (char opcode = 0; (opcode = take(1)[0]) != '.';) {
      step(static_cast<uint8_t>(opcode));
    }
    result_ = pop(1)[0];
  }

  const Object& operator[](size_t number) const { return objects_[number]; }
  size_t result_number() const { return result_; }
  const Object& result() const { return objects_[result_]; }

 private:
  std::string_view take(uint64_t count) {
    if (count > code_.size()) {
      throw BadInput("is truncated");
    }
    const std::string_view taken = code_.substr(0, count);
    code_.remove_prefix(count);
    return taken;
  }

  template <class Number>
  Number read() {
    Number number{};
    std::memcpy(&number, take(sizeof number).data(), sizeof number);
    return number;
  }

  void push(Object object) {
    stack_.push_back(objects_.size());
    objects_.push_back(std::move(object));
  }

  std::vector<size_t> pop(size_t count) {
    if (count > stack_.size() - (marks_.empty() ? 0 : marks_.back())) {
      throw BadInput("takes more from its stack than it has put there");
    }
    std::vector<size_t> popped(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return popped;
  }

  std::vector<size_t> pop_to_mark() {
    std::vector<size_t> popped = pop(marks_.empty() ? SIZE_MAX : stack_.size() - marks_.back());
    marks_.pop_back();
    return popped;
  }

  size_t top() { return stack_.emplace_back(pop(1)[0]); }

  void add_entries(const std::vector<size_t>& added) {
    std::vector<size_t>& entries = objects_[top()].entries;
    entries.insert(entries.end(), added.begin(), added.end());
  }

  void recall(uint32_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) {
      throw BadInput("recalls an object that it has not stored");
    }
    stack_.push_back(found->second);
  }

  void push_long(std::string_view bytes) {
    int64_t value = !bytes.empty() && static_cast<int8_t>(bytes.back()) < 0 ? -1 : 0;
    bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
    push({bytes.size() <= sizeof value ? Kind::Integer : Kind::Other, value});
  }

  void push_global() {
    const std::string_view name = take(code_.find('\n', code_.find('\n') + 1));
    take(1);
    push({Kind::Global, 0, name});
  }

  void step(uint8_t opcode) {
    switch (opcode) {
      case 0x80:  // PROTO
        return static_cast<void>(take(1));
      case '(':
        return marks_.push_back(stack_.size());
      case 'G':  // BINFLOAT
        take(sizeof(double));
        [[fallthrough]];
      case 'N':
      case 0x88:  // NEWTRUE
      case 0x89:  // NEWFALSE
        return push({});
      case 'J':
        return push({Kind::Integer, read<int32_t>()});
      case 'K':
        return push({Kind::Integer, read<uint8_t>()});
      case 'M':
        return push({Kind::Integer, read<uint16_t>()});
      case 0x8a:  // LONG1
        return push_long(take(read<uint8_t>()));
      case 0x8b:  // LONG4
        return push_long(take(read<uint32_t>()));
      case 'X':
        return push({Kind::Text, 0, take(read<uint32_t>())});
      case 'c':
        return push_global();
      case ')':
      case ']':
        return push({Kind::Sequence});
      case 0x85:  // TUPLE1, TUPLE2, TUPLE3
      case 0x86:
      case 0x87:
        return push({Kind::Sequence, 0, {}, pop(opcode - 0x84U)});
      case 't':
        return push({Kind::Sequence, 0, {}, pop_to_mark()});
      case '}':
        return push({Kind::Dict});
      case 'a':  // APPEND
        return add_entries(pop(1));
      case 's':  // SETITEM
        return add_entries(pop(2));
      case 'e':  // APPENDS
      case 'u':  // SETITEMS
        return add_entries(pop_to_mark());
      case 'R':   // REDUCE
      case 0x81:  // NEWOBJ
        return push({Kind::Call, 0, {}, pop(2)});
      case 'Q':
        return push({Kind::Persistent, 0, {}, pop(1)});
      case 'b':  // BUILD
      case '0':  // POP
        return static_cast<void>(pop(1));
      case '1':  // POP_MARK
        return static_cast<void>(pop_to_mark());
      case 'q':
        return static_cast<void>(memo_.insert_or_assign(read<uint8_t>(), top()));
      case 'r':
        return static_cast<void>(memo_.insert_or_assign(read<uint32_t>(), top()));
      case 'h':
        return recall(read<uint8_t>());
      case 'j':
        return recall(read<uint32_t>());
      default:
        throw BadInput("has the opcode {:#04x}, which torch.save does not write", opcode);
    }
  }

  std::string_view code_;
  std::vector<Object> objects_;
  std::vector<size_t> stack_;
  std::vector<size_t> marks_;
  std::map<uint32_t, size_t> memo_;
  size_t result_ = 0;
};

class TensorReader {
 public:
  explicit TensorReader(const Unpickler& objects) : objects_(objects) {}

  Json describe(const Object& value, int nesting = 0) const {
    constexpr int kMostWrappers = 4;
    const Object* function = value.kind == Kind::Call ? &item(value, 0) : nullptr;
    const Object* arguments = function != nullptr ? &item(value, 1) : nullptr;
    for (int wrappers = 0;
         function != nullptr && function->kind == Kind::Global && wrappers < kMostWrappers;
         ++wrappers) {
      const std::string_view name = function->text;
      if (name == "torch._utils\n_rebuild_tensor_v2" ||
          name == "torch._utils\n_rebuild_tensor_v3") {
        return tensor(*arguments, name.back() == '3');
      }
      if (name == "torch._utils\n_rebuild_meta_tensor_no_storage") {
        return {{"use_pickle", false}, {"tensor_meta", {{"device", {{"type", "meta"}}}}}};
      }
      if (name == "torch._utils\n_rebuild_parameter" ||
          name == "torch._utils\n_rebuild_parameter_with_state") {
        const Object& data = item(*arguments, 0, Kind::Call);
        function = &item(data, 0);
        arguments = &item(data, 1);
      } else if (name == "torch._tensor\n_rebuild_from_type_v2" &&
                 item(*arguments, 1).text == "torch\nTensor") {  // one with Python attributes
        function = &item(*arguments, 0);
        arguments = &item(*arguments, 2);
      } else if (name == "torch._tensor\n_rebuild_from_type_v2" &&
                 item(*arguments, 0).text == "torch._utils\n_rebuild_wrapper_subclass") {
        return {{"use_pickle", true}, {"parts", parts(item(*arguments, 3), nesting + 1)}};
      } else {
        break;
      }
    }
    return {{"use_pickle", true}};
  }

 private:
  /// The tensors among the attributes of a subclass that only wraps them.
  Json parts(const Object& attributes, int nesting) const {
    constexpr int kMostNesting = 2;
    constexpr size_t kMostAttributes = 32;
    constexpr size_t kLongestName = 256;
    Json all = Json::object();
    const size_t count =
        nesting > kMostNesting ? 0 : std::min(attributes.entries.size() / 2, kMostAttributes);
    for (size_t index = 0; index < count; ++index) {
      const Object& name = objects_[attributes.entries[2 * index]];
      Json part = describe(objects_[attributes.entries[2 * index + 1]], nesting);
      if (name.kind == Kind::Text && part.size() > 1 &&
          name.text.size() + part.value("path_name", "").size() <= kLongestName) {
        all[std::string(name.text)] = std::move(part);
      }
    }
    return all;
  }

  const Object& item(const Object& whole, size_t index, std::optional<Kind> kind = {}) const {
    if (index >= whole.items.size() || (kind && objects_[whole.items[index]].kind != *kind)) {
      throw BadInput("rebuilds a tensor from the wrong arguments");
    }
    return objects_[whole.items[index]];
  }

  Json integers(const Object& list) const {
    Json all = Json::array();
    for (size_t index = 0; index < std::min<size_t>(list.items.size(), rt::kMaxRank + 1); ++index) {
      all.push_back({{"as_int", item(list, index, Kind::Integer).integer}});
    }
    return all;
  }

  /// The arguments are storage, offset, sizes, strides, requires_grad, hooks, then the element type
  /// if the storage has none, and then perhaps flags such as "conjugate".
  Json tensor(const Object& arguments, bool is_untyped) const {
    static const std::map<std::string_view, int> kCodes = {
        {"torch\nByteStorage", 1},          {"torch\nCharStorage", 2},
        {"torch\nShortStorage", 3},         {"torch\nIntStorage", 4},
        {"torch\nLongStorage", 5},          {"torch\nHalfStorage", 6},
        {"torch\nFloatStorage", 7},         {"torch\nDoubleStorage", 8},
        {"torch\nComplexFloatStorage", 10}, {"torch\nComplexDoubleStorage", 11},
        {"torch\nBoolStorage", 12},         {"torch\nBFloat16Storage", 13}};
    constexpr size_t kFlags = 6;
    const Object& storage = item(item(arguments, 0, Kind::Persistent), 0, Kind::Sequence);
    const auto code = kCodes.find(item(storage, 1, Kind::Global).text);
    if (!is_untyped && arguments.items.size() > kFlags &&
        !item(arguments, kFlags).entries.empty()) {
      return {{"use_pickle", true}};
    }
    return {{"use_pickle", false},
            {"path_name", item(storage, 2, Kind::Text).text},
            {"tensor_meta",
             {{"device", {{"type", "cpu"}}},
              {"dtype", code == kCodes.end() || is_untyped ? 0 : code->second},
              {"storage_offset", {{"as_int", item(arguments, 1, Kind::Integer).integer}}},
              {"sizes", integers(item(arguments, 2, Kind::Sequence))},
              {"strides", integers(item(arguments, 3, Kind::Sequence))}}}};
  }

  const Unpickler& objects_;
};

}  // namespace

Json describe_pickled_tensor(std::string_view code) {
  const Unpickler objects(code);
  return TensorReader(objects).describe(objects.result());
}

std::vector<size_t> identify_pickled_tensors(std::string_view code) {
  const Unpickler objects(code);
  std::vector<size_t> tensors;
  size_t visits = 0;
  for (std::vector<size_t> pending = {objects.result_number()}; !pending.empty();) {
    const size_t number = pending.back();
    pending.pop_back();
    const Object& object = objects[number];
    if (object.kind == Kind::Call && objects[object.items[0]].text.starts_with("torch._") &&
        objects[object.items[0]].text.find("\n_rebuild_") != std::string_view::npos) {
      tensors.push_back(number);
    } else if (object.kind != Kind::Persistent) {
      pending.insert(pending.end(), object.entries.rbegin(), object.entries.rend());
      pending.insert(pending.end(), object.items.rbegin(), object.items.rend());
      visits += object.entries.size() + object.items.size();
    }
    if (visits > code.size()) {
      throw BadInput("holds itself, or repeats its parts too often");
    }
  }
  return tensors;
}

Json describe_pickled_tensors(std::string_view code) {
  constexpr size_t kLongestName = 4096;
  const Unpickler objects(code);
  const Object& dict = objects.result();
  if ((dict.kind != Kind::Dict && dict.kind != Kind::Call) || dict.entries.size() % 2 != 0) {
    throw BadInput("holds no dict");
  }
  Json all = Json::object();
  for (size_t at = 0; at < dict.entries.size(); at += 2) {
    const Object& key = objects[dict.entries[at]];
    Json value = TensorReader(objects).describe(objects[dict.entries[at + 1]]);
    if (key.kind != Kind::Text ||
        key.text.size() + value.value("path_name", "").size() > kLongestName) {
      throw BadInput("has a key that is not a name");
    }
    all[std::string(key.text)] = std::move(value);
  }
  return all;
}

}  // namespace symtrace
