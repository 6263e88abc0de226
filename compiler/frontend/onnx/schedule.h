// Which nodes of a graph are needed, and in what order. Tools leave both dead and unsorted ones.
#pragma once

#include <unordered_set>

#include "compiler/frontend/onnx/model.h"

namespace symtrace::from_onnx {

struct Schedule {
  /// In the file's order, as far as that is possible.
  std::vector<const onnx::NodeProto*> nodes;
  /// The names that the outputs, those nodes or their subgraphs read.
  std::unordered_set<std::string_view> used;
};

class Scheduler {
 public:
  /// These throw BadInput for a cycle, or a name that two nodes define.
  const Schedule& of(const onnx::GraphProto& graph);
  const Schedule& of(const onnx::FunctionProto& function);

 private:
  Schedule make(const Repeated<onnx::NodeProto>& nodes, std::vector<std::string_view> outputs);
  std::vector<std::string_view> reads_of(const onnx::NodeProto& node);

  std::map<const void*, Schedule> schedules_;
};

}  // namespace symtrace::from_onnx
