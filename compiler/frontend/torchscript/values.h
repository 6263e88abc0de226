// The values of a TorchScript program while it is being traced.
#pragma once

#include <nlohmann/json.hpp>

#include "compiler/ops/invocation.h"

namespace symtrace {

using Json = nlohmann::json;

struct Container;

struct ScriptValue {
  Argument leaf;
  /// Shared, since a list that is changed through one name changes under all.
  std::shared_ptr<Container> container;
  /// What a path gives for a value that only another path uses.
  bool is_undefined = false;

  ScriptValue() = default;
  // NOLINTBEGIN(google-explicit-constructor): operators return these directly
  ScriptValue(Argument value) : leaf(std::move(value)) {}
  ScriptValue(Tensor tensor) : leaf(tensor) {}
  // NOLINTEND(google-explicit-constructor)

  /// These throw Unsupported if it is of another kind.
  Expr scalar() const;
  Tensor tensor() const;
  Container& contents() const;
  /// With each list and tuple as Arguments.
  Argument argument() const;

  /// The leaves in order, and the same value with others in their place.
  Arguments leaves() const;
  ScriptValue with_leaves(Arguments::const_iterator& next, size_t depth) const;
  /// Notes that on some paths this is `other`, though its containers are copies.
  void may_be(const ScriptValue& other) const;
  /// Throws Unsupported if a container that it may be has changed.
  void insist_fresh() const;
  bool holds(Tensor tensor) const;
  /// Equal for two values exactly if their leaves correspond.
  std::string outline() const;
};
using ScriptValues = std::vector<ScriptValue>;

struct Container {
  /// The last is described in varying_rank.h.
  enum class Kind : uint8_t { List, Tuple, Dict, Object, VaryingRank };
  Kind kind{};
  ScriptValues items;
  /// Of a dict, an object or a named tuple.
  Arguments keys;
  /// The rest of a list whose length is known only at run time: an item for each row.
  std::optional<Tensor> rows;
  /// How many regions enclosed it when it was made. It cannot be changed from a deeper one.
  size_t depth = 0;

  /// Whether it belongs to the module, and so would keep a change for the next call.
  bool is_lasting = false;
  /// All that may be one container with it, itself included. Null if there are no others.
  std::shared_ptr<std::vector<std::weak_ptr<Container>>> doubles;
  bool is_stale = false;

  /// Set if the items of `rows` differ in one size. They then lie end to end along that axis.
  struct Cuts {
    int axis;
    Tensor ends;
  };
  std::optional<Cuts> cuts;

  ScriptValue* find(const Argument& key);
  /// Call it before a change. Throws Unsupported if that would outlast the call.
  void note_change() const;
};

ScriptValue make_container(Container::Kind kind, ScriptValues items, size_t depth,
                           Arguments keys = {});
ScriptValue make_text(std::string text);
/// Marks text that is only good for a message, since it names a value that it cannot give. It is
/// no part of any UTF-8.
inline constexpr char kRoughMark = '\xff';
bool is_rough(const ScriptValue& value);
ScriptValue make_int(Expr value);
ScriptValue make_bool(Expr condition);
/// Lists become containers.
ScriptValue from_argument(const Argument& argument, size_t depth);
/// None, a number, a string, or a container of those; `other` reads the rest.
ScriptValue read_constant(const Json& constant,
                          const std::function<ScriptValue(const Json&)>& other);

/// A node of the manifest's `structure`.
Json describe_container(
    const Container& container,
    const std::function<Json(const std::string& key, const ScriptValue&)>& describe);

/// The program raises an exception on this path.
class Raised : public Error {
  using Error::Error;
};

}  // namespace symtrace
