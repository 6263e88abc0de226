// The tokens of the short words that one thread has met lately.
#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string_view>
#include <vector>

#include "runtime/tasks/base/token.h"

namespace symtrace::tasks::tokenizing {

class WordCache {
 public:
  /// The same bytes may have other tokens as a part of a word.
  enum class Kind : uint8_t { Word, Stretch };
  static constexpr size_t kLongest = 32;

  WordCache() {
    if (memory_ == nullptr) {
      throw std::bad_alloc();
    }
    void* start = memory_.get();
    size_t space = kBytes;
    entries_ = static_cast<Entry*>(std::align(sizeof(Entry), sizeof(Entry), start, space));
  }

  /// Appends the tokens of `word` to `ids`, as `encode` does if it is called.
  template <class Encode>
  void encode(std::string_view word, Kind kind, std::vector<Token>& ids, const Encode& encode) {
    if (word.size() > kLongest) {
      return encode();
    }
    const Key key = key_of(word);
    const uint16_t tag = word.size() << 1 | static_cast<uint16_t>(kind);
    const uint64_t hash = ((key[0] ^ key[1] << 7) * 0x9E3779B97F4A7C15) ^
                          ((key[3] + (key[2] >> 5) + tag) * 0xC2B2AE3D27D4EB4F);
    Entry& entry = entries_[hash >> (64 - kBits)];
    const uint64_t difference = (entry.key[0] ^ key[0]) | (entry.key[1] ^ key[1]) |
                                (entry.key[2] ^ key[2]) | (entry.key[3] ^ key[3]);
    if (difference == 0 && entry.tag == tag) {
      for (size_t at = 0; at < entry.count; ++at) {
        ids.push_back(entry.ids[at]);
      }
      return;
    }
    const size_t before = ids.size();
    encode();
    if (const size_t count = ids.size() - before; count <= std::size(entry.ids)) {
      entry = {key, tag, static_cast<uint16_t>(count)};
      std::copy_n(ids.data() + before, count, entry.ids);
    }
  }

 private:
  using Key = std::array<uint64_t, 4>;

  /// One line of the CPU's cache. No word has the tag 0.
  struct Entry {
    Key key;
    uint16_t tag;
    uint16_t count;
    Token ids[7];
  };

  static constexpr int kBits = 15;
  static constexpr size_t kBytes = sizeof(Entry) * ((1 << kBits) + 1);

  template <class Number>
  static uint64_t load(const char* bytes) {
    Number number;
    std::memcpy(&number, bytes, sizeof number);
    return number;
  }

  /// Loads from both ends cover every byte, with no loop and none beyond the word.
  static Key key_of(std::string_view word) {
    const char* const start = word.data();
    const char* const end = start + word.size();
    if (word.size() > 16) {
      return {load<uint64_t>(start), load<uint64_t>(start + 8), load<uint64_t>(end - 16),
              load<uint64_t>(end - 8)};
    }
    if (word.size() >= 8) {
      return {load<uint64_t>(start), 0, 0, load<uint64_t>(end - 8)};
    }
    if (word.size() >= 4) {
      return {load<uint32_t>(start), 0, 0, load<uint32_t>(end - 4)};
    }
    return {load<uint8_t>(start) | load<uint8_t>(start + word.size() / 2) << 8, 0, 0,
            load<uint8_t>(end - 1)};
  }

  /// calloc's pages take memory only once they are written.
  std::unique_ptr<void, void (*)(void*)> memory_{std::calloc(kBytes, 1), std::free};
  Entry* entries_ = nullptr;
};

}  // namespace symtrace::tasks::tokenizing
