// One use of a PyTorch operator, with its arguments under the names in the operator's schema.
#pragma once

#include <functional>
#include <variant>

#include "compiler/trace/tensor_ops.h"

namespace symtrace {

/// A Python bool, int or float.
struct Number {
  Expr value;
  bool is_bool = false;

  /// The widest type of its kind.
  DType dtype() const { return is_bool ? DType::B8 : (value.is_real() ? DType::F64 : DType::I64); }
};

/// A complex tensor, as a real one whose last axis holds the two parts.
struct Complex {
  Tensor pairs;
};
/// c64 or c128, by the type of its parts.
struct ComplexType {
  DType part;
};

struct Argument;
using Arguments = std::vector<Argument>;
/// Emits a subgraph's operations on the given arguments.
using Subgraph = std::function<Arguments(const Arguments&)>;

/// An argument or a result. The default is None.
struct Argument {
  std::variant<std::monostate, Tensor, Number, std::string, DType, Arguments, Subgraph, Complex,
               ComplexType>
      value;

  // NOLINTBEGIN(google-explicit-constructor): rules return these directly
  Argument() = default;
  Argument(Tensor tensor) : value(tensor) {}
  Argument(Number number) : value(number) {}
  Argument(Complex complex) : value(complex) {}
  Argument(const char* text) : value(std::string(text)) {}
  Argument(DType dtype) : value(dtype) {}
  Argument(Expr expr) : value(Number{expr, expr.is_condition()}) {}
  Argument(Arguments list) : value(std::move(list)) {}
  Argument(const Tensors& list) : value(Arguments(list.begin(), list.end())) {}
  // NOLINTEND(google-explicit-constructor)

  template <class T>
  const T* as() const {
    return std::get_if<T>(&value);
  }
  bool is_none() const { return as<std::monostate>() != nullptr; }
  /// Itself, or what its lists hold at any depth.
  Arguments leaves() const;
};

/// For the result at a dotted path, which may be empty or start with a position.
std::string output_name(const std::string& path);

/// An input or an output that has this value.
Port port_for(std::string name, const Argument& value);

/// A rule needs a dimension that is known only at run time. The registry then tries each in turn.
class RunTimeAxis : public Unsupported {
 public:
  RunTimeAxis(Expr axis, int rank)
      : Unsupported("a dimension is known only at run time"), axis(axis), rank(rank) {}
  Expr axis;
  int rank;
};

/// A file leaves out arguments that have their default, so each reader takes that default. All
/// throw Unsupported if an argument is missing or of another kind.
class Invocation {
 public:
  explicit Invocation(Builder& builder) : builder_(builder) {}

  Builder& builder() const { return builder_; }

  /// An argument without a name is called by its position: "0", "1", ...
  void add(std::string name, Argument argument);
  /// For an argument that is absent or None. The rule need not read it.
  void set_default(const std::string& name, Argument argument);
  size_t count() const { return entries_.size(); }
  void for_each(const std::function<void(const std::string& name, Argument&)>& visit);
  /// How many results the program takes apart, if the front end knows.
  std::optional<int64_t> expected_results;
  /// Under autocast, the type of the products inside an operator that is made of several.
  std::optional<DType> product_type;
  /// Whether the first argument filled its memory in row-major order when the model was saved.
  std::function<bool()> owns_dense_memory = [] { return false; };
  /// Those of the first argument, if the front end can tell.
  std::function<std::optional<Shape>()> strides = [] { return std::nullopt; };

  void ignore(std::string_view names);
  /// Throws Unsupported for an argument that no reader has asked for, since ignoring it could give
  /// a wrong answer.
  void insist_all_read();

  /// None if absent. A name such as "self|input" stands for whichever is present.
  const Argument& operator[](std::string_view name);
  bool has(std::string_view name) { return !(*this)[name].is_none(); }

  template <class T>
  const T& get(std::string_view name) {
    const T* found = (*this)[name].as<T>();
    if (found == nullptr) {
      refuse(name);
    }
    return *found;
  }

  Tensor tensor(std::string_view name = "self|input") { return get<Tensor>(name); }
  std::optional<Tensor> optional_tensor(std::string_view name);
  Tensors tensors(std::string_view name);

  Expr scalar(std::string_view name, std::optional<Expr> fallback = {});
  /// A list of scalars. A lone scalar is a list of one.
  Shape scalars(std::string_view name);
  /// `count` scalars: one is repeated, and none gives `fallback`.
  Shape per_axis(std::string_view name, int count, const Shape& fallback = {});
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {});
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback) != 0; }
  std::string text(std::string_view name, const std::string& fallback);
  DType dtype(DType fallback) { return has("dtype") ? get<DType>("dtype") : fallback; }

  /// A dimension, counted from the front.
  int axis(std::string_view name, int rank, std::optional<int64_t> fallback = {});
  Axes axes(std::string_view name, int rank);
  /// The same, but one may be named more than once.
  Axes repeatable_axes(std::string_view name, int rank);
  /// The same for dimensions that may be known only at run time. It requires them to be in range.
  Shape symbolic_axes(std::string_view name, int rank);

 private:
  struct Entry {
    std::string name;
    Argument argument;
    bool read = false;
  };

  [[noreturn]] void refuse(std::string_view name);

  Builder& builder_;
  std::vector<Entry> entries_;
};

}  // namespace symtrace
