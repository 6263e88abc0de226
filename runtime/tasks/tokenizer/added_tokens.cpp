#include "runtime/tasks/tokenizer/added_tokens.h"

#include <map>

#include "runtime/tasks/tokenizer/text/characters.h"

namespace symtrace::tasks::tokenizing {
namespace {

bool touches_word(std::string_view text, size_t start, size_t end) {
  return (start > 0 && has(character_at(text, previous(text, start)), kWord)) ||
         (end < text.size() && has(character_at(text, end), kWord));
}

/// A token that comes twice has its first place and its last flags.
std::vector<Part> distinct_tokens(const Part& list) {
  std::vector<Part> parts;
  std::map<std::string_view, size_t> places;
  for (const Part& part : list.is_null() ? std::vector<Part>() : list.items()) {
    if (const std::string& text = part["content"].short_text(); !text.empty()) {
      const size_t place = places.emplace(text, parts.size()).first->second;
      (place < parts.size() ? parts[place] : parts.emplace_back(part)) = part;
    }
  }
  return parts;
}

}  // namespace

void AddedTokenFinder::add(std::string_view text, const AddedToken& token) {
  if (trie_.longest_prefix(text).length == text.size()) {
    return;
  }
  trie_.insert(text, static_cast<Token>(tokens_.size()));
  tokens_.push_back(token);
  if (!std::exchange(is_first_byte_[static_cast<uint8_t>(text[0])], true)) {
    first_bytes_ += text[0];
  }
}

size_t AddedTokenFinder::next_candidate(std::string_view text, size_t at) const {
  if (first_bytes_.size() < 2) {
    return first_bytes_.empty() ? text.size() : text.find(first_bytes_[0], at);
  }
  while (at < text.size() && !is_first_byte_[static_cast<uint8_t>(text[at])]) {
    ++at;
  }
  return at;
}

void AddedTokenFinder::split(Piece piece, bool skips_special,
                             const std::function<void(Piece, Token)>& found) const {
  const std::string_view text = piece.text;
  size_t done = 0;
  size_t spaces_end = 0;  // a token of white space may lie in what the last one took in
  for (size_t at = 0; (at = next_candidate(text, at)) < text.size();) {
    const auto [length, place] = trie_.longest_prefix(text.substr(at));
    size_t start = at;
    at += std::max<size_t>(length, 1);
    if (length == 0) {
      continue;
    }
    const AddedToken& token = tokens_[place];
    if ((skips_special && token.is_special) ||
        (token.is_single_word && touches_word(text, start, at))) {
      continue;
    }
    if (token.strips_left) {
      start = done + start_of_last_spaces(text.substr(done, std::max(start, done) - done));
    }
    if (token.strips_right) {
      spaces_end = end_of_spaces(text, std::max(at, spaces_end));
    }
    const size_t end = token.strips_right ? spaces_end : at;
    if (done < start) {
      found(piece.slice(done, start), kNoToken);
    }
    if (start < end) {
      found(piece.slice(start, end), token.id);
    }
    done = end;
  }
  if (done < text.size()) {
    found(piece.slice(done, text.size()), kNoToken);
  }
}

AddedTokens::AddedTokens(const Part& list, const Vocabulary& model, size_t model_size,
                         const Normalizers& normalizers) {
  std::vector<Part> parts = distinct_tokens(list);
  // The package numbers them afresh, whatever ids the file gives.
  auto next = static_cast<Token>(model_size);
  for (const Part& part : parts) {
    const std::string& text = part["content"].text();
    const Token known = model.find(text);
    const Token id = known != kNoToken ? known : next++;
    vocabulary_.add(text, id);
    is_special_.resize(vocabulary_.end());
    is_special_[id] = part["special"].flag();
  }
  std::stable_partition(parts.begin(), parts.end(),
                        [](const Part& part) { return part["special"].flag(); });
  std::array<Buffer, 2> buffers;
  for (const Part& part : parts) {
    const std::string& text = part["content"].text();
    const AddedToken token{vocabulary_.find(text), part["special"].flag(),
                           part["single_word"].flag(), part["lstrip"].flag(),
                           part["rstrip"].flag()};
    const bool is_normalized = part["normalized"].flag();
    const std::string_view sought = is_normalized ? normalizers.apply({text}, buffers).text : text;
    (is_normalized ? normalized_ : plain_).add(sought, token);
    longest_ = std::max({longest_, text.size(), sought.size()});
    if (token.strips_left || token.strips_right) {
      reach_ = Reach::Spaces;
    }
  }
}

}  // namespace symtrace::tasks::tokenizing
