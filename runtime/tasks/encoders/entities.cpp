#include "runtime/tasks/encoders/entities.h"

#include <algorithm>

namespace symtrace::tasks {
namespace {

bool starts_character(char byte) {
  return (byte & 0xC0) != 0x80;
}

/// "PER" of "B-PER" or "I-PER".
std::string_view tag_of(std::string_view label) {
  return label.substr(label.starts_with("B-") || label.starts_with("I-") ? 2 : 0);
}

}  // namespace

struct Entities::Word {
  void add(std::span<const float> row, symtrace_grouping grouping) {
    ++pieces;
    if (grouping == SYMTRACE_GROUP_AVERAGE) {
      std::ranges::transform(chances, row, chances.begin(),
                             [&](float mean, float next) { return mean + (next - mean) / pieces; });
    } else if (grouping == SYMTRACE_GROUP_MAX &&
               std::ranges::max(row) > std::ranges::max(chances)) {
      chances.assign(row.begin(), row.end());
    }
  }

  Offsets place;
  std::vector<float> chances;
  float pieces = 1;
};

Entities::Entities(const Setting& words, const Classes& classes, const Tokenizer& tokenizer)
    : classes_(classes), tokenizer_(tokenizer) {
  if (words.is_set()) {
    marks_pieces_ = words["marks_pieces"].boolean();
  }
  if (words["unknown_id"].is_set()) {
    unknown_ = static_cast<Token>(words["unknown_id"].integer());
  }
}

bool Entities::continues_word(std::string_view text, Token id, Offsets place) const {
  if (id == unknown_) {
    return false;
  }
  if (*marks_pieces_) {
    return std::ranges::count_if(tokenizer_.token_of(id), starts_character) !=
           std::ranges::count_if(text.substr(place.start, place.end - place.start),
                                 starts_character);
  }
  return place.start > 0 && text.substr(place.start - 1, 2).find(' ') == text.npos;
}

std::vector<Entities::Word> Entities::words_of(std::string_view text, const Encoding& window,
                                               std::span<const float> rows,
                                               symtrace_grouping grouping) const {
  std::vector<Word> words;
  for (size_t token = 0; token < window.ids.size(); ++token) {
    const Offsets place = window.offsets[token];
    const auto row = rows.subspan(token * classes_.size(), classes_.size());
    if (window.segments[token] == Segment::None) {
      continue;
    }
    if (grouping == SYMTRACE_GROUP_SIMPLE || words.empty() ||
        !continues_word(text, window.ids[token], place)) {
      words.push_back({place, {row.begin(), row.end()}});
    } else {
      words.back().place.end = place.end;
      words.back().add(row, grouping);
    }
  }
  return words;
}

std::vector<symtrace_label> Entities::find(std::string_view text, const Encoding& window,
                                           std::span<const float> rows,
                                           symtrace_grouping grouping) const {
  std::vector<symtrace_label> entities;
  float words = 0;  // of the last entity
  for (const Word& word : words_of(text, window, rows, grouping)) {
    const int32_t which = greatest(word.chances, 1).front();
    const std::string_view name = classes_.name(which);
    if (entities.empty() || name.starts_with("B-") ||
        tag_of(name) != tag_of(classes_.name(entities.back().number))) {
      const std::string_view shown = name.substr(name.find('-') + 1);
      entities.push_back(
          {.name = {shown.data(), shown.size()}, .number = which, .start = word.place.start});
      words = 0;
    }
    entities.back().end = word.place.end;
    entities.back().probability += (word.chances[which] - entities.back().probability) / ++words;
  }
  std::erase_if(entities, [](auto& each) { return std::string_view(each.name.data) == "O"; });
  return entities;
}

std::vector<symtrace_label> without_overlaps(std::vector<symtrace_label> entities) {
  std::ranges::stable_sort(entities, {},
                           [](auto& each) { return std::pair(each.start, each.place); });
  const auto worth = [](const symtrace_label& each) {
    return std::pair(each.end_character - each.start_character, each.probability);
  };
  std::vector<symtrace_label> kept;
  for (const symtrace_label& entity : entities) {
    if (kept.empty() || entity.start >= kept.back().end) {
      kept.push_back(entity);
    } else if (worth(entity) > worth(kept.back())) {
      kept.back() = entity;
    }
  }
  return kept;
}

}  // namespace symtrace::tasks
