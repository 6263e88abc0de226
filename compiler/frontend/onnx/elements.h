// Follows the elements of small tensors as expressions, since ONNX does its size arithmetic in
// tensors. It reads the primitives, so no operator's rule needs a second form.
#pragma once

#include "compiler/trace/builder.h"

namespace symtrace::from_onnx {

/// A constant, or value / divisor where a float depends on sizes.
struct Element {
  Expr value;
  int64_t divisor = 1;
  /// Where this fails, the tensor's type would wrap or round what the expression does not.
  Expr proviso = 1;
};

class Elements {
 public:
  /// The most that a tensor may have for them to be followed.
  static constexpr int64_t kMost = 256;

  explicit Elements(Builder& builder) : builder_(builder), scopes_(1) {}

  /// What is found while one of these lives is forgotten, since it may rest on a region's facts.
  class InRegion {
   public:
    explicit InRegion(Elements& elements) : elements_(elements) { elements.scopes_.emplace_back(); }
    InRegion(const InRegion&) = delete;
    InRegion& operator=(const InRegion&) = delete;
    ~InRegion() { elements_.scopes_.pop_back(); }

   private:
    Elements& elements_;
  };

  /// All of them, if they follow from sizes and constants alone, and with no proviso.
  std::optional<Shape> known(Tensor x);
  /// All of them. What data decides is read when the model runs, and provisos become checks.
  Shape scalars(Tensor x);

 private:
  using Found = std::optional<Element>;
  struct Request {
    bool reads_data = false;
    int depth = 0;
  };

  Found at(Tensor x, int64_t index, Request request);
  Found derive(Tensor x, int64_t index, Request request);
  Found moved(Tensor x, std::vector<int64_t> place, Request request);
  Found gathered(Tensor x, int axis, const std::vector<int64_t>& place, Request request);
  Found combined(Tensor x, Combiner how, const Axes& axes, int64_t index, Request request);

  Builder& builder_;
  std::vector<std::map<std::pair<Value, int64_t>, Found>> scopes_;
};

/// The condition that a bool element is true.
Expr is_true(Expr element);

}  // namespace symtrace::from_onnx
