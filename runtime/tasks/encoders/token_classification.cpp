// A class for each token of a text, but for those that the tokenizer adds, or its entities.
#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/encoders/entities.h"
#include "runtime/tasks/encoders/places.h"
#include "runtime/tasks/encoders/tasks.h"
#include "runtime/tasks/encoders/text_encoder.h"
#include "runtime/tasks/encoders/windows.h"

namespace symtrace::tasks {
namespace {

class TokenClassifier : public TextEncoder {
 public:
  explicit TokenClassifier(const Folder& folder)
      : TextEncoder(folder, Reads::Places),
        classes_(folder.setting("labels")),
        entities_(folder.setting("words"), classes_, text()->tokenizer()) {}

 private:
  std::unique_ptr<Results> new_results(size_t count) const override {
    return classes_.new_results(count, 0);
  }

  std::vector<Encoding> windows(size_t number, const Call& call) const override {
    if (call.request.grouping == SYMTRACE_GROUP_NONE) {
      return TextEncoder::windows(number, call);
    }
    if (!entities_.are_known()) {
      refuse("group: this folder is too old for that; export it again");
    }
    constexpr size_t kEndless = 4096;  // for a model whose positions have no end
    return windows_of(tokenize_all(number, call.inputs[number]), Segment::First,
                      text()->settings().limit.value_or(kEndless), call.request.stride, number);
  }

  void run_batch(Batch batch, const Call& call) const override {
    const BatchValues found =
        forward(batch, call, {std::ssize(batch), length_of(batch), std::ssize(classes_)});
    for (size_t at = 0; at < batch.size(); ++at) {
      const std::span rows = found[at].first(batch[at].ids.size() * classes_.size());
      call.request.grouping == SYMTRACE_GROUP_NONE ? label(batch[at], rows, call)
                                                   : add_entities(batch[at], rows, call);
    }
  }

  void add_entities(const Reading& window, std::span<const float> rows, const Call& call) const {
    const std::string_view whole = call.inputs[window.number].first;
    for (symtrace_label entity : entities_.find(whole, window, rows, call.request.grouping)) {
      entity.place = window.window;
      call.results.add_label(window.number) = entity;
    }
  }

  void finish(size_t number, const Call& call) const override {
    if (call.request.grouping == SYMTRACE_GROUP_NONE) {
      return;
    }
    std::vector<symtrace_label> found = call.results.take_labels(number);
    Places places(call.inputs[number].first);
    for (symtrace_label& entity : found) {
      entity.start_character = places.characters_before(entity.start);
      entity.end_character = places.characters_before(entity.end);
    }
    if (std::ranges::any_of(found, [](auto& entity) { return entity.place > 0; })) {
      found = without_overlaps(std::move(found));
    }
    for (size_t place = 0; place < found.size(); ++place) {
      found[place].place = place;
      call.results.add_label(number) = found[place];
    }
  }

  void label(const Reading& reading, std::span<const float> rows, const Call& call) const {
    const size_t width = classes_.size();
    Places places(call.inputs[reading.number].first);
    for (size_t token = 0; token < reading.ids.size(); ++token) {
      if (reading.segments[token] != Segment::None) {
        classes_.add_best(call.results, reading.number, rows.subspan(token * width, width),
                          call.request.top_k.value_or(1), places.next(reading.offsets[token]));
      }
    }
    if (call.request.keeps_values) {
      call.results.set_values(reading.number, rows, width);
    }
  }

  Classes classes_;
  Entities entities_;
};

}  // namespace

std::shared_ptr<Task> open_token_classification(const Folder& folder) {
  return std::make_shared<TokenClassifier>(folder);
}

}  // namespace symtrace::tasks
