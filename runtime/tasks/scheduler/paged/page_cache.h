// Gives pages to texts, shares those with equal contents, and remembers them when the texts end.
#pragma once

#include "runtime/tasks/scheduler/paged/page_pool.h"
#include "runtime/tasks/scheduler/paged/prefix_tree.h"

namespace symtrace::tasks::scheduling {

/// The pages of one text. A PageCache fills it, and must be given it back.
struct PageTable {
  /// There may be more than the tokens need.
  std::vector<Page> pages;
  /// The tokens whose keys and values they hold.
  size_t length = 0;
  /// Those of them in the page that is not full. The pages before that one are in the tree.
  std::vector<Token> tail;
};

class PageCache {
 public:
  /// Past `easy_pages`, it forgets before it grows.
  PageCache(const CacheMemory& memory, const PageLayout& layout, size_t most_pages,
            size_t easy_pages);

  /// The pages that no text holds.
  size_t available() const { return most_pages_ - held_; }

  /// Holds the longest known prefix of the tokens.
  PageTable open(Tokens ids);
  /// Another text with the same past.
  PageTable fork(const PageTable& table);
  /// How many available pages `make_room` would take.
  size_t lacking(const PageTable& table, size_t length) const;
  /// Gives the text pages of its own, to write to up to `length`. False if too few are available.
  bool make_room(PageTable& table, size_t length);
  /// Says that a step has written these tokens. Others can find each page that they fill.
  void append(PageTable& table, Tokens tokens);
  /// Lets others find the tail too.
  void publish_tail(const PageTable& table);
  /// Its full pages are remembered until their room is needed.
  void close(PageTable& table);

  void add_arguments(std::vector<Input>& inputs) { pool_.add_arguments(inputs); }

 private:
  static constexpr Page kNone = PrefixTree::kRoot;

  struct Use {
    /// How many tables have the page.
    uint32_t holders = 0;
    /// Its neighbours among the idle pages, which are those in the tree with no holder.
    Page older = kNone;
    Page newer = kNone;
  };

  Page parent_at(const PageTable& table, size_t index) const {
    return index == 0 ? PrefixTree::kRoot : table.pages[index - 1];
  }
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
  PrefixTree tree_;
  std::vector<Use> uses_;
  size_t held_ = 0;
  /// A text holds all the parents of its pages, and releases from its end. So the oldest idle page
  /// has no child.
  Page oldest_ = kNone;
  Page newest_ = kNone;
};

}  // namespace symtrace::tasks::scheduling
