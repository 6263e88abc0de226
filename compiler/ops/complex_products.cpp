// Products, norms and linear systems of complex tensors, by way of the rules for real ones.
#include <bit>

#include "compiler/ops/complex.h"
#include "compiler/ops/linear_algebra.h"

namespace symtrace {
namespace {

/// Visits the tensors and numbers among the arguments, in order.
void for_each_leaf(Invocation& call,
                   const std::function<void(const std::string&, Argument&)>& visit) {
  call.for_each([&](const std::string& name, Argument& argument) {
    if (auto* list = std::get_if<Arguments>(&argument.value)) {
      std::for_each(list->begin(), list->end(), [&](Argument& item) { visit(name, item); });
    } else {
      visit(name, argument);
    }
  });
}

/// The real rule `name`, on what `change` makes of each complex argument.
Tensor on_reals(Invocation& call, const std::string& name,
                const std::function<Tensor(const std::string&, const Parts&)>& change) {
  Invocation inner = call;
  for_each_leaf(inner, [&](const std::string& parameter, Argument& argument) {
    if (const auto* complex = argument.as<Complex>()) {
      argument = change(parameter, parts_of(*complex));
    } else if (const auto* type = argument.as<ComplexType>()) {
      argument = type->part;
    }
  });
  const Argument result = operators().rule(name)(inner);
  inner.insist_all_read();
  call.for_each([&](const std::string& parameter, Argument&) { call.ignore(parameter); });
  return *result.leaves().at(0).as<Tensor>();
}

/// For an operator that is linear in each argument, but for a bias: a term for each choice of
/// parts.
Rule multilinear_rule(const std::string& name, bool conjugates_first) {
  return [=](Invocation& call) {
    constexpr unsigned kMostFactors = 6;
    unsigned factors = 0;
    for_each_leaf(call, [&](const std::string& parameter, Argument& argument) {
      factors += argument.as<Complex>() != nullptr && parameter != "bias" ? 1 : 0;
    });
    if (factors == 0 || factors > kMostFactors) {
      throw Unsupported("it takes 1 to {} complex factors", kMostFactors);
    }
    std::optional<Tensor> sums[2];
    for (unsigned choice = 0; choice < 1U << factors; ++choice) {
      unsigned next = 0;
      const Tensor term = on_reals(call, name, [&](const std::string& parameter, const Parts& z) {
        if (parameter == "bias") {
          return choice == 0 ? z.real : (choice == 1 ? z.imaginary : Operand(0).beside(z.real));
        }
        return (choice >> next++ & 1U) != 0 ? z.imaginary : z.real;
      });
      const int power =
          std::popcount(choice) + (conjugates_first && choice % 2 == 1 ? 2 : 0);  // of i
      const Tensor signed_term = power % 4 < 2 ? term : -term;
      std::optional<Tensor>& total = sums[power % 2];
      total = total ? *total + signed_term : signed_term;
    }
    return from_parts(*sums[0], *sums[1]);
  };
}

/// The real matrix that acts as `z` does on the real parts stacked over the imaginary ones.
Tensor as_real_matrix(const Parts& z) {
  const int rank = z.real.rank();
  return concat({concat({z.real, -z.imaginary}, rank - 1), concat({z.imaginary, z.real}, rank - 1)},
                rank - 2);
}

Complex unstacked(Tensor x, int axis) {
  const Expr half = floor_div(x.size(axis), 2);
  return from_parts(slice(x, axis, 0, half), slice(x, axis, half, half));
}

Argument solve(Invocation& call) {
  const Parts a = parts_of(call.get<Complex>("A"));
  const Parts b = parts_of(call.get<Complex>("B"));
  if (!call.flag("left", true)) {
    throw Unsupported("on complex tensors, it solves only on the left");
  }
  const bool has_vectors = b.real.rank() == 1 || b.real.shape() == sublist(a.real.shape(), 0, -1);
  if (!has_vectors && b.real.rank() + 1 == a.real.rank()) {
    throw Unsupported("give its right side as many dimensions as its matrix");
  }
  const int back = has_vectors ? 1 : 2;
  const Tensor x = invoke("linalg_solve", as_real_matrix(a),
                          {{"B", concat({b.real, b.imaginary}, b.real.rank() - back)}});
  return unstacked(x, x.rank() - back);
}

}  // namespace

void add_complex_products(Registry& registry) {
  for (const std::string& name :
       split("matmul linalg_matmul mm bmm mv dot outer inner kron tensordot einsum linear conv1d "
             "conv2d conv3d conv_transpose1d conv_transpose2d convolution vdot linalg_vecdot",
             ' ')) {
    registry.add_complex(name, multilinear_rule(name, name == "vdot" || name == "linalg_vecdot"));
  }
  for (const std::string& name :
       split("linalg_vector_norm norm linalg_norm linalg_matrix_norm frobenius_norm", ' ')) {
    registry.add_complex(name, [=](Invocation& call) {
      return on_reals(call, name, [&](const std::string& /*parameter*/, const Parts& z) {
        const Argument& order = call["ord"];
        const bool is_of_matrix = name == "linalg_matrix_norm" ||
                                  (name == "linalg_norm" && reduced_axes(call, z.real).size() == 2);
        if (is_of_matrix && (order.as<Number>() != nullptr ? std::abs(constant(call, "ord")) == 2
                                                           : call.text("ord", "") == "nuc")) {
          throw Unsupported("the singular values of complex matrices are not supported");
        }
        return map(Function::Hypot, {z.real, z.imaginary});
      });
    });
  }
  for (const bool is_root : {false, true}) {
    registry.add_complex(is_root ? "std" : "var", [=](Invocation& call) {
      const auto spread = [&](Tensor Parts::*part) {
        return on_reals(call, "var", [&](const std::string&, const Parts& z) { return z.*part; });
      };
      const Tensor variance = spread(&Parts::real) + spread(&Parts::imaginary);
      return is_root ? sqrt(variance) : variance;
    });
  }
  registry.add_complex("linalg_solve", solve);
  registry.add_complex("linalg_inv inverse", [](Invocation& call) {
    const Parts z = parts_of(call.get<Complex>(kMatrix));
    call.builder().require(equal(z.real.size(-1), z.real.size(-2)));
    const Tensor a = as_real_matrix(z);
    return unstacked(invoke("linalg_solve", a, {{"B", identity_like(a, z.real.size(-1))}}),
                     a.rank() - 2);
  });
}

}  // namespace symtrace
