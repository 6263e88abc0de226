// Loads and freezes a TorchScript module, and describes its `forward` as JSON.
//
// The answer has `arguments`, `self` (what freezing left of the module), `tensors` (the weights, by
// address) and `body`. A block has `in`, `nodes` and `out`, with values by number.
#include <ATen/core/ivalue.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/passes/freeze_module.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/library.h>

#include <bit>
#include <istream>

#include "runtime/torch/module.h"

namespace symtrace::libtorch {
namespace {

namespace jit = torch::jit;

/// A stream over bytes that are already in memory.
class MemoryBuffer : public std::streambuf {
 public:
  MemoryBuffer(char* bytes, size_t count) { setg(bytes, bytes, bytes + count); }

 private:
  pos_type seekoff(off_type offset, std::ios_base::seekdir from,
                   std::ios_base::openmode mode) override {
    const char* base =
        from == std::ios_base::beg ? eback() : (from == std::ios_base::cur ? gptr() : egptr());
    return seekpos(base - eback() + offset, mode);
  }
  pos_type seekpos(pos_type position, std::ios_base::openmode /*mode*/) override {
    if (position < 0 || position > egptr() - eback()) {
      return -1;
    }
    setg(eback(), eback() + position, egptr());
    return position;
  }
};

std::string kind_of(const c10::TypePtr& type) {
  static const std::map<c10::TypeKind, const char*> kKinds = {
      {c10::TypeKind::TensorType, "tensor"},    {c10::TypeKind::IntType, "int"},
      {c10::TypeKind::SymIntType, "int"},       {c10::TypeKind::FloatType, "float"},
      {c10::TypeKind::BoolType, "bool"},        {c10::TypeKind::NumberType, "number"},
      {c10::TypeKind::StringType, "str"},       {c10::TypeKind::ListType, "list"},
      {c10::TypeKind::TupleType, "tuple"},      {c10::TypeKind::DictType, "dict"},
      {c10::TypeKind::OptionalType, "optional"}};
  return kKinds.contains(type->kind()) ? kKinds.at(type->kind()) : type->annotation_str();
}

/// The tensors of a traced function have the example's element types and sizes.
Json describe_type(const c10::TypePtr& type) {
  Json found = {
      {"kind", kind_of(type)}, {"text", type->annotation_str()}, {"items", Json::array()}};
  const auto tensor = type->cast<c10::TensorType>();
  if (tensor && tensor->scalarType() && tensor->sizes().concrete_sizes()) {
    found["dtype"] = dtype_name(tensor->scalarType().value());
    found["shape"] = tensor->sizes().concrete_sizes().value();
  } else if (const auto optional = type->cast<c10::OptionalType>()) {
    found["items"].push_back(describe_type(optional->getElementType()));
  } else if (!type->cast<c10::ClassType>()) {
    for (const c10::TypePtr& inner : type->containedTypes()) {
      found["items"].push_back(describe_type(inner));
    }
  }
  return found;
}

class GraphDescriber {
 public:
  Json tensors = Json::array();

  /// `is_constant` says that nothing writes to it.
  Json value(const c10::IValue& given, const std::string& name, bool is_constant) {
    if (given.isNone() || given.isBool() || given.isInt()) {
      return given.isNone() ? Json()
                            : (given.isBool() ? Json(given.toBool()) : Json(given.toInt()));
    }
    if (given.isString() || given.isDevice()) {
      return given.isString() ? given.toStringRef() : "cpu";
    }
    if (given.isDouble()) {
      return {{"kind", "float"}, {"bits", std::bit_cast<uint64_t>(given.toDouble())}};
    }
    if (given.isTensor()) {
      return tensor(given.toTensor(), name, is_constant);
    }
    Json found = {{"kind", given.isObject() ? "object" : kind_of(given.type())},
                  {"items", Json::array()}};
    const auto add = [&](const c10::IValue& item, const std::string& key) {
      found["items"].push_back(value(item, name + "." + key, is_constant));
    };
    if (given.isList() || given.isTuple()) {
      for (const c10::IValue& item :
           given.isList() ? given.toListRef() : given.toTupleRef().elements().asArrayRef()) {
        add(item, std::to_string(found["items"].size()));
      }
    } else if (given.isGenericDict()) {
      for (const auto& entry : given.toGenericDict()) {
        add(entry.value(), std::to_string(found["items"].size()));
        found["keys"].push_back(value(entry.key(), name, is_constant));
      }
    } else if (given.isObject()) {
      const auto& object = given.toObjectRef();
      for (size_t slot = 0; slot < object.slots().size(); ++slot) {
        found["keys"].push_back(object.type()->getAttributeName(slot));
        add(object.getSlot(slot), object.type()->getAttributeName(slot));
      }
    }
    return found;
  }

  Json block(const jit::Block* given) {
    Json nodes = Json::array();
    for (const jit::Node* each : given->nodes()) {
      nodes.push_back(node(each));
    }
    return {{"in", numbers(given->inputs())}, {"nodes", nodes}, {"out", numbers(given->outputs())}};
  }

 private:
  static Json numbers(c10::ArrayRef<const jit::Value*> values) {
    Json all = Json::array();
    for (const jit::Value* each : values) {
      all.push_back(each->unique());
    }
    return all;
  }

  Json tensor(const at::Tensor& given, std::string key, bool is_constant) {
    if (!given.defined()) {
      return nullptr;
    }
    const c10::ScalarType type = given.scalar_type();
    if (is_constant && given.dim() == 0 &&
        (type == at::kLong || type == at::kDouble)) {  // a traced Python number
      return {{"kind", "number_tensor"},
              {"dtype", dtype_name(type)},
              {"value", value(given.item(), key, true)}};
    }
    const auto [known, is_new] = keys_.try_emplace(given.unsafeGetTensorImpl());
    if (is_new) {
      key = key.starts_with("self.") ? key.substr(key.find('.') + 1) : key;
      while (!taken_.insert(key).second) {
        key += "_";
      }
      known->second = key;
      if (given.layout() == at::kStrided && given.is_cpu() && !given.is_neg() && !given.is_conj()) {
        tensors.push_back({{"key", key},
                           {"dtype", dtype_name(type)},
                           {"shape", given.sizes().vec()},
                           {"strides", given.strides().vec()},
                           {"data", reinterpret_cast<uintptr_t>(given.const_data_ptr())},
                           {"storage", reinterpret_cast<uintptr_t>(given.storage().data())}});
      }
    }
    return {{"kind", "tensor"}, {"key", known->second}};
  }

  static std::string place_of(const jit::Node* given) {
    std::string path;
    if (const auto stack = given->callstack()) {
      for (const auto& frame : (*stack)->vec()) {
        const auto& module = std::get<2>(frame);
        path += module && !module->instance_name().empty() && module->instance_name() != "SELF"
                    ? (path.empty() ? "in " : ".") + module->instance_name()
                    : "";
      }
    }
    const auto where = given->sourceRange().file_line_col();
    if (!where) {
      return path;
    }
    const std::string& file = std::get<0>(*where);
    return path + (path.empty() ? "at " : " at ") + file.substr(file.rfind('/') + 1) + ":" +
           std::to_string(std::get<1>(*where));
  }

  Json node(const jit::Node* given) {
    const std::string name = given->kind().toUnqualString();
    const c10::FunctionSchema* schema = given->maybeSchema();
    const std::string overload =
        schema != nullptr && !schema->overload_name().empty() ? "." + schema->overload_name() : "";
    const int count = counts_[name]++;
    Json found = {{"kind", given->kind().toQualString()},
                  {"target", given->kind().ns().toUnqualString() + ("." + name) + overload},
                  {"name", count == 0 ? name : name + "_" + std::to_string(count)},
                  {"in", numbers(given->inputs())},
                  {"out", numbers(given->outputs())}};
    if (given->kind() == jit::prim::Constant) {
      const jit::Value* output = given->output();
      found["value"] = value(jit::toIValue(output).value_or(c10::IValue()),
                             output->hasDebugName() ? output->debugName() : "constant", true);
      return found;
    }
    found["place"] = place_of(given);
    if (given->hasAttribute(jit::attr::name)) {
      found["attribute"] = given->s(jit::attr::name);
    }
    if (given->kind() == jit::prim::isinstance) {
      for (const c10::TypePtr& type : given->tys(jit::attr::types)) {
        found["types"].push_back(type->annotation_str());
      }
    }
    if (!given->outputs().empty()) {
      describe_output(given->outputs()[0], found);
    }
    for (size_t index = 0;
         schema != nullptr && !schema->is_vararg() && index < given->inputs().size(); ++index) {
      const c10::Argument& parameter = schema->arguments().at(index);
      const std::optional<c10::IValue> constant = jit::toIValue(given->inputs()[index]);
      Json& described = found["parameters"][index] = {{"name", parameter.name()}};
      if (constant && !constant->isTensor() && parameter.default_value() &&
          constant->tagKind() == parameter.default_value()->tagKind() &&
          *constant == *parameter.default_value()) {
        described["is_default"] = true;
      }
    }
    for (const jit::Block* inner : given->blocks()) {
      found["blocks"].push_back(block(inner));
    }
    return found;
  }

  static void describe_output(const jit::Value* output, Json& found) {
    found["gives"] = kind_of(output->type());
    if (const auto tuple = output->type()->cast<c10::TupleType>(); tuple && tuple->schema()) {
      for (const c10::Argument& field : tuple->schema()->arguments()) {
        found["fields"].push_back(field.name());
      }
    }
    for (const jit::Use& use : output->uses()) {
      if (use.user->kind() == jit::prim::ListUnpack &&
          use.user->owningBlock() == output->node()->owningBlock()) {
        found["unpacked"] = use.user->outputs().size();
      }
    }
  }

  std::map<const void*, std::string> keys_;
  std::set<std::string> taken_;
  std::map<std::string, int> counts_;
};

/// LibTorch loads no script whose operators it lacks the schemas of. symtrace has rules for these.
void declare_torchvision() {
  constexpr const char* kSchemas[] = {
      "nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor",
      "roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
      "SymInt pooled_width, int sampling_ratio, bool aligned) -> Tensor",
      "roi_pool(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
      "SymInt pooled_width) -> (Tensor, Tensor)",
      "deform_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, "
      "SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h, "
      "SymInt dilation_w, SymInt groups, SymInt offset_groups, bool use_mask) -> Tensor"};
  if (c10::Dispatcher::singleton().findSchema({"torchvision::nms", ""})) {
    return;
  }
  static auto& library = *new torch::Library(torch::Library::FRAGMENT, "torchvision", std::nullopt,
                                             __FILE__, __LINE__);
  for (const char* schema : kSchemas) {
    library.def(schema);
  }
}

}  // namespace

Json describe_script(const Json& question) {
  declare_torchvision();
  static auto& kept = *new std::vector<jit::Module>;
  MemoryBuffer buffer(reinterpret_cast<char*>(question.at("script").get<uintptr_t>()),
                      question.at("bytes").get<size_t>());
  std::istream stream(&buffer);
  jit::ExtraFilesMap extra_files;
  jit::Module module =
      jit::import_ir_module(std::make_shared<jit::CompilationUnit>(), stream, at::kCPU, extra_files,
                            true, question.at("is_traced").get<bool>());
  const std::shared_ptr<jit::Graph> original = module.get_method("forward").graph();
  const bool was_training = module.hasattr("training") && module.is_training();
  if (module.hasattr("training")) {  // or it is frozen already
    module.eval();
    module = jit::freeze_module(module);
  }
  kept.push_back(module);

  GraphDescriber describer;
  const jit::Method forward = module.get_method("forward");
  Json arguments = Json::array();
  for (const c10::Argument& argument :
       c10::ArrayRef(forward.function().getSchema().arguments()).slice(1)) {
    const size_t index = arguments.size();
    arguments.push_back({{"name", argument.name()},
                         {"type", describe_type(original->inputs().at(index + 1)->type())}});
    if (argument.default_value()) {
      arguments[index]["default"] =
          describer.value(*argument.default_value(), argument.name(), true);
    }
  }
  Json answer = {{"arguments", arguments},
                 {"was_training", was_training && !question.at("is_traced").get<bool>()},
                 {"self", describer.value(module._ivalue(), "self", false)}};
  answer["body"] = describer.block(forward.graph()->block());
  answer["tensors"] = describer.tensors;
  return answer;
}

}  // namespace symtrace::libtorch
