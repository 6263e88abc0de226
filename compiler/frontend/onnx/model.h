// An ONNX file, parsed: its graph, its functions, and a key for each of its constants.
#pragma once

#include <onnx.pb.h>

#include "compiler/frontend/onnx/constants.h"

namespace symtrace::from_onnx {

template <class Proto>
using Repeated = google::protobuf::RepeatedPtrField<Proto>;

/// The version of each domain's operator set. ONNX's own domain is "".
using OperatorSets = std::map<std::string, int64_t>;

/// What has been read, or else why it cannot be. That matters only if it is used.
struct Constant {
  std::string key;
  WeightData data;
  ElementType type;
  std::string problem;
};

struct LocalFunction {
  const onnx::FunctionProto* proto = nullptr;
  OperatorSets sets;
  std::deque<onnx::AttributeProto> defaults;
};

class Model {
 public:
  /// Throws BadInput, or Unsupported past a limit.
  explicit Model(const MappedFile& file);

  const onnx::GraphProto& graph() const { return proto_->graph(); }
  const OperatorSets& sets() const { return sets_; }
  /// The function that `node` calls, or null.
  const LocalFunction* function_of(const onnx::NodeProto& node) const;
  /// Of an initializer, or of an attribute that holds a tensor or numbers.
  const Constant* constant_of(const void* proto) const;
  /// With the weights, and the files that they lie in.
  Metadata metadata() const;

 private:
  template <class Read>
  void add_constant(const void* proto, const std::string& name, int64_t type, Read read);
  void index_graph(const onnx::GraphProto& graph);
  void index_nodes(const Repeated<onnx::NodeProto>& nodes);
  void index_attribute(const onnx::AttributeProto& attribute, const std::string& name);

  std::filesystem::path path_;
  std::shared_ptr<onnx::ModelProto> proto_ = std::make_shared<onnx::ModelProto>();
  ConstantReader reader_;
  OperatorSets sets_;
  std::map<std::tuple<std::string, std::string, std::string>, LocalFunction> functions_;
  std::unordered_map<const void*, Constant> constants_;
  std::unordered_map<std::string, int> uses_of_key_;
};

/// With "" for "ai.onnx".
std::string domain_of(const std::string& written);

}  // namespace symtrace::from_onnx
