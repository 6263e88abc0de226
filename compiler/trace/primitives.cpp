#include "compiler/trace/primitives.h"

#include "compiler/support/text.h"

namespace symtrace {
namespace {

template <size_t... kIndices>
std::vector<Primitive> one_of_each(std::index_sequence<kIndices...> /*indices*/) {
  return {Primitive(std::in_place_index<kIndices>)...};
}

}  // namespace

std::vector<NamedField> fields_of(Primitive& primitive) {
  std::string_view names;
  std::vector<NamedField> fields;
  std::visit(
      [&](auto& typed) {
        names = typed.kFields;
        std::apply([&](auto&... field) { fields = {NamedField{{}, &field}...}; }, typed.fields());
      },
      primitive);
  for (NamedField& field : fields) {
    const size_t end = std::min(names.find(','), names.size() - 1) + 1;
    field.name = trim(names.substr(0, names.find(',')));
    names.remove_prefix(end);
  }
  return fields;
}

bool is_left_out(const Primitive& primitive, const NamedField& named) {
  const bool optional =
      named.name == "places" || named.name == "sizes" ||
      (std::holds_alternative<prim::Winograd>(primitive) &&
       (named.name == "kernel" || named.name == "strides" || named.name == "dilations")) ||
      (std::holds_alternative<prim::External>(primitive) && named.name != "target");
  return optional &&
         std::visit([](auto* value) { return *value == std::decay_t<decltype(*value)>(); },
                    named.field);
}

std::string_view name_of(const Primitive& primitive) {
  return std::visit([](const auto& typed) { return typed.kName; }, primitive);
}

std::optional<Primitive> find_primitive(std::string_view name) {
  static const std::vector<Primitive> all =
      one_of_each(std::make_index_sequence<std::variant_size_v<Primitive>>());
  for (const Primitive& primitive : all) {
    if (name_of(primitive) == name) {
      return primitive;
    }
  }
  return std::nullopt;
}

std::vector<Expr*> expressions_in(Primitive& primitive) {
  std::vector<Expr*> found;
  for (const NamedField& named : fields_of(primitive)) {
    if (Expr* const* expr = std::get_if<Expr*>(&named.field)) {
      found.push_back(*expr);
    } else if (Shape* const* shape = std::get_if<Shape*>(&named.field)) {
      for (Expr& size : **shape) {
        found.push_back(&size);
      }
    }
  }
  return found;
}

std::string_view name_of(Combiner how) {
  constexpr std::string_view kNames[] = {"sum", "product", "max", "min", "log_sum_exp", "replace"};
  return kNames[static_cast<int>(how)];
}

}  // namespace symtrace
