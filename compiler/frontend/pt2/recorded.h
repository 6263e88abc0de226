// The types and sizes that the exporter recorded, in terms of the trace's own symbols.
#pragma once

#include "compiler/frontend/pt2/archive.h"
#include "compiler/ops/invocation.h"

namespace symtrace {

/// The one member of a union, as the archive writes those.
struct Tagged {
  explicit Tagged(const Json& json);
  Tagged(std::string name, const Json& member) : tag(std::move(name)), value(member) {}

  std::string tag;
  const Json& value;
};

/// A number, string or None written out in the file. Nothing if `argument` is something else.
std::optional<Argument> read_literal(const Tagged& argument);

class Symbols {
 public:
  /// Gives the exporter's symbol `name` a meaning.
  void bind(const std::string& name, Expr meaning) { meanings_[name] = meaning; }

  /// A symbol with no meaning yet stands for itself, under a name that no trace can have.
  Expr parse(const std::string& text) const;
  /// Of a recorded size or scalar.
  Expr read(const Json& recorded) const;
  TensorType read_type(const Json& tensor_meta) const;

  /// The exporter's name for `symbol`, if it has no meaning yet.
  static std::optional<std::string> unbound_name(Expr symbol);
  /// The value that a recorded size or scalar had at export, if the file says.
  static std::optional<Expr> hint(const Json& recorded);

 private:
  std::map<std::string, Expr> meanings_;
};

}  // namespace symtrace
