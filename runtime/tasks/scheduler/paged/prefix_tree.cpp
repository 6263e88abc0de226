#include "runtime/tasks/scheduler/paged/prefix_tree.h"

#include <algorithm>

#include "runtime/tasks/scheduler/decoder.h"

namespace symtrace::tasks::scheduling {

PrefixTree::Match PrefixTree::find(Parent parent, Tokens tokens) const {
  Match best;
  const auto consider = [&](Nodes::const_iterator node) {
    const auto& [its_parent, its_tokens] = node->first;
    const size_t common = its_parent == parent ? common_length(tokens, its_tokens) : 0;
    if (common > best.common) {
      best = {node->second, common, its_tokens.size()};
    }
  };
  const auto next = nodes_.lower_bound({parent, {tokens.begin(), tokens.end()}});
  if (next != nodes_.end()) {
    consider(next);
  }
  if (next != nodes_.begin()) {
    consider(std::prev(next));
  }
  return best;
}

std::optional<Page> PrefixTree::insert(Parent parent, Tokens tokens, Page page) {
  places_.resize(std::max<size_t>(places_.size(), size_t{page} + 1));
  const auto place = nodes_.emplace(Key{parent, {tokens.begin(), tokens.end()}}, page).first;
  places_[page] = place;
  if (place == nodes_.begin()) {
    return std::nullopt;
  }
  const auto& [key, earlier] = *std::prev(place);
  if (key.first != parent || common_length(key.second, tokens) < key.second.size()) {
    return std::nullopt;
  }
  const Page outgrown = earlier;
  erase(outgrown);
  return outgrown;
}

void PrefixTree::erase(Page page) {
  nodes_.erase(*places_[page]);
  places_[page].reset();
}

}  // namespace symtrace::tasks::scheduling
