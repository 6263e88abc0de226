#include "runtime/tasks/encoders/labels.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks {

std::vector<int32_t> greatest(std::span<const float> values, size_t count) {
  const auto key = [&](int32_t at) {
    return std::pair(std::isnan(values[at]) ? INFINITY : -values[at], at);
  };
  std::vector<int32_t> places(values.size());
  std::iota(places.begin(), places.end(), 0);
  count = std::min(count, values.size());
  std::ranges::partial_sort(places, places.begin() + static_cast<ptrdiff_t>(count), {}, key);
  places.resize(count);
  return places;
}

void softmax(std::span<float> values) {
  const float most = std::ranges::max(values);
  double total = 0;
  for (float& value : values) {
    total += value = std::exp(value - most);
  }
  for (float& value : values) {
    value = static_cast<float>(value / total);
  }
}

std::string DistinctNames::add(std::string name, int32_t number) {
  while (!taken_.insert(name).second) {
    name += fmt::format(" ({})", number);
  }
  return name;
}

Classes::Classes(std::vector<std::string> names)
    : names_(std::make_shared<std::vector<std::string>>(std::move(names))),
      are_distinct_(std::unordered_set(names_->begin(), names_->end()).size() == size()) {}

Classes::Classes(const Setting& labels) : Classes(labels.texts()) {
  if (names_->empty()) {
    labels.reject("the names of the classes");
  }
}

std::unique_ptr<Results> Classes::new_results(size_t count, size_t width) const {
  auto results = std::make_unique<Results>(count, width);
  results->share(names_);
  return results;
}

symtrace_label& Classes::add(Results& results, size_t number, int32_t which,
                             float probability) const {
  const std::string& name = names_->at(which);
  return results.add_label(number) = {{name.c_str(), name.size()}, which, probability};
}

void Classes::add_best(Results& results, size_t number, std::span<const float> probabilities,
                       size_t count, const symtrace_label& like) const {
  DistinctNames names;
  for (const int32_t which : greatest(probabilities, count)) {
    const std::string& name = names_->at(which);
    symtrace_label& label = results.add_label(number) = like;
    label.name = are_distinct_ ? symtrace_text{name.c_str(), name.size()}
                               : results.keep(number, names.add(name, which));
    label.number = which;
    label.probability = probabilities[which];
  }
}

}  // namespace symtrace::tasks
