#include "compiler/frontend/onnx/graph.h"

#include "compiler/frontend/onnx/rules.h"
#include "compiler/frontend/onnx/schedule.h"

namespace symtrace::from_onnx {
namespace {

/// These count through functions, subgraphs and unrolled loops.
constexpr int64_t kMostEmittedNodes = 1'000'000;
constexpr int kDeepestNesting = 100;

/// What holds for all the graphs of the model, or of one call of a function.
struct Frame {
  const OperatorSets& sets;
  std::map<std::string, const onnx::AttributeProto*> attributes;
  std::string prefix;
};

struct Scope {
  const Frame& frame;
  const Scope* outer = nullptr;
  std::unordered_map<std::string_view, Wire> wires;
  std::unordered_map<std::string_view, const Constant*> initializers;
};

/// Ends a node whose subgraph has an operator that is not supported.
struct UnknownResult {};
/// A fault that names its node already.
struct InvalidNode : InvalidTrace {
  using InvalidTrace::InvalidTrace;
};

bool is_unknown(const Wire& wire) {
  return wire.kind == Wire::Kind::Unknown;
}

std::string target_of(const onnx::NodeProto& node) {
  const std::string domain = domain_of(node.domain());
  return domain.empty() ? node.op_type() : domain + "." + node.op_type();
}

std::string name_in(const Scope& scope, const onnx::NodeProto& node) {
  return scope.frame.prefix +
         (node.name().empty() && !node.output().empty() ? node.output(0) : node.name());
}

class GraphImporter final : public Surroundings {
 public:
  GraphImporter(Builder& builder, const Model& model, Settlements& settlements)
      : builder_(builder), model_(model), settlements_(settlements), elements_(builder) {}

  Wires run(const std::map<std::string, Wire>& inputs) {
    const Frame frame{model_.sets()};
    Scope scope{frame, nullptr, {inputs.begin(), inputs.end()}};
    Wires outputs;
    try {
      outputs = run_graph(model_.graph(), scope);
    } catch (const InvalidTrace&) {
      refuse_gaps();
      throw;
    }
    refuse_gaps();
    return outputs;
  }

 private:
  Builder& builder() override { return builder_; }
  Elements& elements() override { return elements_; }

  Wire constant(const onnx::AttributeProto& attribute) override {
    if (model_.constant_of(&attribute) == nullptr) {
      throw Unsupported("its attribute '{}' holds no numbers", one_line(attribute.name()));
    }
    return emit_constant(*model_.constant_of(&attribute));
  }

  Body body(const onnx::AttributeProto& attribute) override {
    return [this, &graph = attribute.g(), &outer = *scope_](const Wires& inputs) {
      if (std::ssize(inputs) != graph.input_size()) {
        throw InvalidTrace("its graph takes {}, not {}", counted(graph.input_size(), "input"),
                           inputs.size());
      }
      Scope scope{outer.frame, &outer};
      for (int index = 0; index < graph.input_size(); ++index) {
        scope.wires[graph.input(index).name()] = inputs[index];
      }
      const Nesting nesting(*this);
      Wires outputs = run_graph(graph, scope);
      if (std::ranges::any_of(outputs, is_unknown)) {
        throw UnknownResult();
      }
      return outputs;
    };
  }

  bool settle(Expr condition) override {
    const size_t question = settlements_.notes.size();
    settlements_.answers.resize(std::max(settlements_.answers.size(), question + 1), true);
    const Expr required = settlements_.answers[question] ? condition : negate(condition);
    settlements_.notes.push_back(
        fmt::format("{} must hold, since the number of dimensions after {} would depend on it",
                    to_string(required), origin_->describe()));
    builder_.require(required, "it fixes the number of dimensions after " + origin_->describe());
    return settlements_.answers[question];
  }

  /// For as long as a subgraph or a function is being emitted.
  class Nesting {
   public:
    explicit Nesting(GraphImporter& importer)
        : importer_(importer),
          origin_(importer.origin_),
          scope_(importer.scope_),
          depth_(importer.region_depth_) {
      if (importer.nesting_ == kDeepestNesting) {
        throw BadInput("its functions and graphs are nested over {} deep", kDeepestNesting);
      }
      ++importer.nesting_;
      if ((importer.region_depth_ = importer.builder_.depth()) != depth_) {
        region_.emplace(importer.elements_);
      }
    }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() {
      importer_.region_depth_ = depth_;
      --importer_.nesting_;
      importer_.scope_ = scope_;
      importer_.builder_.set_origin(importer_.origin_ = origin_);
    }

   private:
    GraphImporter& importer_;
    std::shared_ptr<const Origin> origin_;
    const Scope* scope_;
    size_t depth_;
    std::optional<Elements::InRegion> region_;
  };

  Wire emit_constant(const Constant& constant) {
    if (!constant.problem.empty()) {
      throw Unsupported("{}", constant.problem);
    }
    const TensorType& type = constant.data.type;
    const Tensor weight = builder_.emit(prim::Weight{constant.key, type.dtype, type.shape});
    builder_.rename(weight, constant.key);
    return {is_float(type.dtype) && type.count() != 1 ? weight : simplest(weight), constant.type};
  }

  /// Passes see an exponent, a scale or a size only in a fill. Each region makes its own.
  Tensor simplest(Tensor x) {
    if (const std::optional<Expr> filler = filler_of(x)) {
      return builder_.emit(prim::Fill{*filler, x.dtype(), x.shape()});
    }
    const std::optional<Shape> all =
        is_float(x.dtype()) && x.count() != 1 ? std::nullopt : elements_.known(x);
    return all && std::equal(all->begin() + !all->empty(), all->end(), all->begin())
               ? fill(builder_, all->empty() ? 0 : all->front(), x.dtype(), x.shape())
               : x;
  }

  Wire lookup(const Scope& innermost, const std::string& name) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->wires.find(name); found != scope->wires.end()) {
        const Wire& wire = found->second;
        return wire.kind == Wire::Kind::Tensor ? Wire(simplest(wire.tensor), wire.type) : wire;
      }
      if (const auto found = scope->initializers.find(name); found != scope->initializers.end()) {
        return emit_constant(*found->second);
      }
    }
    throw BadInput("nothing gives the tensor '{}'", one_line(name));
  }

  Wires run_graph(const onnx::GraphProto& graph, Scope& scope) {
    for (const auto& tensor : graph.initializer()) {
      scope.initializers[tensor.name()] = model_.constant_of(&tensor);
    }
    for (const auto& sparse : graph.sparse_initializer()) {
      scope.initializers[sparse.values().name()] = model_.constant_of(&sparse);
    }
    run_nodes(scheduler_.of(graph), scope);
    Wires outputs;
    for (const auto& output : graph.output()) {
      outputs.push_back(lookup(scope, output.name()));
    }
    return outputs;
  }

  void run_nodes(const Schedule& schedule, Scope& scope) {
    for (const onnx::NodeProto* node : schedule.nodes) {
      if (++emitted_ > kMostEmittedNodes) {
        throw Unsupported("the model has over {} nodes, with its functions written out",
                          kMostEmittedNodes);
      }
      std::vector<bool> used;
      for (const std::string& name : node->output()) {
        used.push_back(schedule.used.contains(name));
      }
      const std::string name = name_in(scope, *node);
      const std::string& first = node->output(0);
      scope_ = &scope;
      builder_.set_origin(origin_ = std::make_shared<Origin>(
                              Origin{first, target_of(*node), "in " + one_line(name)}));
      const Wires outputs = run_guarded(*node, scope, used);
      for (size_t index = 0; index < used.size(); ++index) {
        if (used[index]) {
          scope.wires[node->output(static_cast<int>(index))] = outputs[index];
        }
      }
    }
  }

  /// Goes on after what is not supported, so that all of that is listed at once.
  Wires run_guarded(const onnx::NodeProto& node, const Scope& scope,
                    const std::vector<bool>& used) {
    const auto invalid = [&](std::string_view how) {
      return InvalidNode("{} in {}: {}", one_line(target_of(node)), one_line(name_in(scope, node)),
                         how);
    };
    try {
      const Wires outputs = run_node(node, scope, used);
      for (size_t index = outputs.size(); index < used.size(); ++index) {
        if (used[index]) {
          throw Unsupported("its output {} is not supported", index);
        }
      }
      return outputs;
    } catch (const UnknownResult&) {
      note_missing_rules(node, scope);
    } catch (const Unsupported& error) {
      if (emitted_ > kMostEmittedNodes) {
        throw;
      }
      note_gap(node, scope, error.what());
    } catch (const ExpressionTooLarge& error) {
      note_gap(node, scope, error.what());
    } catch (const InvalidNode&) {
      throw;
    } catch (const InvalidTrace& error) {
      throw invalid(error.what());
    } catch (const ArithmeticError& error) {
      throw invalid(error.what());
    } catch (const std::out_of_range&) {
      throw invalid("its inputs and attributes do not fit together");
    }
    return Wires(used.size(), Wire(Wire::Kind::Unknown));
  }

  Wires run_node(const onnx::NodeProto& proto, const Scope& scope, const std::vector<bool>& used) {
    const LocalFunction* function = model_.function_of(proto);
    const Rule* rule = rules().find(target_of(proto));
    if (function == nullptr && rule == nullptr) {
      throw UnknownResult();
    }
    Wires inputs;
    for (const std::string& name : proto.input()) {
      inputs.push_back(name.empty() ? Wire() : lookup(scope, name));
    }
    const Node::Attributes attributes = attributes_of(proto, scope.frame);
    if (function != nullptr) {
      return call(*function, inputs, attributes, name_in(scope, proto) + "/");
    }
    if (std::ranges::any_of(inputs, is_unknown)) {
      throw UnknownResult();
    }
    const auto set = scope.frame.sets.find(domain_of(proto.domain()));
    if (set == scope.frame.sets.end() && domain_of(proto.domain()).empty()) {
      throw InvalidTrace("the model names no operator set for it");
    }
    Node node(*this, set != scope.frame.sets.end() ? set->second : 1, inputs, attributes, used);
    Wires outputs = (*rule)(node);
    node.insist_all_read();
    return outputs;
  }

  static Node::Attributes attributes_of(const onnx::NodeProto& node, const Frame& frame) {
    Node::Attributes all;
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      const auto passed = frame.attributes.find(attribute.ref_attr_name());
      if (attribute.ref_attr_name().empty()) {
        all.emplace_back(attribute.name(), &attribute);
      } else if (passed != frame.attributes.end()) {
        all.emplace_back(attribute.name(), passed->second);
      }
    }
    return all;
  }

  Wires call(const LocalFunction& function, const Wires& inputs, const Node::Attributes& attributes,
             const std::string& prefix) {
    const onnx::FunctionProto& proto = *function.proto;
    Frame frame{function.sets, {attributes.begin(), attributes.end()}, prefix};
    for (const onnx::AttributeProto& fallback : function.defaults) {
      frame.attributes.emplace(fallback.name(), &fallback);
    }
    if (std::ssize(inputs) > proto.input_size()) {
      throw InvalidTrace("the function takes only {}", counted(proto.input_size(), "input"));
    }
    Scope scope{frame};
    for (int index = 0; index < proto.input_size(); ++index) {
      scope.wires[proto.input(index)] = index < std::ssize(inputs) ? inputs[index] : Wire();
    }
    const Nesting nesting(*this);
    run_nodes(scheduler_.of(proto), scope);
    Wires outputs;
    for (const std::string& name : proto.output()) {
      outputs.push_back(lookup(scope, name));
    }
    return outputs;
  }

  void note_gap(const onnx::NodeProto& node, const Scope& scope, const std::string& reason) {
    std::vector<std::string>& names = gaps_[{target_of(node), reason}];
    if (noted_.emplace(&node, scope.frame.prefix).second) {
      names.push_back(name_in(scope, node));
    }
  }

  void note_missing_rules(const onnx::NodeProto& node, const Scope& scope) {
    if (rules().find(target_of(node)) == nullptr && model_.function_of(node) == nullptr) {
      note_gap(node, scope, "");
    }
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      for (const onnx::NodeProto* inner : scheduler_.of(attribute.g()).nodes) {
        note_missing_rules(*inner, scope);
      }
    }
  }

  void refuse_gaps() {
    constexpr size_t kMostNames = 3;
    std::erase_if(gaps_, [](const auto& gap) { return gap.second.empty(); });
    std::string list;
    for (const auto& [what, names] : gaps_) {
      list += fmt::format("\n  {} ({}){}", one_line(what.first), counted(names.size(), "use"),
                          what.second.empty() ? "" : ": " + one_line(what.second));
      for (size_t index = 0; index < std::min(names.size(), kMostNames); ++index) {
        list += "\n    in " + one_line(names[index]);
      }
    }
    if (!gaps_.empty()) {
      throw Unsupported("the model uses {} that {} not supported:{}",
                        counted(gaps_.size(), "operator"), gaps_.size() == 1 ? "is" : "are", list);
    }
  }

  Builder& builder_;
  const Model& model_;
  Settlements& settlements_;
  Elements elements_;
  Scheduler scheduler_;
  const Scope* scope_ = nullptr;
  std::shared_ptr<const Origin> origin_;
  size_t region_depth_ = 0;
  int nesting_ = 0;
  int64_t emitted_ = 0;
  /// The nodes, by operator and reason.
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> gaps_;
  std::set<std::pair<const void*, std::string>> noted_;
};

}  // namespace

Wires import_graph(Builder& builder, const Model& model, const std::map<std::string, Wire>& inputs,
                   Settlements& settlements) {
  return GraphImporter(builder, model, settlements).run(inputs);
}

}  // namespace symtrace::from_onnx
