#include "runtime/tasks/tokenizer/post_processor.h"

#include <map>

namespace symtrace::tasks::tokenizing {
namespace {

constexpr size_t kMostItems = 1 << 12;

/// Of a pair of a token and its id.
Token id_in(const Part& part) {
  const std::vector<Part> items = part.items();
  if (items.size() != 2) {
    part.fail("is not a token and its id");
  }
  return items[1].id();
}

/// By characters, as the package does for Python: bytes could halve one.
void trim(std::string_view text, std::vector<Place>& places, bool has_leading_blank) {
  for (Place& place : places) {
    auto& [start, end] = place.offsets;
    const bool is_first = &place == places.data() || start == 0;
    uint32_t leading = is_first && has_leading_blank && place.leading == 1 ? 0 : place.leading;
    for (; leading > 0 && start < end; --leading) {
      start += character_length(text[start]);
    }
    // The package leaves an end alone if the text has too few characters before it.
    size_t trimmed = end;
    uint32_t trailing = place.trailing;
    for (; trailing > 0 && trimmed > 0; --trailing) {
      trimmed = previous(text, trimmed);
    }
    if (trailing == 0 && place.trailing > 0) {
      end = std::max<size_t>(trimmed, start);
    }
  }
}

}  // namespace

PostProcessor::PostProcessor(const Part& part) {
  bool has_template = false;
  for (const Part& step : part.steps("processors")) {
    const std::string& type = step.type();
    const bool is_roberta = type == "RobertaProcessing";
    if ((is_roberta || type == "ByteLevel") && step["trim_offsets"].flag()) {
      trims_.push_back(step["add_prefix_space"].flag());
    }
    if (type == "ByteLevel") {
      continue;
    }
    if (type == "TemplateProcessing") {
      single_ = read_template(step, "single", false);
      pair_ = read_template(step, "pair", true);
    } else if (is_roberta || type == "BertProcessing") {
      read_bert(step, is_roberta);
    } else {
      step.fail_as_unsupported();
    }
    if (std::exchange(has_template, true)) {
      step.fail("is a second step that adds special tokens, which is not supported");
    }
  }
}

PostProcessor::Template PostProcessor::read_template(const Part& part, const char* name,
                                                     bool is_pair) {
  const auto fields = part["special_tokens"].fields();
  const std::map<std::string, Part> specials(fields.begin(), fields.end());
  Template items;
  for (const Part& item : part[name].items()) {
    const bool is_text = item.has("Sequence");
    const Part about = item[is_text ? "Sequence" : "SpecialToken"];
    const std::string& id = about["id"].text();
    const int32_t type = about["type_id"].id();
    if (is_text && (id == "A" || (id == "B" && is_pair))) {
      items.push_back({id == "A" ? Segment::First : Segment::Second, type});
    } else if (!is_text && specials.contains(id)) {
      for (const Part& token : specials.at(id)["ids"].items()) {
        items.push_back({Segment::None, type, token.id()});
      }
    } else {
      about.fail(fmt::format("names '{}', which there is none of", id));
    }
    if (items.size() > kMostItems) {
      part[name].fail(fmt::format("has more than {} tokens", kMostItems));
    }
  }
  return items;
}

void PostProcessor::read_bert(const Part& part, bool is_roberta) {
  const Item separator{Segment::None, 0, id_in(part["sep"])};
  pair_ = single_ = {{Segment::None, 0, id_in(part["cls"])}, {Segment::First}, separator};
  if (is_roberta) {
    pair_.insert(pair_.end(), {separator, {Segment::Second}, separator});
  } else {
    pair_.insert(pair_.end(), {{Segment::Second, 1}, {Segment::None, 1, separator.id}});
  }
}

size_t PostProcessor::added_count(bool is_pair) const {
  return std::ranges::count(is_pair ? pair_ : single_, Segment::None, &Item::segment);
}

Encoding PostProcessor::join(std::span<const std::string_view> texts, std::span<Reading> readings,
                             const EncodeOptions& options) const {
  const Template& items = texts.size() == 2 ? pair_ : single_;
  size_t count = items.size();
  for (size_t at = 0; at < texts.size(); ++at) {
    for (const bool has_leading_blank : trims_) {
      trim(texts[at], readings[at].places, has_leading_blank);
    }
    count += readings[at].ids.size();
  }
  Encoding encoding;
  encoding.ids.reserve(count);
  encoding.types.reserve(count);
  encoding.segments.reserve(count);
  encoding.offsets.reserve(options.has_offsets ? count : 0);
  for (const Item& item : items) {
    if (item.segment != Segment::None) {
      const Reading& reading = readings[item.segment == Segment::Second];
      encoding.ids.insert(encoding.ids.end(), reading.ids.begin(), reading.ids.end());
      for (const Place& place : reading.places) {
        encoding.offsets.push_back(place.offsets);
      }
    } else if (options.adds_special_tokens) {
      encoding.ids.push_back(item.id);
    }
    encoding.types.resize(encoding.ids.size(), item.type);
    encoding.segments.resize(encoding.ids.size(), item.segment);
    encoding.offsets.resize(options.has_offsets ? encoding.ids.size() : 0);
  }
  return encoding;
}

}  // namespace symtrace::tasks::tokenizing
