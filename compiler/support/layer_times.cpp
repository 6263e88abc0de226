#include "compiler/support/layer_times.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "compiler/support/text.h"

namespace symtrace {
namespace {

constexpr std::string_view kPlus = " + ";
constexpr std::string_view kDots = "...";

/// Where " in PATH at FILE:LINE" begins, or the part of that which the name has.
size_t start_of_place(std::string_view name) {
  return std::min({name.find(" in "), name.find(" at "), name.size()});
}

/// A name around the path of its module.
struct SplitName {
  explicit SplitName(const std::string& name) {
    constexpr std::string_view kIn = " in ";
    const size_t place = start_of_place(name);
    const size_t first = name.compare(place, kIn.size(), kIn) == 0 ? place + kIn.size() : place;
    const size_t end = std::max(first, std::min(name.rfind(" at "), name.size()));
    before = name.substr(0, first);
    path = split(name.substr(first, end - first), '.');
    after = name.substr(end);
  }

  std::string whole() const { return before + join(path, ".") + after; }

  std::string before;
  std::vector<std::string> path;
  std::string after;
};

std::string without_numbers(const std::string& name) {
  SplitName parts(name);
  for (std::string& module : parts.path) {
    if (!module.empty() && module.find_first_not_of("0123456789") == std::string::npos) {
      module = "*";
    }
  }
  return parts.whole();
}

/// Of two names that are the same without their numbers.
std::string in_common(const std::string& name, const std::string& other) {
  SplitName parts(name);
  const std::vector<std::string> path = SplitName(other).path;
  for (size_t depth = 0; depth < std::min(path.size(), parts.path.size()); ++depth) {
    parts.path[depth] = parts.path[depth] == path[depth] ? path[depth] : "*";
  }
  return parts.whole();
}

/// Adds up those that have the same key.
LayerTimes grouped(const LayerTimes& times, std::string (*key_of)(const LayerTime&)) {
  LayerTimes groups;
  std::unordered_map<std::string, size_t> places;
  for (const LayerTime& each : times) {
    const auto [place, is_new] = places.try_emplace(key_of(each), groups.size());
    if (is_new) {
      groups.push_back(each);
    } else {
      LayerTime& group = groups[place->second];
      group.name = in_common(group.name, each.name);
      group.add(each);
    }
  }
  return longest_first(std::move(groups));
}

}  // namespace

void LayerTime::add(const LayerTime& other) {
  time += other.time;
  steps += other.steps;
  operations += other.operations;
  bytes += other.bytes;
}

std::string LayerTime::label(size_t columns) const {
  const std::string count = steps > 1 ? fmt::format(" ({} steps)", steps) : "";
  const size_t room = columns - std::min(columns, count.size());
  const size_t end_of_operations = start_of_place(name);
  std::string place = name.substr(end_of_operations);
  if (name.size() > room && place.starts_with(" in ")) {
    place = place.substr(0, place.rfind(" at "));
  }
  std::string text = name.substr(0, end_of_operations) + place;
  for (size_t end = end_of_operations; text.size() > room && end != 0;) {
    end = name.rfind(kPlus, end - 1);
    if (end == std::string::npos) {
      break;
    }
    text = fmt::format("{}{}{}{}", name.substr(0, end), kPlus, kDots, place);
  }
  return clipped(std::move(text), room) + count;
}

std::string profiled_name(std::string_view name, std::string_view kind) {
  return fmt::format("{} [{}]", name, kind);
}

LayerTime parse_profiled_name(std::string_view text) {
  const size_t open = text.rfind(" [");
  if (open == std::string_view::npos || !text.ends_with(']')) {
    return {std::string(text), std::string(text.substr(0, start_of_place(text)))};
  }
  return {std::string(text.substr(0, open)),
          std::string(text.substr(open + 2, text.size() - open - 3))};
}

LayerTimes longest_first(LayerTimes times) {
  std::ranges::stable_sort(times, std::greater(), &LayerTime::time);
  return times;
}

LayerTimes totals_by_kind(const LayerTimes& times) {
  LayerTimes named = times;
  for (LayerTime& each : named) {
    each.name = each.kind;
  }
  return grouped(named, [](const LayerTime& each) { return each.kind; });
}

LayerTimes with_repeats_joined(const LayerTimes& times) {
  return grouped(times, [](const LayerTime& each) {
    return profiled_name(without_numbers(each.name), each.kind);
  });
}

LayerTimes first_rows(LayerTimes times, size_t rows, std::string_view noun) {
  if (times.size() <= rows) {
    return times;
  }
  LayerTime rest{.name = fmt::format("{} other {}s", times.size() - rows + 1, noun), .steps = 0};
  for (; times.size() >= rows; times.pop_back()) {
    rest.add(times.back());
  }
  times.push_back(std::move(rest));
  return times;
}

std::string clipped(std::string text, size_t columns) {
  if (text.size() <= columns) {
    return text;
  }
  size_t end = columns - std::min(columns, kDots.size());
  while (end > 0 && (text[end] & 0xc0) == 0x80) {  // within a character of UTF-8
    --end;
  }
  return text.replace(end, std::string::npos, kDots);
}

}  // namespace symtrace
