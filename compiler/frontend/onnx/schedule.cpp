#include "compiler/frontend/onnx/schedule.h"

#include <queue>

#include "compiler/support/text.h"

namespace symtrace::from_onnx {

const Schedule& Scheduler::of(const onnx::GraphProto& graph) {
  if (!schedules_.contains(&graph)) {
    std::vector<std::string_view> outputs;
    for (const auto& output : graph.output()) {
      outputs.emplace_back(output.name());
    }
    schedules_.emplace(&graph, make(graph.node(), outputs));
  }
  return schedules_.at(&graph);
}

const Schedule& Scheduler::of(const onnx::FunctionProto& function) {
  if (!schedules_.contains(&function)) {
    schedules_.emplace(&function,
                       make(function.node(), {function.output().begin(), function.output().end()}));
  }
  return schedules_.at(&function);
}

std::vector<std::string_view> Scheduler::reads_of(const onnx::NodeProto& node) {
  std::vector<std::string_view> names(node.input().begin(), node.input().end());
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (!attribute.has_g()) {
      continue;
    }
    std::unordered_set<std::string_view> outer = of(attribute.g()).used;
    for (const auto& input : attribute.g().input()) {
      outer.erase(input.name());
    }
    for (const auto& initializer : attribute.g().initializer()) {
      outer.erase(initializer.name());
    }
    for (const auto& inner : attribute.g().node()) {
      for (const std::string& output : inner.output()) {
        outer.erase(output);
      }
    }
    names.insert(names.end(), outer.begin(), outer.end());
  }
  return names;
}

Schedule Scheduler::make(const Repeated<onnx::NodeProto>& nodes,
                         std::vector<std::string_view> outputs) {
  std::unordered_map<std::string_view, int> producers;
  for (int index = 0; index < nodes.size(); ++index) {
    for (const std::string& name : nodes[index].output()) {
      if (!name.empty() && !producers.emplace(name, index).second) {
        throw BadInput("two nodes give '{}'", one_line(name));
      }
    }
  }
  Schedule schedule;
  std::map<int, int> waits;  // for how many nodes each needed one
  std::vector<std::vector<int>> readers(nodes.size());
  for (std::vector<std::string_view> pending = std::move(outputs); !pending.empty();) {
    const auto producer = producers.find(*schedule.used.insert(pending.back()).first);
    pending.pop_back();
    if (producer == producers.end() || !waits.emplace(producer->second, 0).second) {
      continue;
    }
    for (const std::string_view name : reads_of(nodes[producer->second])) {
      pending.push_back(name);
      if (const auto earlier = producers.find(name); earlier != producers.end()) {
        readers[earlier->second].push_back(producer->second);
        ++waits[producer->second];
      }
    }
  }
  schedule.used.erase("");
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (const auto& [index, count] : waits) {
    if (count == 0) {
      ready.push(index);
    }
  }
  while (!ready.empty()) {
    const int index = ready.top();
    ready.pop();
    schedule.nodes.push_back(&nodes[index]);
    for (const int reader : readers[index]) {
      if (--waits[reader] == 0) {
        ready.push(reader);
      }
    }
  }
  for (const auto& [index, count] : waits) {
    if (count != 0) {
      throw BadInput("its node '{}' follows from a cycle", one_line(nodes[index].name()));
    }
  }
  return schedule;
}

}  // namespace symtrace::from_onnx
