// Adds up the times of a model's steps, whether --explain has estimated them or --profile has
// measured them, into tables that fit a screen.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace symtrace {

/// The width to which a short report keeps its tables.
inline constexpr size_t kScreenColumns = 120;

/// One step, or the sum of several.
struct LayerTime {
  /// "linear + gelu in encoder.0 at model.py:12"
  std::string name;
  /// "product"
  std::string kind;
  /// In any unit.
  double time = 0;
  size_t steps = 1;
  double operations = 0;
  double bytes = 0;

  /// Adds the figures.
  void add(const LayerTime& other);
  /// The name, with the number of steps if there are several. If that would be wider than
  /// `columns`, it loses its source line, then some of its operations, and then its end.
  std::string label(size_t columns = std::string::npos) const;
};

using LayerTimes = std::vector<LayerTime>;

/// A step's name and kind, as a library gives them to a profiler: "linear in head [product]".
std::string profiled_name(std::string_view name, std::string_view kind);
/// The reverse. An older library gives no kinds, so a step's operations are its kind.
LayerTime parse_profiled_name(std::string_view text);

// Each of these gives the longest first.

LayerTimes longest_first(LayerTimes times);
/// They are named after their kinds.
LayerTimes totals_by_kind(const LayerTimes& times);
/// Joins the steps whose names differ only in the numbers of modules, as "linear in layers.*.up".
LayerTimes with_repeats_joined(const LayerTimes& times);

/// At most `rows`, of which the last then sums up the rest, as "3 other kinds" if `noun` is "kind".
LayerTimes first_rows(LayerTimes times, size_t rows, std::string_view noun);

/// `text`, cut to at most that many bytes, which then end in "...".
std::string clipped(std::string text, size_t columns);

}  // namespace symtrace
