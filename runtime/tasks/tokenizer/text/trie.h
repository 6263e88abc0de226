// Finds the tokens that a text starts with.
#pragma once

#include <vector>

#include "runtime/tasks/base/token.h"
#include "runtime/tasks/tokenizer/text/utf8.h"

namespace symtrace::tasks::tokenizing {

constexpr Token kNoToken = -1;

/// Its edges are characters, and all lie in one hash table: that is quick to build, and takes a
/// third of the steps of a trie of bytes on most scripts.
class Trie {
 public:
  using Node = uint32_t;
  static constexpr Node kRoot = 1;
  static constexpr Node kNowhere = 0;

  /// A later value replaces an earlier one. The empty text is never found.
  void insert(std::string_view text, Token value);
  Node node_of(std::string_view text) const;

  /// Calls `found(length, value)` for each start of `text` that has a value, the shortest first.
  template <class Found>
  void for_each_prefix(std::string_view text, const Found& found, Node node = kRoot) const {
    for (size_t at = 0; at < text.size();) {
      const Edge& edge = edges_[slot_of(node, take(text, at))];
      if (edge.value != kNoToken) {
        found(at, edge.value);
      }
      if ((node = edge.to) == kNowhere) {
        return;
      }
    }
  }

  struct Prefix {
    size_t length = 0;
    Token value = kNoToken;
  };

  Prefix longest_prefix(std::string_view text, Node node = kRoot) const {
    Prefix longest;
    for_each_prefix(
        text,
        [&](size_t length, Token value) {
          longest = {length, value};
        },
        node);
    return longest;
  }

 private:
  struct Edge {
    /// A free slot comes from nowhere.
    Node from = kNowhere;
    char32_t code = 0;
    /// A leaf leads nowhere, which saves the look-up that would fail.
    Node to = kNowhere;
    Token value = kNoToken;
  };

  /// The edge's slot, or a free one.
  size_t slot_of(Node from, char32_t code) const {
    size_t slot = ((uint64_t{from} << 21 | code) * 0x9E3779B97F4A7C15) >> shift_;
    while (edges_[slot].from != kNowhere &&
           (edges_[slot].from != from || edges_[slot].code != code)) {
      slot = (slot + 1) & (edges_.size() - 1);
    }
    return slot;
  }

  void grow();

  std::vector<Edge> edges_{16};
  int shift_ = 60;
  size_t edge_count_ = 0;
  Node last_node_ = kRoot;
};

}  // namespace symtrace::tasks::tokenizing
