#include "runtime/tasks/tokenizer/text/trie.h"

#include <utility>

namespace symtrace::tasks::tokenizing {

void Trie::insert(std::string_view text, Token value) {
  Node node = kRoot;
  for (size_t at = 0; at < text.size();) {
    if (2 * edge_count_ >= edges_.size()) {
      grow();
    }
    const char32_t code = take(text, at);
    Edge& edge = edges_[slot_of(node, code)];
    if (edge.from == kNowhere) {
      edge = {node, code};
      ++edge_count_;
    }
    if (at == text.size()) {
      edge.value = value;
    } else if (edge.to == kNowhere) {
      edge.to = ++last_node_;
    }
    node = edge.to;
  }
}

Trie::Node Trie::node_of(std::string_view text) const {
  Node node = kRoot;
  for (size_t at = 0; at < text.size() && node != kNowhere;) {
    node = edges_[slot_of(node, take(text, at))].to;
  }
  return node;
}

void Trie::grow() {
  const std::vector<Edge> old = std::exchange(edges_, std::vector<Edge>(2 * edges_.size()));
  --shift_;
  for (const Edge& edge : old) {
    if (edge.from != kNowhere) {
      edges_[slot_of(edge.from, edge.code)] = edge;
    }
  }
}

}  // namespace symtrace::tasks::tokenizing
