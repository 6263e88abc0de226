#include "runtime/tasks/tokenizer/vocabulary.h"

#include <fmt/format.h>

#include <bit>

namespace symtrace::tasks::tokenizing {

Vocabulary::Vocabulary(Texts texts, std::vector<Token> ids)
    : texts_(std::move(texts)), ids_(std::move(ids)) {
  index_all();
}

void Vocabulary::add(std::string_view text, Token id) {
  texts_.push_back(text);
  ids_.push_back(id);
  if (2 * ids_.size() > slots_.size()) {
    index_all();
  } else {
    index(ids_.size() - 1);
  }
}

size_t Vocabulary::slot_of(std::string_view text) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = std::hash<std::string_view>()(text) & mask;
  while (slots_[slot] != kFree && texts_[slots_[slot]] != text) {
    slot = (slot + 1) & mask;
  }
  return slot;
}

void Vocabulary::index(uint32_t entry) {
  const std::string_view text = texts_[entry];
  uint32_t& slot = slots_[slot_of(text)];
  distinct_texts_ += slot == kFree;
  slot = entry;
  const Token id = ids_[entry];
  shares_ids_ |= has(id);
  if (static_cast<size_t>(id) >= entries_.size()) {
    entries_.resize(id + 1, kFree);
  }
  entries_[id] = entry;
  longest_ = std::max(longest_, text.size());
}

void Vocabulary::index_all() {
  slots_.assign(std::bit_ceil(2 * ids_.size() + 1), kFree);
  entries_.clear();
  distinct_texts_ = 0;
  for (uint32_t entry = 0; entry < ids_.size(); ++entry) {
    index(entry);
  }
}

Trie Vocabulary::trie() const {
  Trie trie;
  for (size_t entry = 0; entry < ids_.size(); ++entry) {
    trie.insert(texts_[entry], ids_[entry]);
  }
  return trie;
}

std::array<Token, 256> Vocabulary::byte_tokens() const {
  std::array<Token, 256> tokens{};
  for (size_t byte = 0; byte < tokens.size(); ++byte) {
    tokens[byte] = find(fmt::format("<0x{:02X}>", byte));
  }
  return tokens;
}

}  // namespace symtrace::tasks::tokenizing
