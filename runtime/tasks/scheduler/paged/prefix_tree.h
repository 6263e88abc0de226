// Finds the page that holds some tokens after a known prefix.
#pragma once

#include <map>
#include <optional>

#include "runtime/tasks/base/token.h"
#include "runtime/tasks/scheduler/paged/layout.h"

namespace symtrace::tasks::scheduling {

/// Each page lies under the one that precedes it in a text. Only a full page has children, and no
/// page's tokens begin with all those of a sibling.
class PrefixTree {
 public:
  /// The parent of a text's first page.
  static constexpr Page kRoot = UINT32_MAX;

  /// Texts of different families share nothing.
  using Parent = std::pair<Page, uint64_t>;

  struct Match {
    Page page = kRoot;
    /// How many of the tokens it begins with, and how many it has.
    size_t common = 0;
    size_t size = 0;
  };

  /// The child of `parent` that has the most in common with the tokens.
  Match find(Parent parent, Tokens tokens) const;
  bool contains(Page page) const { return page < places_.size() && places_[page]; }
  /// No child of `parent` may begin with all the tokens. If the tokens begin with all of a child's,
  /// that one is erased, and given.
  std::optional<Page> insert(Parent parent, Tokens tokens, Page page);
  /// It must have no child.
  void erase(Page page);

 private:
  /// In this order siblings lie together, and those most like some tokens lie next to their place.
  using Key = std::pair<Parent, std::vector<Token>>;
  using Nodes = std::map<Key, Page>;

  Nodes nodes_;
  std::vector<std::optional<Nodes::iterator>> places_;
};

}  // namespace symtrace::tasks::scheduling
