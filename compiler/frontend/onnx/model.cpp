#include "compiler/frontend/onnx/model.h"

#include <newer_fields.pb.h>

#include "compiler/support/text.h"

namespace symtrace::from_onnx {
namespace {

using Attribute = onnx::AttributeProto;

OperatorSets sets_in(const Repeated<onnx::OperatorSetIdProto>& imports, OperatorSets sets = {}) {
  for (const auto& set : imports) {
    sets[domain_of(set.domain())] = set.version();
  }
  return sets;
}

template <class Newer, class Proto>
Newer newer_fields_of(const Proto& proto) {
  Newer newer;
  if (!newer.ParseFromString(proto.SerializeAsString())) {
    throw BadInput("one of its functions is damaged");
  }
  return newer;
}

template <class Number>
WeightData numbers_as_weight(const Number* numbers, const std::vector<int64_t>& sizes) {
  const size_t bytes = (sizes.empty() ? 1 : sizes[0]) * sizeof(Number);
  return dense_weight(std::is_integral_v<Number> ? DType::I64 : DType::F32, sizes,
                      bytes == 0 ? "" : std::string(reinterpret_cast<const char*>(numbers), bytes));
}

}  // namespace

std::string domain_of(const std::string& written) {
  return written == "ai.onnx" ? "" : written;
}

Model::Model(const MappedFile& file) : path_(file.path()), reader_(path_, proto_) {
  const std::string_view bytes = file.bytes();
  if (bytes.size() > INT32_MAX) {
    throw BadInput(
        "it is over 2 GB, which protobuf cannot read; save it with save_as_external_data=True");
  }
  if (!proto_->ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    throw BadInput("it is cut short or damaged, or its graphs are nested over 30 deep");
  }
  if (!proto_->has_graph() || proto_->opset_import().empty()) {
    throw BadInput("it has no {}; it may be cut short",
                   proto_->has_graph() ? "operator set" : "graph");
  }
  sets_ = sets_in(proto_->opset_import());
  index_graph(graph());
  for (const onnx::FunctionProto& proto : proto_->functions()) {
    const auto newer = newer_fields_of<NewerFunction>(proto);
    LocalFunction& function =
        functions_[{domain_of(proto.domain()), proto.name(), newer.overload()}];
    if (std::exchange(function.proto, &proto) != nullptr) {
      throw BadInput("it has two functions called '{}'", one_line(proto.name()));
    }
    function.sets = sets_in(proto.opset_import(), sets_);
    for (const std::string& text : newer.defaults()) {
      if (!function.defaults.emplace_back().ParseFromString(text)) {
        throw BadInput("its function '{}' is damaged", one_line(proto.name()));
      }
      index_attribute(function.defaults.back(), function.defaults.back().name());
    }
    index_nodes(proto.node());
  }
}

template <class Read>
void Model::add_constant(const void* proto, const std::string& name, int64_t type, Read read) {
  Constant& constant = constants_[proto];
  // Subgraphs and functions may use one name for different tensors.
  for (constant.key = name; ++uses_of_key_[constant.key] > 1;) {
    constant.key = fmt::format("{}#{}", name, uses_of_key_[name]++);
  }
  try {
    constant.type = element_type(type);
    constant.data = read();
    constant.data.is_replaceable = false;
  } catch (const Unsupported& error) {
    constant.problem = error.what();
  } catch (const BadInput& error) {
    throw BadInput("the tensor '{}': {}", one_line(name), error.what());
  }
}

void Model::index_graph(const onnx::GraphProto& graph) {
  for (const auto& tensor : graph.initializer()) {
    add_constant(&tensor, tensor.name(), tensor.data_type(), [&] { return reader_.read(tensor); });
  }
  for (const auto& sparse : graph.sparse_initializer()) {
    add_constant(&sparse, sparse.values().name(), sparse.values().data_type(),
                 [&] { return reader_.read(sparse); });
  }
  index_nodes(graph.node());
}

void Model::index_nodes(const Repeated<onnx::NodeProto>& nodes) {
  for (const onnx::NodeProto& node : nodes) {
    for (const Attribute& attribute : node.attribute()) {
      index_attribute(attribute, node.output().empty() ? node.name() : node.output(0));
    }
  }
}

void Model::index_attribute(const Attribute& attribute, const std::string& name) {
  const auto add_numbers = [&](const auto* numbers, const std::vector<int64_t>& sizes) {
    const bool is_whole = std::is_integral_v<std::remove_cvref_t<decltype(*numbers)>>;
    add_constant(&attribute, name, is_whole ? onnx::TensorProto::INT64 : onnx::TensorProto::FLOAT,
                 [&] { return numbers_as_weight(numbers, sizes); });
  };
  const float real = attribute.f();
  const int64_t whole = attribute.i();
  if (attribute.has_g()) {
    index_graph(attribute.g());
  } else if (attribute.has_t()) {
    add_constant(&attribute, name, attribute.t().data_type(),
                 [&] { return reader_.read(attribute.t()); });
  } else if (attribute.has_sparse_tensor()) {
    add_constant(&attribute, name, attribute.sparse_tensor().values().data_type(),
                 [&] { return reader_.read(attribute.sparse_tensor()); });
  } else if (attribute.type() == Attribute::FLOATS) {
    add_numbers(attribute.floats().data(), {attribute.floats_size()});
  } else if (attribute.type() == Attribute::INTS) {
    add_numbers(attribute.ints().data(), {attribute.ints_size()});
  } else if (attribute.type() == Attribute::FLOAT) {
    add_numbers(&real, {});
  } else if (attribute.type() == Attribute::INT) {
    add_numbers(&whole, {});
  }
}

const LocalFunction* Model::function_of(const onnx::NodeProto& node) const {
  const std::string domain = domain_of(node.domain());
  auto found = functions_.lower_bound({domain, node.op_type(), ""});
  if (found != functions_.end() && std::get<1>(found->first) == node.op_type()) {
    found = functions_.find({domain, node.op_type(), newer_fields_of<NewerNode>(node).overload()});
    return found != functions_.end() ? &found->second : nullptr;
  }
  return nullptr;
}

const Constant* Model::constant_of(const void* proto) const {
  const auto found = constants_.find(proto);
  return found != constants_.end() ? &found->second : nullptr;
}

Metadata Model::metadata() const {
  Metadata metadata{.weights_path = path_, .other_files = reader_.files()};
  for (const auto& [proto, constant] : constants_) {
    if (constant.problem.empty()) {
      metadata.weights[constant.key] = constant.data;
    }
  }
  return metadata;
}

}  // namespace symtrace::from_onnx
