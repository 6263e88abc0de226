#include "runtime/tasks/encoders/results.h"

namespace symtrace::tasks {

Results::Results(size_t input_count, size_t row_width)
    : symtrace_results{}, items_(input_count), owned_(input_count) {
  items = items_.data();
  count = input_count;
  width = row_width;
  if (width == 0) {
    return;
  }
  rows_ = std::make_unique_for_overwrite<float[]>(count * width);
  values = rows_.get();
  for (size_t number = 0; number < count; ++number) {
    items_[number] = {.values = row(number).data(), .rows = 1, .columns = width};
  }
}

Results::Owned& Results::owned(size_t number) {
  if (!owned_[number]) {
    owned_[number] = std::make_unique<Owned>();
  }
  return *owned_[number];
}

void Results::set_values(size_t number, std::span<const float> found, size_t columns) {
  std::vector<float>& kept = owned(number).values;
  kept.assign(found.begin(), found.end());
  items_[number].values = kept.data();
  items_[number].rows = found.size() / columns;
  items_[number].columns = columns;
}

void Results::set_text(size_t number, std::string text) {
  items_[number].text = keep(number, std::move(text));
}

void Results::set_tokens(size_t number, std::vector<Token> tokens) {
  const std::vector<Token>& kept = owned(number).tokens = std::move(tokens);
  items_[number].tokens = kept.data();
  items_[number].token_count = kept.size();
}

symtrace_label& Results::add_label(size_t number) {
  std::vector<symtrace_label>& labels = owned(number).labels;
  labels.emplace_back();
  items_[number].labels = labels.data();
  items_[number].label_count = labels.size();
  return labels.back();
}

std::vector<symtrace_label> Results::take_labels(size_t number) {
  items_[number].labels = nullptr;
  items_[number].label_count = 0;
  return std::exchange(owned(number).labels, {});
}

symtrace_text Results::keep(size_t number, std::string text) {
  const std::string& kept = owned(number).texts.emplace_front(std::move(text));
  return {kept.c_str(), kept.size()};
}

}  // namespace symtrace::tasks
