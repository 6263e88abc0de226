// Gives pages to texts, shares those with equal contents, and remembers them when the texts end.
#pragma once

#include "runtime/tasks/scheduler/paged/page_pool.h"
#include "runtime/tasks/scheduler/paged/prefix_tree.h"
#include "runtime/tasks/scheduler/paged/state_cache.h"

namespace symtrace::tasks::scheduling {

/// The pages of one text. A PageCache fills it, and must be given it back.
struct PageTable {
  /// There may be more than the tokens need.
  std::vector<Page> pages;
  /// The tokens whose keys and values they hold.
  size_t length = 0;
  /// Those of them in the page that is not full. The pages before that one are in the tree.
  std::vector<Token> tail;
  /// Texts of one family give the same keys and values for the same tokens.
  uint64_t family = 0;

  /// Only for a model with states: all the tokens, the state after `state_length` of them, and the
  /// slot that the next step writes.
  std::vector<Token> text;
  State state;
  size_t state_length = 0;
  State next_state;
  /// How many tokens an earlier text shared with it when it was opened.
  size_t shared_length = 0;
};

/// How many pages and states there may be, and how many before any is forgotten.
struct CacheSizes {
  size_t most_pages = 0;
  size_t easy_pages = 0;
  size_t most_states = 0;
  size_t kept_states = 0;
};

class PageCache {
 public:
  PageCache(const CacheMemory& memory, const PageLayout& layout, const CacheSizes& sizes);

  /// The pages that no text holds.
  size_t available() const { return most_pages_ - held_; }

  /// Holds the longest known prefix of the tokens.
  PageTable open(uint64_t family, Tokens ids);
  /// Another text with the same past.
  PageTable fork(const PageTable& table);
  /// How many available pages `make_room` would take.
  size_t lacking(const PageTable& table, size_t length) const;
  /// Gives the text pages of its own, to write to up to `length`. False if too few are available.
  bool make_room(PageTable& table, size_t length);
  /// Says that a step has written these tokens. Others can find each page that they fill.
  void append(PageTable& table, Tokens tokens);
  /// Says that a step has taken the state to `length`, which may be past the tokens that are kept.
  void advance_state(PageTable& table, size_t length) const;
  /// Lets others find the tail too.
  void publish_tail(const PageTable& table);
  /// And the state, if it is that of all the tokens.
  void publish_state(const PageTable& table);
  /// Its full pages are remembered until their room is needed.
  void close(PageTable& table);

  void add_arguments(std::vector<Input>& inputs) { pool_.add_arguments(inputs); }
  void add_states(std::vector<Input>& inputs) { states_.add_arguments(inputs); }

 private:
  static constexpr Page kNone = PrefixTree::kRoot;

  struct Use {
    /// How many tables have the page.
    uint32_t holders = 0;
    /// Its neighbours among the idle pages, which are those in the tree with no holder.
    Page older = kNone;
    Page newer = kNone;
  };

  static PrefixTree::Parent parent_at(const PageTable& table, size_t index) {
    return {index == 0 ? PrefixTree::kRoot : table.pages[index - 1], table.family};
  }
  bool has_states() const { return !layout_.states.empty(); }
  PageTable open_pages(uint64_t family, Tokens ids);
  Page take();
  void hold(Page page);
  void release(Page page);
  void unlink(Page page);
  /// Gives the page in the tree that has these tokens, which may be an earlier one.
  Page publish(const PageTable& table, size_t index);

  const PageLayout& layout_;
  size_t most_pages_;
  size_t easy_pages_;
  PagePool pool_;
  StateCache states_;
  PrefixTree tree_;
  std::vector<Use> uses_;
  size_t held_ = 0;
  /// A text holds all the parents of its pages, and releases from its end. So the oldest idle page
  /// has no child.
  Page oldest_ = kNone;
  Page newest_ = kNone;
};

}  // namespace symtrace::tasks::scheduling
