// One node of a graph, as its rule sees it.
#pragma once

#include "compiler/frontend/onnx/constants.h"
#include "compiler/frontend/onnx/elements.h"
#include "compiler/ops/formulas.h"

namespace onnx {
class AttributeProto;
class NodeProto;
}  // namespace onnx

namespace symtrace::from_onnx {

/// What a name of the graph stands for. The default is an input that is left out, or an empty
/// optional.
struct Wire {
  enum class Kind : uint8_t {
    Absent,
    Tensor,
    Sequence,  // of a length that is known when compiling
    Appended,  // in a loop: the `items` that this trip has added to a sequence
    Stacked,   // after that loop: the sequence, along the first axis of `tensor`
    Unknown,   // since it follows from an operator that is not supported
  };

  Wire() = default;
  explicit Wire(Kind kind) : kind(kind) {}
  Wire(Tensor tensor)  // NOLINT(google-explicit-constructor): rules return tensors
      : kind(Kind::Tensor), tensor(tensor), type{tensor.dtype()} {}
  Wire(Tensor tensor, const ElementType& type) : kind(Kind::Tensor), tensor(tensor), type(type) {}
  static Wire sequence(const Tensors& items);

  /// Throws Unsupported unless it is a tensor of one of the trace's own types.
  Tensor plain() const;

  Kind kind = Kind::Absent;
  Tensor tensor;
  ElementType type;
  std::shared_ptr<const Tensors> items;
};

struct Wires : std::vector<Wire> {
  using vector::vector;
  // NOLINTBEGIN(google-explicit-constructor): rules return these directly
  Wires(Tensor tensor) : vector{tensor} {}
  Wires(const Wire& wire) : vector{wire} {}
  Wires(const Tensors& tensors) : vector(tensors.begin(), tensors.end()) {}
  // NOLINTEND(google-explicit-constructor)
};

/// Emits a subgraph where the builder stands.
using Body = std::function<Wires(const Wires& inputs)>;

/// What a node needs of the graph that it is in.
class Surroundings {
 public:
  virtual ~Surroundings() = default;

  virtual Builder& builder() = 0;
  virtual Elements& elements() = 0;
  /// The tensor or the numbers that an attribute holds.
  virtual Wire constant(const onnx::AttributeProto& attribute) = 0;
  virtual Body body(const onnx::AttributeProto& attribute) = 0;
  /// Where a rank would depend on `condition`, makes it or its opposite a requirement, and says
  /// which. It is the condition unless the rest of the model then makes no sense.
  virtual bool settle(Expr condition) = 0;
};

/// Readers throw InvalidTrace if what they ask for is missing, or of another kind.
class Node {
 public:
  using Attributes = std::vector<std::pair<std::string, const onnx::AttributeProto*>>;

  /// `used` has a flag for each output.
  Node(Surroundings& surroundings, int64_t version, Wires inputs, Attributes attributes,
       std::vector<bool> used);

  Builder& builder() const { return surroundings_.builder(); }
  Elements& elements() const { return surroundings_.elements(); }
  bool settle(Expr condition) const { return surroundings_.settle(condition); }
  void require(Expr condition) const { builder().require(condition); }
  /// Of its domain's operator set.
  int64_t version() const { return version_; }
  size_t output_count() const { return used_.size(); }
  bool is_used(size_t output) const { return output < used_.size() && used_[output]; }

  // Inputs.
  size_t count() const { return inputs_.size(); }
  bool has(size_t input) const;
  const Wire& wire(size_t input);
  Tensor tensor(size_t input = 0) { return wire(input).plain(); }
  /// None if it is left out.
  Argument argument(size_t input) { return has(input) ? Argument(tensor(input)) : Argument(); }
  Tensors tensors(size_t first = 0);
  const Tensors& sequence(size_t input = 0);
  Shape scalars(size_t input) { return elements().scalars(tensor(input)); }
  Shape sizes(size_t input);
  Expr scalar(size_t input);
  Expr size(size_t input);

  // Attributes.
  bool has(std::string_view name) const;
  void ignore(std::string_view names);
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {});
  /// One that must be at least 1.
  int64_t positive(std::string_view name, std::optional<int64_t> fallback = {});
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback) != 0; }
  double real(std::string_view name, double fallback);
  std::string text(std::string_view name, const std::string& fallback = "");
  /// Its position among `options`, which have spaces between them. The first is the default.
  int choice(std::string_view name, std::string_view options);
  /// These three are empty if it is absent.
  Shape integers(std::string_view name);
  std::vector<double> reals(std::string_view name);
  std::vector<std::string> texts(std::string_view name);
  /// `count` integers, each `fallback` if it is absent.
  Shape integers(std::string_view name, int count, std::optional<int64_t> fallback);
  /// The attribute of older operator sets, or else the input of newer ones. Empty without either.
  Shape listed(std::string_view name, size_t input);
  int axis(std::string_view name, int rank, std::optional<int64_t> fallback = {});
  DType dtype(std::string_view name, DType fallback);
  Wire constant(std::string_view name) { return surroundings_.constant(*find(name, true)); }
  Body body(std::string_view name) { return surroundings_.body(*find(name, true)); }

  /// Throws Unsupported for an attribute or an input that no reader has asked for.
  void insist_all_read() const;

 private:
  const onnx::AttributeProto* find(std::string_view name, bool is_required);
  const onnx::AttributeProto* find(std::string_view name, bool is_required, int type);

  Surroundings& surroundings_;
  int64_t version_;
  Wires inputs_;
  Attributes attributes_;
  std::vector<bool> used_;
  std::vector<bool> read_inputs_;
  std::vector<bool> read_attributes_;
};

/// Counted from the front. They must be constants, in range, and different.
Axes axes_from(const Shape& axes, int rank);

/// Throws InvalidTrace unless the rank is between the two.
Tensor ranked(Tensor x, int least, std::optional<int> most = {});

}  // namespace symtrace::from_onnx
