#include "compiler/ops/registry.h"

#include <algorithm>

#include "compiler/ops/regions.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

/// `add` for `add_`, and `__and__` for `__iand__`.
std::string out_of_place(std::string_view name) {
  return name.starts_with("__i") ? "__" + std::string(name.substr(3))
                                 : std::string(name.substr(0, name.size() - 1));
}

/// A rule may skip what changes nothing, and so return an argument, a view, or one tensor twice.
/// The program may still write to the result, and that must not show elsewhere. Nor may
/// a later rule take it for the constant that it was filled with.
void make_distinct(Argument& result, Value first_new, Tensors& seen) {
  if (auto* list = std::get_if<Arguments>(&result.value)) {
    for (Argument& item : *list) {
      make_distinct(item, first_new, seen);
    }
  } else if (auto* complex = std::get_if<Complex>(&result.value)) {
    complex->pairs = complex->pairs.builder->emit(prim::Copy{}, {complex->pairs});
  } else if (auto* tensor = std::get_if<Tensor>(&result.value)) {
    if (tensor->value < first_new || tensor->producer()->is_view() ||
        tensor->producer()->is<prim::Fill, prim::DoubtfulCopy>() ||
        !tensor->producer()->regions.empty() ||
        std::find(seen.begin(), seen.end(), *tensor) != seen.end()) {
      *tensor = tensor->builder->emit(prim::Copy{}, {*tensor});
    }
    seen.push_back(*tensor);
  }
}

/// Where the rule needs a dimension that is known only at run time, branches on its value.
Argument apply_for_each_axis(const Rule& rule, Invocation& call, int& cases) {
  constexpr int kMostCases = 256;
  try {
    return rule(call);
  } catch (const RunTimeAxis& open) {
    if ((cases *= open.rank) > kMostCases) {
      throw;
    }
    bool is_list = false;
    const std::function<Arguments(int)> from = [&](int first) {
      if (first + 1 == open.rank) {
        call.builder().require(equal(open.axis, first));
      }
      return branch_on(call.builder(), equal(open.axis, first), [&](bool taken) {
        if (!taken) {
          return from(first + 1);
        }
        int inner_cases = cases;
        const Argument result = apply_for_each_axis(rule, call, inner_cases);
        is_list = result.as<Arguments>() != nullptr;
        return result.leaves();
      });
    };
    const Arguments results = from(0);
    return is_list ? Argument(results) : results.at(0);
  }
}

/// Whether `axes`, leaving out those of size 1, step through memory as one axis would.
Expr can_merge(const Shape& sizes, const Shape& strides, const Axes& axes) {
  Expr merges = 1;
  for (size_t outer = 0; outer < axes.size(); ++outer) {
    Expr is_next = not_equal(sizes[axes[outer]], 1);
    for (size_t inner = outer + 1; inner < axes.size(); ++inner) {
      const Expr size = sizes[axes[inner]];
      const Expr is_apart = not_equal(strides[axes[outer]], size * strides[axes[inner]]);
      merges = both(merges, negate(both(both(is_next, not_equal(size, 1)), is_apart)));
      is_next = both(is_next, equal(size, 1));
    }
  }
  return merges;
}

/// The sizes at which eager gives a view for `result`, which it copied at those of the example.
Expr gives_view_after_all(Tensor source, Tensor result, Invocation& call) {
  const std::optional<Shape> strides = call.strides();
  if (!strides || std::ssize(*strides) != source.rank() || call.has("memory_format")) {
    return 0;
  }
  const Shape& sizes = source.shape();
  Expr is_view = not_equal(source.count(), 0);
  if (result == source) {  // as from `contiguous`
    for (int axis = 0; axis < source.rank(); ++axis) {
      is_view = both(is_view, either(equal(sizes[axis], 1),
                                     equal((*strides)[axis], dense_strides(sizes)[axis])));
    }
    return is_view;
  }
  for (const AxisGroup& group : reshape_groups(sizes, result.shape())) {
    is_view = both(is_view, can_merge(sizes, *strides, group.from));
  }
  return is_view;
}

void write(const Argument& destination, const Argument& result) {
  const auto stored = [](const Argument& value) {
    return value.as<Complex>() != nullptr ? &value.as<Complex>()->pairs : value.as<Tensor>();
  };
  const Tensor* target = stored(destination);
  if (target == nullptr || destination.value.index() != result.value.index()) {
    throw Unsupported("writing this result in place is not supported");
  }
  target->builder->emit_all(prim::Write{}, {*target, convert(*stored(result), target->dtype())});
}

}  // namespace

bool is_in_place(std::string_view name) {
  return name.starts_with("__i") ? name != "__invert__"
                                 : name.ends_with('_') && !name.ends_with("__");
}

void Registry::add_to(Entries& entries, std::string_view names, const Rule& rule,
                      Aliasing aliasing) const {
  for (const std::string& name : split(names, ' ')) {
    if (!entries.emplace(name, Entry{rule, aliasing, family_}).second) {
      throw InternalError("the operator '{}' has two rules", name);
    }
  }
}

void Registry::add(std::string_view names, const Rule& rule, Aliasing aliasing) {
  add_to(entries_, names, rule, aliasing);
}

void Registry::add_complex(std::string_view names, const Rule& rule, Aliasing aliasing) {
  add_to(complex_entries_, names, rule, aliasing);
}

std::string Registry::list() const {
  std::map<std::string_view, std::vector<std::string>> families;
  for (const auto& [name, entry] : entries_) {
    families[entry.family].push_back("`" + name + "`");
  }
  for (const auto& [name, entry] : complex_entries_) {
    families["on complex tensors"].push_back("`" + name + "`");
  }
  return "| family | operators |\n| --- | --- |\n" + join(families, "", [](const auto& each) {
           return fmt::format("| {} | {} |\n", each.first, join(each.second, " "));
         });
}

bool Registry::gives_view(std::string_view name) const {
  auto found = entries_.find(name);
  found = found == entries_.end() && is_in_place(name) ? entries_.find(out_of_place(name)) : found;
  return found != entries_.end() && found->second.aliasing != Aliasing::Never;
}

Argument Registry::apply(std::string_view name, Invocation& invocation,
                         const std::function<bool()>& layout_allows_view) const {
  constexpr std::string_view kCopy = "_copy";
  bool is_complex = false;
  invocation.for_each([&](const std::string& /*name*/, Argument& argument) {
    for (const Argument& leaf : argument.leaves()) {
      is_complex = is_complex || leaf.as<Complex>() != nullptr || leaf.as<ComplexType>() != nullptr;
    }
  });
  const Entries& entries = is_complex ? complex_entries_ : entries_;
  auto found = entries.find(name);
  const bool in_place = found == entries.end() && is_in_place(name);
  const bool copies_view = found == entries.end() && name.ends_with(kCopy);
  if (in_place) {
    found = entries.find(out_of_place(name));
  } else if (copies_view) {
    found = entries.find(name.substr(0, name.size() - kCopy.size()));
  }
  if (found == entries.end() || (copies_view && found->second.aliasing == Aliasing::Never)) {
    throw Unsupported("{}", is_complex ? "it is not supported on complex tensors" : "");
  }
  const Entry& entry = found->second;
  const auto first_new = static_cast<Value>(invocation.builder().trace().values.size());
  const std::optional<Tensor> out = invocation.optional_tensor("out");
  if (out && !is_complex) {
    invocation.set_default("dtype", out->dtype());
  }
  int cases = 1;
  Argument result = apply_for_each_axis(entry.rule, invocation, cases);

  invocation.insist_all_read();
  // `transpose_` and its like change only the view, and the front end uses their result from then
  // on.
  const auto* tensor = result.as<Tensor>();
  const bool is_computed = tensor != nullptr && tensor->value >= first_new &&
                           tensor->producer()->is<prim::Map, prim::Convert>();
  if (out || (in_place && (entry.aliasing == Aliasing::Never || is_computed))) {
    const Argument destination = out ? Argument(*out) : invocation["self|input"];
    write(destination, result);
    return destination;
  }
  const bool is_copied = entry.aliasing == Aliasing::IfLayoutAllows && !layout_allows_view();
  if (is_copied && !copies_view && tensor != nullptr &&
      invocation["self"].as<Tensor>() != nullptr &&
      (tensor->value < first_new || tensor->producer()->is_view())) {
    const Tensor source = invocation.tensor();
    return invocation.builder().emit(prim::DoubtfulCopy{invocation.builder().simplify(
                                         gives_view_after_all(source, *tensor, invocation))},
                                     {*tensor, source});
  }
  if (copies_view || entry.aliasing == Aliasing::Never || is_copied) {
    Tensors seen;
    make_distinct(result, first_new, seen);
  }
  return result;
}

const Registry& operators() {
  static const Registry registry = [] {
    Registry all;
    // Complex numbers come last, since their rules build on the others.
    const std::pair<std::string_view, void (*)(Registry&)> families[] = {
        {"activations", add_activations},
        {"arranging", add_arranging},
        {"assertions", add_assertions},
        {"boxes", add_boxes},
        {"calculus", add_calculus},
        {"contractions", add_contractions},
        {"control flow", add_control_flow},
        {"convolutions", add_convolutions},
        {"creation", add_creation},
        {"decompositions", add_decompositions},
        {"distances", add_distances},
        {"flat steps", add_flat_steps},
        {"fourier", add_fourier},
        {"fused layers", add_fused_layers},
        {"higher functions", add_higher_functions},
        {"indexing", add_indexing},
        {"interpolation", add_interpolation},
        {"linear systems", add_linear_systems},
        {"losses", add_losses},
        {"matrices", add_matrices},
        {"movement", add_movement},
        {"normalization", add_normalization},
        {"ordering", add_ordering},
        {"packed sequences", add_packed_sequences},
        {"pointwise", add_pointwise},
        {"pooling", add_pooling},
        {"quantized", add_quantized},
        {"random", add_random},
        {"recurrent", add_recurrent},
        {"reductions", add_reductions},
        {"sampling", add_sampling},
        {"segments", add_segments},
        {"special functions", add_special_functions},
        {"statistics", add_statistics},
        {"views", add_views},
        {"complex", add_complex},
        {"complex", add_complex_functions},
        {"complex", add_complex_products}};
    for (const auto& [family, add_family] : families) {
      all.begin_family(family);
      add_family(all);
    }
    return all;
  }();
  return registry;
}

}  // namespace symtrace
