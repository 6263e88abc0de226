#include "cli/run/timing.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>

#include "compiler/support/files.h"
#include "compiler/support/layer_times.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// The time of each call, in order of length.
std::vector<double> time_calls(Context& context, const std::vector<Input>& inputs) {
  constexpr double kBudget = 1000;
  constexpr size_t kLeastCalls = 5;
  std::vector<double> times;
  for (const auto start = Clock::now();
       times.size() < kLeastCalls || milliseconds_since(start) < kBudget;) {
    const auto before = Clock::now();
    context.run(inputs);
    times.push_back(milliseconds_since(before));
  }
  std::sort(times.begin(), times.end());
  return times;
}

struct StepClock {
  struct Total {
    double milliseconds = 0;
    double operations = 0;
    double bytes = 0;
    size_t runs = 0;
  };
  struct Event {
    const char* description;
    Clock::time_point start;
    double milliseconds;
  };

  std::map<const char*, Total> totals;
  std::vector<Event> latest_call;
  bool is_in_step = false;

  static void on_step(void* user, const symtrace_step* step) {
    auto& self = *static_cast<StepClock*>(user);
    if (self.is_in_step) {
      Event& ended = self.latest_call.back();
      ended.milliseconds = milliseconds_since(ended.start);
      self.totals[ended.description].milliseconds += ended.milliseconds;
    } else {
      self.latest_call.clear();
    }
    self.is_in_step = step != nullptr;
    if (step != nullptr) {
      Total& total = self.totals[step->description];
      total.operations += step->operations;
      total.bytes += step->bytes;
      ++total.runs;
      self.latest_call.push_back({step->description, Clock::now(), 0});
    }
  }

  /// In milliseconds, for one of the `calls`.
  LayerTimes for_each_call(size_t calls) const {
    LayerTimes times;
    const auto count = static_cast<double>(calls);
    for (const auto& [description, total] : totals) {
      LayerTime& each = times.emplace_back(parse_profiled_name(one_line(description)));
      each.time = total.milliseconds / count;
      each.steps = (total.runs + calls - 1) / calls;
      each.operations = total.operations / count;
      each.bytes = total.bytes / count;
    }
    return times;
  }

  /// In the format of chrome://tracing and Perfetto.
  std::string timeline() const {
    nlohmann::json events = nlohmann::json::array();
    for (const Event& event : latest_call) {
      const std::chrono::duration<double, std::micro> start = event.start - latest_call[0].start;
      const LayerTime step = parse_profiled_name(event.description);
      events.push_back({{"name", step.name},
                        {"cat", step.kind},
                        {"ph", "X"},
                        {"pid", 0},
                        {"tid", 0},
                        {"ts", start.count()},
                        {"dur", event.milliseconds * 1000}});
    }
    return nlohmann::json{{"traceEvents", events}}.dump(1, ' ', true,
                                                        nlohmann::json::error_handler_t::replace) +
           "\n";
  }
};

std::string tables(const LayerTimes& times, double milliseconds, bool is_verbose) {
  constexpr size_t kMostKinds = 8;
  constexpr size_t kMostLayers = 14;
  constexpr std::string_view kFigures = "  ms a call  share  GFLOP/s    GB/s  ";
  const size_t room = is_verbose ? std::string::npos : kScreenColumns - kFigures.size();
  const auto row = [&](const LayerTime& each) {
    const double rate = each.time > 0 ? 1e-6 / each.time : 0;
    return fmt::format("{:11.4f} {:5.1f}% {:8.1f} {:7.1f}  {}\n", each.time,
                       100 * each.time / milliseconds, each.operations * rate, each.bytes * rate,
                       each.label(room));
  };
  LayerTime call{.name = "the whole call", .steps = 0};
  std::ranges::for_each(times, [&](const LayerTime& each) { call.add(each); });
  call.time = milliseconds;
  const LayerTimes kinds =
      first_rows(totals_by_kind(times), is_verbose ? times.size() : kMostKinds, "kind");
  const LayerTimes layers = is_verbose || times.size() <= kMostLayers
                                ? longest_first(times)
                                : first_rows(with_repeats_joined(times), kMostLayers, "layer");
  return fmt::format("{0}kind of layer\n{1}{2}\n{0}kernel\n{3}{4}", kFigures, join(kinds, "", row),
                     row(call), join(layers, "", row),
                     layers.size() < times.size() ? "--verbose lists every kernel\n" : "");
}

}  // namespace

std::string benchmark(const Model& model, const std::vector<Input>& inputs, int threads) {
  Context context(model, threads);
  context.run(inputs);
  const std::vector<double> times = time_calls(context, inputs);
  return fmt::format("median {:.4g} ms, fastest {:.4g} ms, over {} calls\n",
                     times[times.size() / 2], times[0], times.size());
}

std::string profile(const Model& model, const std::vector<Input>& inputs, int threads,
                    const std::filesystem::path& timeline, bool is_verbose) {
  StepClock clock;
  Context context(model, {.struct_size = sizeof(symtrace_context_options),
                          .threads = threads,
                          .user = &clock,
                          .on_step = StepClock::on_step});
  context.run(inputs);
  clock.totals.clear();
  const std::vector<double> times = time_calls(context, inputs);
  const double total = std::accumulate(times.begin(), times.end(), 0.0);
  if (!timeline.empty()) {
    replace_file(timeline, clock.timeline());
  }
  return tables(clock.for_each_call(times.size()), total / static_cast<double>(times.size()),
                is_verbose);
}

}  // namespace symtrace
