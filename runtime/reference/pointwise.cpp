// Reference kernels that compute each element on its own.
#include "runtime/reference/access.h"

namespace symtrace::rt::reference {
namespace {

template <Domain kDomain, class Storage>
constexpr bool takes() {
  switch (kDomain) {
    case Domain::Float:
      return std::is_floating_point_v<Storage>;
    case Domain::Integer:
      return std::is_integral_v<Storage>;
    case Domain::Bits:
      return std::is_integral_v<Computed<Storage>>;
    case Domain::Choice:
      return true;
    default:
      return std::is_arithmetic_v<Storage>;
  }
}

template <int kArity, Domain kDomain, class Apply>
void map_with(const Tensor* tensors, Apply apply) {
  with_storage_type(tensors[kArity].dtype, [&]<class Storage>(Storage) {
    if constexpr (takes<kDomain, Storage>()) {
      using Result = std::conditional_t<kDomain == Domain::Comparison, Bool, Storage>;
      const int64_t count = count_of(tensors[0]);
      for (int64_t i = 0; i < count; ++i) {
        const auto at = [&](int operand) { return widen(elements<Storage>(tensors[operand])[i]); };
        Result& result = elements<Result>(tensors[0])[i];
        if constexpr (kArity == 1) {
          result = narrow<Result>(apply(at(1)));
        } else if constexpr (kArity == 2) {
          result = narrow<Result>(apply(at(1), at(2)));
        } else {
          result = narrow<Result>(apply(widen(elements<Bool>(tensors[1])[i]), at(2), at(3)));
        }
      }
    }
  });
}

template <class ValueOf>
void generate(const Tensor& result, ValueOf value_of) {
  with_storage_type(result.dtype, [&]<class Storage>(Storage) {
    const int64_t count = count_of(result);
    for (int64_t i = 0; i < count; ++i) {
      elements<Storage>(result)[i] = narrow<Storage>(fn::convert<Storage>(value_of(i)));
    }
  });
}

}  // namespace

void fill(const Arguments& arguments) {
  if (arguments.attributes[0] != 0) {
    generate(arguments.tensors[0], [&](int64_t) { return arguments.real; });
  } else {
    generate(arguments.tensors[0], [&](int64_t) { return arguments.attributes[1]; });
  }
}

void iota(const Arguments& arguments) {
  generate(arguments.tensors[0], [](int64_t i) { return i; });
}

void map(const Arguments& arguments) {
  switch (static_cast<Function>(arguments.attributes[0])) {
#define X(enumerator, name, arity, domain)                    \
  case Function::enumerator:                                  \
    return map_with<arity, Domain::domain>(arguments.tensors, \
                                           [](auto... values) { return fn::name(values...); });
    SYMTRACE_FUNCTIONS(X)
#undef X
  }
}

void convert(const Arguments& arguments) {
  const Tensor& source = arguments.tensors[1];
  with_storage_type(source.dtype, [&]<class Storage>(Storage) {
    generate(arguments.tensors[0], [&](int64_t i) { return widen(elements<Storage>(source)[i]); });
  });
}

}  // namespace symtrace::rt::reference
