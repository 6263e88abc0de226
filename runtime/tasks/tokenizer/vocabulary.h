// The texts of tokens, by id and the other way round.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "runtime/tasks/tokenizer/text/trie.h"

namespace symtrace::tasks::tokenizing {

/// In bytes. Matching takes a step for each character of a token at each place in a text.
constexpr size_t kLongestToken = 1 << 14;

/// Many short texts in one allocation.
class Texts {
 public:
  void push_back(std::string_view text) {
    bytes_ += text;
    ends_.push_back(bytes_.size());
  }

  size_t size() const { return ends_.size() - 1; }

  std::string_view operator[](size_t index) const {
    return {bytes_.data() + ends_[index], ends_[index + 1] - ends_[index]};
  }

 private:
  std::string bytes_;
  std::vector<uint32_t> ends_{0};
};

class Vocabulary {
 public:
  Vocabulary() = default;
  /// One id for each text. Where a text or an id comes twice, the later entry holds.
  Vocabulary(Texts texts, std::vector<Token> ids);

  void add(std::string_view text, Token id);

  Token find(std::string_view text) const {
    const uint32_t entry = slots_[slot_of(text)];
    return entry == kFree ? kNoToken : ids_[entry];
  }

  bool has(Token id) const { return static_cast<size_t>(id) < end() && entries_[id] != kFree; }
  std::string_view text_of(Token id) const { return has(id) ? texts_[entries_[id]] : ""; }

  /// One more than the greatest id.
  size_t end() const { return entries_.size(); }
  size_t distinct_texts() const { return distinct_texts_; }
  bool shares_ids() const { return shares_ids_; }
  /// In bytes.
  size_t longest() const { return longest_; }

  Trie trie() const;
  /// The ids of <0x00> to <0xFF>.
  std::array<Token, 256> byte_tokens() const;

 private:
  static constexpr uint32_t kFree = UINT32_MAX;

  size_t slot_of(std::string_view text) const;
  void index(uint32_t entry);
  void index_all();

  Texts texts_;
  std::vector<Token> ids_;
  /// Numbers of entries: by the hash of their text, and by id.
  std::vector<uint32_t> slots_{kFree};
  std::vector<uint32_t> entries_;
  size_t distinct_texts_ = 0;
  size_t longest_ = 0;
  bool shares_ids_ = false;
};

}  // namespace symtrace::tasks::tokenizing
