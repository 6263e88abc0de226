#include "compiler/trace/routines.h"

#include "compiler/support/text.h"

namespace symtrace {
namespace {

constexpr std::string_view kPrefix = "symtrace.";

/// In a type, `real` is f32 or f64 throughout, and `*` stands for the axes of the batch. A digit is
/// a size, and a letter is one size throughout: `k` is the least of `m` and `n`, and `p` and `q`
/// are the first two scalars. A result of `any` has the type that `q` numbers.
struct Signature {
  std::string_view operands;
  std::string_view results;
  size_t scalars = 0;
};

const Signature& signature_of(std::string_view name) {
  static const std::map<std::string_view, Signature> kSignatures = {
      {"lu", {"f64[*mn]", "f64[*mn] i64[*k]"}},
      {"order_after_swaps", {"i64[*n]", "i64[*p]", 1}},
      {"solve_triangle", {"f64[*nn] f64[*nc]", "f64[*nc]", 2}},
      {"solve_lower", {"f64[*nn] f64[*nc]", "f64[*nc]"}},
      {"cholesky", {"f64[*nn]", "f64[*nn] i32[*]"}},
      {"qr", {"f64[*mn]", "f64[*mn] f64[*k]"}},
      {"reflect", {"f64[*mn] f64[*r] f64[*mc]", "f64[*mc]", 1}},
      {"symmetric_eigen", {"f64[*nn]", "f64[*n] f64[*np]", 1}},
      {"svd", {"f64[*mn]", "f64[*mp] f64[*k] f64[*qn]", 2}},
      {"special", {"f64[*] f64[*]", "f64[*]", 1}},
      {"reinterpret", {"any[n]", "any[p]", 2}},
      {"suppress_overlaps", {"real[n4]", "b8[n]", 1}},
      {"roi_align", {"real[bhwc] real[n5]", "real[npqc]", 5}},
      {"roi_pool", {"real[bhwc] real[n5]", "real[npqc] i32[npqc]", 3}}};
  const auto found = kSignatures.find(name);
  if (found == kSignatures.end()) {
    throw InvalidTrace("there is no routine '{}'", one_line(name));
  }
  return found->second;
}

struct TypePattern {
  explicit TypePattern(const std::string& text)
      : dtype(text.substr(0, text.find('['))),
        has_batch(text[dtype.size() + 1] == '*'),
        sizes(text.begin() + std::ssize(dtype) + (has_batch ? 2 : 1), text.end() - 1) {}

  std::string dtype;
  bool has_batch;
  std::string sizes;
};

class Unifier {
 public:
  explicit Unifier(const Shape& scalars) : scalars_(scalars) {}

  bool fits(const TypePattern& pattern, const TensorType& type) {
    const int leading = type.rank() - static_cast<int>(pattern.sizes.size());
    if (pattern.dtype == "real" && !real_ && is_float(type.dtype) && !is_half(type.dtype)) {
      real_ = type.dtype;
    }
    if (pattern.has_batch && !batch_ && leading >= 0) {
      batch_ = sublist(type.shape, 0, leading);
    }
    const Shape batch = pattern.has_batch ? batch_.value_or(Shape()) : Shape();
    if (leading != std::ssize(batch) ||
        (pattern.dtype != "any" && dtype_of(pattern) != type.dtype)) {
      return false;
    }
    for (size_t axis = 0; axis < pattern.sizes.size(); ++axis) {
      letters_.try_emplace(pattern.sizes[axis], type.shape[leading + axis]);
    }
    const Shape expected = shape_of(pattern);
    for (int axis = 0; axis < type.rank(); ++axis) {
      conditions.push_back(equal(type.shape[axis], expected[axis]));
    }
    return true;
  }

  TensorType type_of(const TypePattern& pattern) {
    const std::optional<DType> dtype = dtype_of(pattern);
    if (!dtype) {
      throw InvalidTrace("a routine is asked for an unknown type");
    }
    return {*dtype, shape_of(pattern)};
  }

  Shape conditions;

 private:
  std::optional<DType> dtype_of(const TypePattern& pattern) const {
    if (pattern.dtype != "any") {
      return pattern.dtype == "real" ? real_ : parse_dtype(pattern.dtype);
    }
    const int64_t number = scalars_[1].constant().value_or(-1);
    return number >= 0 && number < std::ssize(rt::kDTypes)
               ? std::optional(rt::kDTypes[number].dtype)
               : std::nullopt;
  }

  Shape shape_of(const TypePattern& pattern) {
    Shape shape = pattern.has_batch ? *batch_ : Shape();
    for (const char letter : pattern.sizes) {
      if (letter == 'p' || letter == 'q') {
        conditions.push_back(less_equal(0, shape.emplace_back(scalars_[letter - 'p'])));
      } else if (letter == 'k') {
        shape.push_back(min(letters_.at('m'), letters_.at('n')));
      } else {
        shape.push_back(letter <= '9' ? Expr(letter - '0') : letters_.at(letter));
      }
    }
    return shape;
  }

  const Shape& scalars_;
  std::optional<DType> real_;
  std::optional<Shape> batch_;
  std::map<char, Expr> letters_;
};

}  // namespace

std::optional<std::string> routine_of(const Operation& operation) {
  const auto* external = operation.as<prim::External>();
  return external != nullptr && external->target.starts_with(kPrefix)
             ? std::optional(external->target.substr(kPrefix.size()))
             : std::nullopt;
}

Inference infer_routine(std::string_view name, const std::vector<TensorType>& operands,
                        const Shape& scalars) {
  const Signature& signature = signature_of(name);
  const std::vector<std::string> patterns = split(signature.operands, ' ');
  Unifier unifier(scalars);
  bool fits = operands.size() == patterns.size() && scalars.size() == signature.scalars;
  for (size_t index = 0; fits && index < operands.size(); ++index) {
    fits = unifier.fits(TypePattern(patterns[index]), operands[index]);
  }
  if (!fits) {
    throw InvalidTrace("{} takes {} and {}, not {}", name, signature.operands,
                       counted(signature.scalars, "scalar"),
                       join(operands, " ", [](const TensorType& type) { return to_string(type); }));
  }
  std::vector<TensorType> types;
  for (const std::string& pattern : split(signature.results, ' ')) {
    types.push_back(unifier.type_of(TypePattern(pattern)));
  }
  return {types, unifier.conditions};
}

bool takes_batches(std::string_view name) {
  return signature_of(name).operands.find('*') != std::string_view::npos;
}

Tensors call_routine(std::string_view name, const Tensors& operands, const Shape& scalars) {
  Builder& builder = *operands.at(0).builder;
  std::vector<TensorType> types;
  for (const Tensor operand : operands) {
    types.push_back(operand.type());
  }
  const Inference inference = infer_routine(name, types, scalars);
  for (const Expr condition : inference.conditions) {
    builder.require(condition);
  }
  return builder.emit_all(prim::External{.target = fmt::format("{}{}", kPrefix, name),
                                         .scalars = scalars,
                                         .reason = "it runs only on the CPU"},
                          operands, {}, inference.types);
}

}  // namespace symtrace
