#include "compiler/frontend/pt2/graph.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "compiler/frontend/custom_operators.h"
#include "compiler/frontend/pt2/autocast_modes.h"
#include "compiler/frontend/pt2/float8.h"
#include "compiler/frontend/pt2/origin.h"
#include "compiler/frontend/pt2/small_sizes.h"
#include "compiler/ops/autocast.h"
#include "compiler/ops/registry.h"
#include "compiler/support/text.h"
#include "compiler/symbolic/functions.h"
#include "compiler/trace/tensor_ops.h"

namespace symtrace {
namespace {

/// A value that a node or a graph names.
struct Slot {
  std::string name;  // empty for a literal
  const Json* recorded = nullptr;
  std::string tag;
};

/// The tag of the items of a list, if `tag` is a list's. Some items carry a tag of their own.
std::optional<std::string> item_tag(const std::string& tag) {
  if (tag == "as_nested_tensors") {
    return "as_tensors";
  }
  if (tag.ends_with("_lists")) {
    return tag.substr(0, tag.size() - 6) + "s";
  }
  return tag.ends_with('s') ? std::optional(tag.substr(0, tag.size() - 1)) : std::nullopt;
}

class GraphImporter {
 public:
  GraphImporter(Builder& builder, Symbols& symbols, const ImportRequest& request, const Json& graph,
                std::optional<DType> autocast)
      : builder_(builder),
        symbols_(symbols),
        request_(request),
        graph_(graph),
        autocast_(autocast) {}

  Arguments run(const Arguments& inputs) {
    const Json& declared = graph_.at("inputs");
    if (declared.size() != inputs.size()) {
      throw BadInput("a graph of {} gets {}", counted(declared.size(), "input"), inputs.size());
    }
    for (size_t index = 0; index < inputs.size(); ++index) {
      for (const Slot& slot : slots(Tagged(declared.at(index)))) {
        learn_symbols(slot, values_[slot.name] = inputs[index]);
        given_.insert(slot.name);
      }
    }
    for (const Json& node : graph_.at("nodes")) {
      import_node(node);
    }
    Arguments outputs;
    for (const Json& output : graph_.at("outputs")) {
      outputs = joined(std::move(outputs), read(Tagged(output)).leaves());
    }
    return outputs;
  }

 private:
  /// The values that `argument` names, with what the file records of each.
  std::vector<Slot> slots(const Tagged& argument) const {
    const std::string& tag = argument.tag;
    if (const auto inner = item_tag(tag)) {
      std::vector<Slot> all;
      for (const Json& item : argument.value) {
        all = joined(std::move(all), slots({*inner, item}));
      }
      return all;
    }
    if (tag == "as_optional_tensor") {
      return slots(Tagged(argument.value));
    }
    const bool is_tensor = tag == "as_tensor";
    if (!is_tensor && !(tag.starts_with("as_sym_") && argument.value.contains("as_name"))) {
      return {{"", nullptr, tag}};
    }
    const auto name = argument.value.at(is_tensor ? "name" : "as_name").get<std::string>();
    const Json& table = graph_.at(tag.substr(3) + "_values");
    return {{name, table.contains(name) ? &table.at(name) : nullptr, tag}};
  }

  Argument read(const Tagged& argument) {
    const std::string& tag = argument.tag;
    if (const std::optional<Argument> literal = read_literal(argument)) {
      return *literal;
    }
    if (const auto inner = item_tag(tag)) {
      Arguments list;
      for (const Json& item : argument.value) {
        list.push_back(read({*inner, item}));
      }
      return list;
    }
    Argument result;
    if (tag == "as_scalar_type") {
      const auto code = argument.value.get<int64_t>();
      result = dtype_from_code(code);
      if (is_complex_code(code)) {
        result.value = ComplexType{dtype_from_code(code)};
      }
    } else if (tag == "as_device" || tag == "as_layout" || tag == "as_memory_format") {
      result.value = tag;
    } else if (tag == "as_complex") {
      const auto part = [&](const char* name) {
        return fill(builder_, symbols_.read({{"as_float", argument.value.at(name)}}), DType::F64,
                    {1});
      };
      result = Complex{concat({part("real"), part("imag")}, 0)};
    } else if (tag == "as_graph") {
      result.value = subgraph(argument.value.at("graph"), autocast_);
    } else if (const std::string name = slots(argument)[0].name; !name.empty()) {
      const auto found = values_.find(name);
      if (found == values_.end()) {
        throw BadInput("the value '{}' is used before it is defined", one_line(name));
      }
      result = found->second;
    } else if (tag.starts_with("as_sym_") || tag == "as_optional_tensor") {
      result = read(Tagged(argument.value));
    } else {
      throw Unsupported("it takes an argument of the kind '{}', which a newer symtrace may know",
                        one_line(tag));
    }
    return result;
  }

  Subgraph subgraph(const Json& graph, std::optional<DType> autocast) const {
    return [&builder = builder_, &symbols = symbols_, &request = request_, &graph,
            autocast](const Arguments& inputs) {
      Symbols inner = symbols;  // what a region learns does not hold outside it
      return GraphImporter(builder, inner, request, graph, autocast).run(inputs);
    };
  }

  void import_node(const Json& node) {
    const NodeTarget target(node.at("target").get<std::string>());
    std::vector<Slot> outputs;
    for (const Json& output : node.at("outputs")) {
      outputs = joined(std::move(outputs), slots(Tagged(output)));
    }
    const std::string name = node.value("name", outputs.empty() ? "" : outputs[0].name);
    const auto origin = std::make_shared<Origin>(Origin{name, target.label, place_of(node)});
    builder_.set_origin(origin);
    const auto first_new = static_cast<Value>(builder_.trace().values.size());
    refuse_reshaping_in_place(node, target, *origin);
    Arguments results;
    const auto give_up = [&](const std::exception& error) {
      builder_.set_origin(origin);
      results = emit_external(node, target, outputs, error.what());
    };
    try {
      const bool gives_tensor = std::any_of(
          outputs.begin(), outputs.end(), [](const Slot& slot) { return slot.tag == "as_tensor"; });
      if (gives_tensor && stays_whole(request_, name, target.name) &&
          find_custom_operator(request_.custom_operators, target.label) == nullptr) {
        throw Unsupported("");
      }
      results = emit(node, target, outputs);
      watch_randomness(node, target, first_new);
      results.resize(std::max(results.size(), outputs.size()));
      for (size_t index = 0; index < outputs.size(); ++index) {
        if (index > 0 && results[index].is_none() && outputs[index].recorded != nullptr) {
          Invocation nothing(builder_);  // a result for the backward pass, which is usually dead
          results[index] =
              emit_whole(nothing, "aten.result", {declared(outputs[index])},
                         fmt::format("its result {} is not supported", index), false)[0];
        }
        cross_check(outputs[index], results[index], *origin);
      }
    } catch (const Unsupported& error) {
      give_up(error);
    } catch (const InvalidTrace& error) {
      give_up(error);
    } catch (const ArithmeticError& error) {
      give_up(error);
    } catch (const std::out_of_range&) {
      give_up(Unsupported("its arguments or results are not in a form that is supported"));
    }
    for (size_t index = 0; index < outputs.size(); ++index) {
      const auto* tensor = results[index].as<Tensor>();
      if (tensor != nullptr && tensor->value >= first_new) {
        builder_.rename(*tensor, outputs[index].name);
      }
      values_[outputs[index].name] = results[index];
    }
  }

  /// `t_` and its like would change the shape of the caller's tensor, or of a buffer for good.
  void refuse_reshaping_in_place(const Json& node, const NodeTarget& target,
                                 const Origin& origin) const {
    if (!is_in_place(target.name) || !operators().gives_view(target.name) ||
        target.name == "detach_" || target.name == "conj_physical_") {
      return;
    }
    const std::string name = node.value("/inputs/0/arg/as_tensor/name"_json_pointer, "");
    const auto* tensor = given_.contains(name) ? values_.at(name).as<Tensor>() : nullptr;
    if (tensor != nullptr &&
        (tensor->producer() == nullptr || tensor->producer()->is<prim::Weight>())) {
      throw Unsupported(
          "{} changes the shape or the strides of '{}' itself, which a library cannot do to an "
          "input or a buffer; use the form that is not in place",
          origin.describe(), one_line(name));
    }
  }

  /// A seed belongs to no batch, so all the rows of a `vmap` would draw the same numbers.
  void watch_randomness(const Json& node, const NodeTarget& target, Value first_new) {
    if (target.name == "functorch._vmap_increment_nesting") {
      rows_differ_.push_back(node.at("inputs").at(1).at("arg").value("as_string", "") ==
                             "different");
    } else if (target.name == "functorch._vmap_decrement_nesting" && !rows_differ_.empty()) {
      rows_differ_.pop_back();
    }
    const auto& values = builder_.trace().values;
    if (std::find(rows_differ_.begin(), rows_differ_.end(), true) != rows_differ_.end() &&
        std::any_of(values.begin() + static_cast<ptrdiff_t>(first_new), values.end(),
                    [](const ValueInfo& value) {
                      const auto* map = value.producer ? value.producer->as<prim::Map>() : nullptr;
                      return map != nullptr && map->function == Function::RandomBits;
                    })) {
      throw Unsupported("it is random, under vmap with randomness='different'");
    }
  }

  Arguments emit(const Json& node, const NodeTarget& target, const std::vector<Slot>& outputs) {
    const Json& inputs = node.at("inputs");
    Invocation call(builder_);
    if (target.name == "higher_order.with_effects" &&
        inputs.at(1).at("arg").value("as_operator", "") ==
            "torch.ops.aten._linalg_check_errors.default") {
      call.add("info", read(Tagged(inputs.at(2).at("arg"))));
      call.add("api_name", read(Tagged(inputs.at(3).at("arg"))));
      operators().apply("_linalg_check_errors", call, [] { return false; });
      return {fill(builder_, 0, DType::F32, {0})};  // the token, which only orders such nodes
    }
    Arguments positional;
    for (const Json& input : inputs) {
      call.add(input.at("name").get<std::string>(),
               positional.emplace_back(read(Tagged(input.at("arg")))));
    }
    assumed_sizes_.check_uses(target.name, call, positional);
    if (const auto* custom = find_custom_operator(request_.custom_operators, target.label)) {
      std::vector<WholeResult> wanted;
      for (const Slot& slot : outputs) {
        wanted.push_back(declared(slot));
      }
      return emit_custom(*custom, call, wanted);
    }
    if (target.name.find('.') != std::string::npos) {
      if (const ScalarFunction* function = find_scalar_function(target.name)) {
        return {apply_scalar(*function, positional, outputs)};
      }
    }
    if (target.name == "_weight_int4pack_mm_for_cpu") {
      call.add("packing", request_.int4_packing.c_str());
    }
    // Modes change how a subgraph is traced, not whether it runs.
    const bool sets_autocast = target.name == "higher_order.wrap_with_autocast";
    if (sets_autocast || target.name == "higher_order.wrap_with_set_grad_enabled") {
      const int position = sets_autocast ? 4 : 1;
      const Json& graph = inputs.at(position).at("arg").at("as_graph").at("graph");
      return GraphImporter(builder_, symbols_, request_, graph,
                           sets_autocast ? autocast_of(call) : autocast_)
          .run(sublist(positional, position + 1));
    }
    cast_arguments(target, call, outputs);
    const std::optional<Float8> narrow = float8_of(outputs);
    if (target.label.ends_with("view.dtype")) {
      if (const auto from = float8_of(slots(Tagged(inputs.at(0).at("arg")))); from || narrow) {
        return {view_with_float8(call, from, narrow)};
      }
    } else if (narrow && !target.name.starts_with("higher_order.")) {
      round_arguments(target.name, call, *narrow);
    }
    const auto layout_allows_view = [&] {
      const std::vector<Slot> source = slots(Tagged(inputs.at(0).at("arg")));
      return memory_walk(source.at(0)) == memory_walk(outputs.at(0));
    };
    call.strides = [&] { return recorded_strides(slots(Tagged(inputs.at(0).at("arg"))).at(0)); };
    call.owns_dense_memory = [&] {
      const Slot source = slots(Tagged(inputs.at(0).at("arg"))).at(0);
      const auto walk = memory_walk(source);
      return source.recorded != nullptr &&
             symbols_.read(source.recorded->at("storage_offset")) == 0 &&
             (walk.empty() || (walk.size() == 1 && walk[0].second == 1));
    };
    return operators().apply(target.name, call, layout_allows_view).leaves();
  }

  /// The type of the first, if that is a tensor of float8.
  static std::optional<Float8> float8_of(const std::vector<Slot>& values) {
    return !values.empty() && values[0].tag == "as_tensor" && values[0].recorded != nullptr
               ? float8_from_code(values[0].recorded->at("dtype").get<int64_t>())
               : std::nullopt;
  }

  void cast_arguments(const NodeTarget& target, Invocation& call,
                      const std::vector<Slot>& outputs) const {
    if (autocast_ && !outputs.empty() && outputs[0].tag == "as_tensor" &&
        outputs[0].recorded != nullptr && !float8_of(outputs) &&
        !target.name.starts_with("higher_order.")) {
      apply_autocast(target.name, call, placeholder_dtype(*outputs[0].recorded), *autocast_);
    }
  }

  Argument apply_scalar(const ScalarFunction& function, const Arguments& arguments,
                        const std::vector<Slot>& outputs) const {
    Shape values;
    for (const Argument& argument : Argument(arguments).leaves()) {
      if (argument.as<Number>() == nullptr) {
        throw Unsupported("it is applied to something other than numbers");
      }
      values.push_back(argument.as<Number>()->value);
    }
    if (shifts_.contains(outputs.at(0).name)) {
      values.at(1) = builder_.simplify(max(values.at(1), 1));
    }
    return Number{function(values), outputs.at(0).tag.ends_with("bool")};
  }

  /// The example's sizes and strides, with contiguous axes merged. A result is a view of its
  /// argument exactly if both walk memory in the same way.
  std::vector<std::pair<double, double>> memory_walk(const Slot& tensor) const {
    const auto example = [&](const Json& recorded) {
      const std::optional<Expr> hint = Symbols::hint(recorded);
      return builder_.trace().estimate(
          hint ? *hint : substitute(symbols_.read(recorded), [&](Expr symbol) {
            return builder_.trace().example(symbol).value_or(symbol);
          }));
    };
    std::vector<std::pair<double, double>> walk;
    for (size_t axis = 0; tensor.recorded != nullptr && axis < tensor.recorded->at("sizes").size();
         ++axis) {
      const double size = example(tensor.recorded->at("sizes").at(axis));
      const double stride = example(tensor.recorded->at("strides").at(axis));
      if (!walk.empty() && size != 1 && walk.back().second == size * stride) {
        walk.back() = {walk.back().first * size, stride};
      } else if (size != 1) {
        walk.emplace_back(size, stride);
      }
    }
    return walk;
  }

  std::optional<Shape> recorded_strides(const Slot& tensor) const {
    Shape strides;
    try {
      for (const Json& stride :
           tensor.recorded != nullptr ? tensor.recorded->at("strides") : Json()) {
        if (!builder_.is_defined(strides.emplace_back(symbols_.read(stride)))) {
          return std::nullopt;
        }
      }
    } catch (const Error&) {
      return std::nullopt;
    }
    return strides;
  }

  /// The sizes or the scalar that the file records of a slot. Empty if they cannot be read.
  Shape recorded_scalars(const Slot& slot) const {
    try {
      if (slot.recorded != nullptr) {
        return slot.tag == "as_tensor" ? symbols_.read_type(*slot.recorded).shape
                                       : Shape{symbols_.read(*slot.recorded)};
      }
    } catch (const Unsupported&) {
      return {};  // a function that we do not know: ours stands unchecked
    } catch (const ArithmeticError&) {
      return {};
    }
    return {};
  }

  static Shape own_scalars(const Argument& value) {
    if (const auto* tensor = value.as<Tensor>()) {
      return tensor->shape();
    }
    if (const auto* complex = value.as<Complex>()) {
      return sublist(complex->pairs.shape(), 0, -1);
    }
    return value.as<Number>() != nullptr ? Shape{value.as<Number>()->value} : Shape();
  }

  /// A symbol that depends on data is bound by where it first appears.
  void learn_symbols(const Slot& slot, const Argument& value) {
    const Shape recorded = recorded_scalars(slot);
    const Shape own = own_scalars(value);
    for (size_t index = 0; index < std::min(recorded.size(), own.size()); ++index) {
      if (const auto name = Symbols::unbound_name(recorded[index])) {
        symbols_.bind(*name, own[index]);
      }
    }
  }

  /// The exporter took sizes to be at least 2, so its expressions may be simpler than ours. At the
  /// example's sizes they must agree.
  void cross_check(const Slot& slot, const Argument& value, const Origin& origin) {
    if (slot.recorded == nullptr) {
      return;
    }
    learn_symbols(slot, value);
    const Shape recorded = recorded_scalars(slot);
    const Shape own = own_scalars(value);
    const auto agree = [&](Expr a, Expr b) {
      return a == b || a.is_real() || b.is_real() ||
             (builder_.trace().example(equal(a, b)) != Expr(0) &&
              builder_.simplify(equal(a, b)) != 0) ||
             builder_.facts().proves_equal(a, b);
    };
    const auto* complex = value.as<Complex>();
    const auto* tensor = complex != nullptr ? &complex->pairs : value.as<Tensor>();
    const bool is_tensor = slot.tag == "as_tensor";
    const DType dtype =
        is_tensor ? dtype_from_code(slot.recorded->at("dtype").get<int64_t>()) : DType::I64;
    const size_t rank = is_tensor ? slot.recorded->at("sizes").size() : 1;
    if (is_tensor != (tensor != nullptr) || own.size() != rank ||
        (is_tensor &&
         (tensor->dtype() != dtype ||
          (complex != nullptr) != is_complex_code(slot.recorded->at("dtype").get<int64_t>()))) ||
        !std::equal(recorded.begin(), recorded.end(), own.begin(), agree)) {
      const DType inferred = tensor != nullptr ? tensor->dtype() : dtype;
      throw Unsupported(
          "symtrace infers {}, but the file records {}{}", to_string(TensorType{inferred, own}),
          to_string(TensorType{dtype, recorded}),
          is_half(inferred) && dtype == DType::F32 && !autocast_
              ? "; if the export was made inside torch.autocast, move that into forward"
              : "");
    }
    for (size_t axis = 0; is_tensor && axis < recorded.size(); ++axis) {
      assumed_sizes_.note(recorded[axis], *tensor, static_cast<int>(axis), origin);
    }
  }

  WholeResult declared(const Slot& slot) {
    if (slot.tag != "as_tensor" || slot.recorded == nullptr) {
      const DType dtype = slot.tag.ends_with("float")
                              ? DType::F64
                              : (slot.tag.ends_with("bool") ? DType::B8 : DType::I64);
      return slot.name.empty() ? WholeResult() : WholeResult{TensorType{dtype, {}}, true};
    }
    TensorType type{placeholder_dtype(*slot.recorded), recorded_scalars(slot)};
    while (type.shape.size() < slot.recorded->at("sizes").size()) {
      type.shape.push_back(builder_.fresh_symbol("unread"));
    }
    const bool is_complex = is_complex_code(slot.recorded->at("dtype").get<int64_t>());
    return {TensorType{type.dtype, is_complex ? joined(type.shape, {2}) : type.shape}, false,
            is_complex};
  }

  Arguments emit_external(const Json& node, const NodeTarget& target,
                          const std::vector<Slot>& outputs, const std::string& reason) {
    Invocation call(builder_);
    bool callable = request_.uses_libtorch;
    for (const Json& input : node.at("inputs")) {
      try {
        call.add(input.at("name").get<std::string>(), read(Tagged(input.at("arg"))));
        callable = callable && !float8_of(slots(Tagged(input.at("arg"))));
      } catch (const Unsupported&) {
        callable = false;
      }
    }
    cast_arguments(target, call, outputs);
    std::vector<WholeResult> wanted;
    for (const Slot& slot : outputs) {
      wanted.push_back(declared(slot));
      callable = callable && !wanted.back().is_complex && !float8_of({slot});
    }
    const Arguments results = emit_whole(call, target.label, wanted, reason, callable);
    for (size_t index = 0; index < outputs.size(); ++index) {
      learn_symbols(outputs[index], results[index]);
    }
    return results;
  }

  static DType placeholder_dtype(const Json& tensor_meta) {
    try {
      return dtype_from_code(tensor_meta.at("dtype").get<int64_t>());
    } catch (const Unsupported&) {
      return DType::F32;
    }
  }

  Builder& builder_;
  Symbols& symbols_;
  const ImportRequest& request_;
  const Json& graph_;
  std::optional<DType> autocast_;
  std::vector<bool> rows_differ_;  // for each vmap that is open
  std::unordered_map<std::string, Argument> values_;
  std::set<std::string> given_;  // the graph's inputs
  AssumedSizes assumed_sizes_{builder_};
  std::set<std::string> shifts_ = shifts_in(graph_);
};

}  // namespace

Arguments import_graph(Builder& builder, Symbols& symbols, const ImportRequest& request,
                       const Json& graph, const Arguments& inputs) {
  return GraphImporter(builder, symbols, request, graph, outer_autocast(graph)).run(inputs);
}

}  // namespace symtrace
