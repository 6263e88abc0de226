// The rows of runtime/kernels/scatter.
#include "compiler/backends/cpu/kernel_call.h"
#include "compiler/backends/cpu/rows/rows.h"
#include "compiler/backends/cpu/scatter_form.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

std::string entry_for(const Step& step, DType dtype, Combiner how) {
  return fmt::format("{}<{}, {}>", step.row()->entry, HostCode::storage(dtype),
                     HostCode::combiner(how));
}

/// The base, the values, their source and weights, and the indices: those that there are.
LibraryUse scatter_use(const Problem& problem) {
  const ScatterForm form(problem.trace, problem.operation);
  LibraryUse use;
  if (!form.base_filler) {
    use.operands.push_back({problem.operation.operands[0], true});
  }
  if (!form.values_filler) {
    use.operands.push_back({form.values});
  }
  for (const std::optional<Value>& each : {form.source, form.weights}) {
    if (each) {
      use.operands.push_back({*each});
    }
  }
  for (const ScatterForm::Index& index : form.indices) {
    use.operands.push_back({index.value});
  }
  return use;
}

template <bool kIsFilled>
Claim scatter_conditions(const Problem& problem) {
  const Operation* base = problem.trace.producer(problem.operation.operands[0]);
  if ((base != nullptr && base->is<prim::Fill>()) == kIsFilled) {
    return Claim::yes();
  }
  return Claim::no(kIsFilled ? "its base is not one number" : "its base need not be stored");
}

Cost scatter_cost(const Problem& problem) {
  constexpr double kCyclesPerPick = 3;
  const Expr values = problem.operand(1).count();
  return {values, kCyclesPerPick * problem.estimate(problem.operand(2).count()) +
                      problem.estimate(2 * values + problem.result().count()) / problem.lanes()};
}

class ScatterWriter {
 public:
  ScatterWriter(HostCode& host, const Step& step)
      : host_(host),
        step_(step),
        call_(host, step.kernel()),
        form_(host.trace(), call_.operation()),
        rank_(call_.operand(1).rank()) {}

  void write() {
    host_.body().open("");
    call_.field("result", call_.result_pointer())
        .field("base",
               form_.base_filler ? filler("base", *form_.base_filler) : call_.pointer(next_++))
        .flag("is_base_uniform", form_.base_filler.has_value())
        .field("result_count", call_.result().count())
        .field("rank", rank_)
        .field("shape", list("shape", call_.operand(1).shape))
        .field("result_strides", list("result_strides", form_.result_strides));
    write_values();
    write_indices();
    call_.call(entry_for(step_, call_.result().dtype, call_.operation().as<prim::Scatter>()->how));
    host_.body().close();
  }

 private:
  std::string filler(std::string_view name, Expr value) {
    const std::string type = HostCode::storage(call_.result().dtype);
    host_.body().line("const auto {0} = narrow<{1}>(fn::convert<{1}>({2}({3})));", name, type,
                      value.is_real() ? "double" : "int64_t", host_.scalar(value));
    return fmt::format("&{}", name);
  }

  /// Declares an array with an element for each axis of the values. It is 0 outside `part`.
  std::string list(const std::string& name, const Shape& part, int first_axis = 0) {
    Shape all = joined(Shape(first_axis, 0), part);
    all.resize(std::max(rank_, 1), 0);
    host_.body().line("const int64_t {}[] = {};", name, call_.list(all));
    return name;
  }

  /// The initialiser of a ScatterIndex for the next operand.
  std::string index(const std::string& name, int first_axis, Expr extent, Expr step) {
    const size_t operand = next_++;
    return fmt::format("{{{}, {}, {}}}", call_.pointer(operand),
                       list(name + "_strides", call_.strides(operand), first_axis),
                       host_.scalars({extent, step}));
  }

  void write_values() {
    Shape strides = form_.values_filler ? Shape() : call_.strides(next_);
    call_.field("values", form_.values_filler ? filler("value", *form_.values_filler)
                                              : call_.pointer(next_++));
    const Expr row_step = form_.source ? std::exchange(strides[0], 0) : 0;
    call_.field("value_strides", list("value_strides", strides));
    if (form_.source) {
      host_.body().line("const ScatterIndex source = {};",
                        index("source", 0, host_.trace().type(form_.values).shape[0], row_step));
      call_.field("source", std::string("&source"));
    }
    if (form_.weights) {
      call_.field("weights", call_.pointer(next_))
          .field("weight_strides", list("weight_strides", call_.strides(next_)));
      ++next_;
    }
  }

  void write_indices() {
    std::vector<std::string> indices;
    for (const ScatterForm::Index& each : form_.indices) {
      indices.push_back(index(fmt::format("index{}", indices.size()),
                              call_.operation().as<prim::Scatter>()->axis, each.extent, each.step));
    }
    if (!indices.empty()) {
      host_.body().line("const ScatterIndex indices[] = {{{}}};", join(indices, ", "));
      call_.field("index_count", std::ssize(indices)).field("indices", std::string("indices"));
    }
  }

  HostCode& host_;
  const Step& step_;
  KernelCall call_;
  ScatterForm form_;
  int rank_;
  size_t next_ = 0;  // among the operands of scatter_use
};

template <bool kIsFilled>
KernelRow scatter_row(std::string_view name) {
  return {.name = name,
          .pattern = Pattern::Scatter,
          .types = kAllTypes,
          .conditions = scatter_conditions<kIsFilled>,
          .cost = scatter_cost,
          .use = scatter_use,
          .may_overwrite = !kIsFilled,
          .entry = "scatter",
          .header = "scatter/scatter.h",
          .write = [](HostCode& host, const Step& step) { ScatterWriter(host, step).write(); }};
}

Cost bag_cost(const Problem& problem) {
  constexpr double kCyclesPerRow = 30;  // it is seldom in the cache
  const Expr elements = problem.operand(1).count() * problem.result().shape[1];
  return {elements, kCyclesPerRow * problem.estimate(problem.operand(1).count()) +
                        problem.estimate(elements) / problem.lanes()};
}

void write_bag(HostCode& host, const Step& step) {
  KernelCall call(host, step.kernel());
  const TensorType& table = call.operand(0);
  call.field("result", call.result_pointer())
      .field("table", call.pointer(0))
      .field("indices", call.pointer(1))
      .field("bounds", call.pointer(2))
      .field("weights", call.operation().operands.size() == 4 ? call.pointer(3) : "nullptr")
      .field("entries", table.shape[0])
      .field("width", table.shape[1])
      .field("index_count", call.operand(1).count())
      .field("bags", call.result().shape[0])
      .call(entry_for(step, table.dtype, call.operation().as<prim::Bag>()->how));
}

Cost scan_cost(const Problem& problem) {
  const Expr count = problem.result().count();
  const bool is_costly = problem.operation.as<prim::Scan>()->how == Combiner::LogSumExp;
  return {count, problem.estimate(count) * (is_costly ? 80 : 16 / problem.lanes())};
}

void write_scan(HostCode& host, const Step& step) {
  KernelCall call(host, step.kernel());
  const prim::Scan& scan = *call.operation().as<prim::Scan>();
  const Shape& shape = call.result().shape;
  call.field("result", call.result_pointer())
      .field("input", call.pointer(0))
      .field("outer", product(sublist(shape, 0, scan.axis)))
      .field("extent", shape[scan.axis])
      .field("inner", product(sublist(shape, scan.axis + 1)))
      .call(entry_for(step, call.result().dtype, scan.how));
}

void write_true_positions(HostCode& host, const Step& step) {
  const KernelCall call(host, step.kernel());
  host.body().line("{}(workers, {}, {}, {}, {});", step.row()->entry, call.result_pointer(),
                   host.scalar(call.result().count()), call.pointer(0),
                   host.scalar(call.operand(0).count()));
}

}  // namespace

KernelRows scatter_rows() {
  return {scatter_row<false>("scatter"),
          scatter_row<true>("scatter.filled"),
          {.name = "bag",
           .pattern = Pattern::Bag,
           .types = kFloatTypes,
           .cost = bag_cost,
           .entry = "bag",
           .header = "scatter/bag.h",
           .write = write_bag},
          {.name = "scan",
           .pattern = Pattern::Scan,
           .types = kAllTypes,
           .cost = scan_cost,
           .entry = "scan",
           .header = "scatter/scan.h",
           .write = write_scan},
          {.name = "true_positions",
           .pattern = Pattern::TruePositions,
           .types = {DType::B8},
           .cost =
               [](const Problem& p) {
                 return Cost{0, p.estimate(p.operand(0).count())};
               },
           .entry = "true_positions",
           .header = "scatter/scan.h",
           .write = write_true_positions}};
}

}  // namespace symtrace
