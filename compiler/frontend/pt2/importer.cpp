#include "compiler/frontend/pt2/importer.h"

#include <nlohmann/json.hpp>

#include "compiler/frontend/input_layouts.h"
#include "compiler/frontend/int4_packing.h"
#include "compiler/frontend/pt2/assumptions.h"
#include "compiler/frontend/pt2/float8.h"
#include "compiler/frontend/pt2/graph.h"
#include "compiler/frontend/pt2/inputs.h"
#include "compiler/frontend/pt2/schema.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

/// Dropout is named with the other random operators. Without running statistics, a batch norm is
/// the same in both modes.
bool trains_batch_norm(const Json& graph) {
  for (const Json& node : graph.at("nodes")) {
    const auto target = node.at("target").get<std::string>();
    bool trains = target.find("batch_norm_with_update") != std::string::npos;
    bool has_statistics = false;
    for (const Json& input : node.at("inputs")) {
      const Json& argument = input.at("arg");
      if (argument.contains("as_graph") && trains_batch_norm(argument["as_graph"].at("graph"))) {
        return true;
      }
      trains = trains || ((input.at("name") == "training" || input["name"] == "use_input_stats") &&
                          argument.value("as_bool", false));
      has_statistics =
          has_statistics || (input["name"] == "running_mean" && argument.contains("as_tensor"));
    }
    if (trains && has_statistics) {
      return true;
    }
  }
  return false;
}

class ProgramImporter {
 public:
  ProgramImporter(const std::shared_ptr<const MappedFile>& file, const ImportOptions& options,
                  const ImportRequest& request)
      : archive_(file, options.program, options.checkpoint_files),
        module_(checked_schema(archive_.program()).at("graph_module")),
        graph_(module_.at("graph")),
        structure_(module_),
        options_(options),
        request_(with_int4_packing(request, options, archive_.cpu_capability())),
        builder_(metadata_) {
    metadata_->weights_path = file->path();
    metadata_->structure = structure_.json;
  }

  ImportedModel run() {
    const ImportedInputs given = user_inputs();
    const std::vector<Expr> relaxed =
        import_ranges(builder_, symbols_, archive_.program(), archive_.declared_sizes(), options_);
    const std::vector<std::string> notes =
        joined(given.notes, import_guards(builder_, structure_, archive_.program(), options_));
    std::vector<std::string> warnings = doubt_lost_guards(archive_.program(), options_);
    expect_repeated_inputs(given.values);
    add_outputs(import_graph(builder_, symbols_, request_, graph_, graph_inputs(given.values)));
    if (trains_batch_norm(graph_)) {
      warnings.emplace_back(
          "a norm uses each batch's own statistics, as in training; if it should not, call "
          "model.eval() before the export");
    }
    if (metadata_->weights.empty()) {
      metadata_->weights_path.clear();
    }
    Trace trace = builder_.finish("import");
    insist_on_layouts(trace, [&](size_t input) { return recorded_strides(input); });
    return {std::move(trace), notes, relaxed, {}, warnings};
  }

 private:
  Shape recorded_strides(size_t input) const {
    const auto name = given_.at(input)->at("as_tensor").at("name").get<std::string>();
    Shape strides;
    for (const Json& stride : graph_.at("tensor_values").at(name).at("strides")) {
      strides.push_back(symbols_.read(stride));
    }
    return strides;
  }

  /// Export makes one input of a tensor that its example passes twice, and never reads the other.
  void expect_repeated_inputs(const Arguments& values) {
    std::vector<size_t> inputs;
    for (size_t input = 0; input < values.size(); ++input) {
      if (given_[input]->contains("as_tensor")) {
        inputs.push_back(input);
      }
    }
    const std::vector<size_t> objects =
        inputs.size() > 1 ? archive_.example_tensors() : std::vector<size_t>();
    std::map<size_t, size_t> firsts;
    for (size_t index = 0; objects.size() == inputs.size() && index < inputs.size(); ++index) {
      if (const auto [first, is_new] = firsts.emplace(objects[index], inputs[index]); !is_new) {
        expect_same(first->second, inputs[index]);
      }
    }
  }

  void expect_same(size_t first, size_t second) {
    const std::vector<Port>& ports = builder_.trace().inputs;
    const Tensor a{&builder_, ports[first].tensor};
    const Tensor b{&builder_, ports[second].tensor};
    const std::string subject = fmt::format(
        "'{}' and '{}' must be equal, since the export's example had one tensor for both; export "
        "the model with a tensor for each",
        one_line(ports[first].name), one_line(ports[second].name));
    builder_.set_origin(std::make_shared<Origin>(Origin{"input"}));
    for (int axis = 0; axis < a.rank(); ++axis) {
      builder_.require(equal(a.size(axis), b.size(axis)), subject);
    }
    const auto widened = [](Tensor x) {
      return x.dtype() == DType::B8 ? convert(x, DType::U8) : widen(x);
    };
    const Tensor x = widened(a);
    const Tensor y = widened(b);
    expect_within(equals(x, y) | (differs(x, x) & differs(y, y)), 1, 1, subject);
  }

  static bool is_given(const Tagged& spec) {
    return spec.tag == "user_input" || spec.tag == "constant_input";
  }

  ImportedInputs user_inputs() {
    size_t index = 0;
    for (const Json& spec : module_.at("signature").at("input_specs")) {
      if (const Json& input = graph_.at("inputs").at(index++); is_given(Tagged(spec))) {
        given_.push_back(&input);
      }
    }
    return import_inputs(builder_, *metadata_, symbols_, archive_, given_, structure_.input_names,
                         options_);
  }

  Arguments graph_inputs(const Arguments& given) {
    Arguments inputs;
    size_t next = 0;
    for (const Json& entry : module_.at("signature").at("input_specs")) {
      const Tagged spec(entry);
      if (is_given(spec)) {
        inputs.push_back(given.at(next++));
        if (const Json& input = graph_.at("inputs").at(inputs.size() - 1);
            input.contains("as_tensor")) {
          mutable_["user_input:" + input["as_tensor"].at("name").get<std::string>()] =
              inputs.back();
        }
      } else if (spec.tag == "parameter" || spec.tag == "buffer" || spec.tag == "tensor_constant") {
        const auto key = spec.value.at(spec.tag + "_name").get<std::string>();
        const Json& meta = graph_.at("tensor_values")
                               .at(graph_.at("inputs")
                                       .at(inputs.size())
                                       .at("as_tensor")
                                       .at("name")
                                       .get<std::string>());
        const bool is_complex = is_complex_code(meta.at("dtype").get<int64_t>());
        inputs.push_back(mutable_[spec.tag + ":" + key] =
                             is_complex ? Argument(Complex{weight(key)}) : weight_or_parts(key));
      } else if (spec.tag == "token") {
        inputs.emplace_back();
      } else {
        throw Unsupported(
            "the model holds a custom object or another input that is not supported ({}){}",
            one_line(spec.tag), advice_on_schema(archive_.program()));
      }
    }
    return inputs;
  }

  /// A tensor subclass is a list of names and tensors, for `access_subclass_inner_tensor`.
  Argument weight_or_parts(const std::string& key) {
    Arguments parts;
    for (const std::string& name : archive_.parts_of(key)) {
      parts.insert(parts.end(), {name.c_str(), weight_or_parts(key + "." + name)});
    }
    return parts.empty() ? Argument(weight(key)) : parts;
  }

  /// Tied weights become one.
  Tensor weight(const std::string& key) {
    builder_.set_origin(std::make_shared<Origin>(Origin{key}));
    WeightData data;
    try {
      data = archive_.weight(key);
    } catch (const Unsupported& error) {
      throw Unsupported("the weight '{}': {}", one_line(key), error.what());
    }
    for (auto [at, end] = tied_.equal_range(data.data); at != end; ++at) {
      WeightData& other = metadata_->weights.at(at->second.from<prim::Weight>()->key);
      if (other.type == data.type && other.strides == data.strides) {
        other.aliases.push_back(key);
        return at->second;
      }
    }
    const Tensor tensor = builder_.emit(prim::Weight{key, data.type.dtype, data.type.shape});
    tied_.emplace(data.data, tensor);
    metadata_->weights[key] = std::move(data);
    return tensor;
  }

  void refuse_float8(const Json& output) const {
    const auto found =
        graph_.at("tensor_values").find(output.value("/as_tensor/name"_json_pointer, ""));
    if (found != graph_["tensor_values"].end() &&
        float8_from_code(found->at("dtype").get<int64_t>())) {
      throw Unsupported("float8 cannot be returned; convert it, or view its bytes as uint8");
    }
  }

  /// A functional graph returns the new values of what it mutates, ahead of its results.
  void add_outputs(const Arguments& values) {
    constexpr std::string_view kMutation = "_mutation";
    builder_.set_origin(std::make_shared<Origin>(Origin{"output"}));
    std::vector<Tensors> writes;
    size_t index = 0;
    for (const Json& entry : module_.at("signature").at("output_specs")) {
      const Tagged spec(entry);
      Argument value = values.at(index++);
      if (value.as<Tensor>() != nullptr && (!writes.empty() || spec.tag.ends_with(kMutation))) {
        value = builder_.emit(prim::Copy{}, {*value.as<Tensor>()});  // its value before any write
      }
      if (spec.tag == "user_output") {
        refuse_float8(graph_.at("outputs").at(index - 1));
        builder_.add_output(
            port_for(structure_.output_names.at(builder_.trace().outputs.size()), value));
      } else if (spec.tag.ends_with(kMutation) && value.as<Tensor>() != nullptr) {
        const std::string kind = spec.tag.substr(0, spec.tag.size() - kMutation.size());
        const Argument& target =
            mutable_.at(kind + ":" + spec.value.at(kind + "_name").get<std::string>());
        const Tensor destination = *target.as<Tensor>();
        writes.push_back(
            {destination,
             broadcast_to(convert(*value.as<Tensor>(), destination.dtype()), destination.shape())});
      } else if (spec.tag != "token") {
        throw Unsupported("the export has an output that is not supported ({}){}",
                          one_line(spec.tag), advice_on_schema(archive_.program()));
      }
    }
    for (const Tensors& operands : writes) {
      builder_.emit_all(prim::Write{}, operands);
    }
  }

  Pt2Archive archive_;
  const Json& module_;
  const Json& graph_;
  Structure structure_;
  const ImportOptions& options_;
  ImportRequest request_;
  std::shared_ptr<Metadata> metadata_ = std::make_shared<Metadata>();
  Builder builder_;
  Symbols symbols_;
  std::vector<const Json*> given_;  // the graph's inputs that the caller gives
  std::map<std::string, Argument> mutable_;
  std::multimap<const void*, Tensor> tied_;
};

}  // namespace

ImportedModel import_pt2(const std::shared_ptr<const MappedFile>& file,
                         const ImportOptions& options, const ImportRequest& request) {
  const auto damaged = [&](std::string_view how) {
    return BadInput("'{}' is not a valid export: {}", file->path().string(), one_line(how));
  };
  try {
    return ProgramImporter(file, options, request).run();
  } catch (const Json::exception& error) {
    throw damaged(error.what());
  } catch (const std::out_of_range&) {
    throw damaged("its signature does not match its graph");
  } catch (const InvalidTrace& error) {
    throw damaged(error.what());
  } catch (const ArithmeticError& error) {
    throw damaged(error.what());
  }
}

}  // namespace symtrace
