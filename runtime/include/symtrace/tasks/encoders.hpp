// The options and results of the tasks that read an input once. Include <symtrace/tasks.hpp>.
#pragma once

#include <array>
#include <functional>
#include <symtrace/tasks/common.hpp>

namespace symtrace {
inline namespace v2 {

/// A class, a word for a mask, an entity, an answer, or an object.
struct Label {
  std::string name;
  int32_t number = 0;
  float probability = 0;
  /// Which token or mask of the text this labels, or which query of a detector found it.
  size_t place = 0;
  /// Of that token or mask, in bytes and in code points.
  size_t start = 0;
  size_t end = 0;
  size_t start_character = 0;
  size_t end_character = 0;
  /// Of an object: left, top, right and bottom, in pixels.
  std::array<float, 4> box{};
};

/// What a model made of one input. What its task does not give is empty.
struct Reading {
  /// The most probable first. Those of tokens and masks go by their place, and then so.
  std::vector<Label> labels;
  std::string text;
  Matrix values;
  std::vector<Token> tokens;
  size_t token_count = 0;
  /// Whether the text was too long, and the model read only a part.
  bool is_cut = false;
};

/// For the tasks that read each input once. One that does not apply to the task is refused.
struct TaskOptions {
  /// What goes before each text to embed, or the name of one of the model's prompts.
  std::optional<std::string> prompt{};
  std::optional<std::string> prompt_name{};
  bool normalize = false;
  /// Whether a text that is too long is cut, or else refused.
  std::optional<bool> truncate{};
  /// The most labels. 0 is the task's own.
  int64_t top_k = 0;
  std::optional<double> threshold{};
  bool keeps_values = false;
  /// With 0 the engine chooses.
  int64_t batch_size = 0;
  /// In seconds. 0 is no limit.
  double timeout = 0;
  std::optional<Canceller> canceller{};
  /// Gets the number of inputs that are done. What it throws ends the call, which throws it again.
  std::function<void(size_t)> on_progress{};

  /// Your own classes, and the sentence in which each takes the place of "{}".
  std::vector<std::string> labels{};
  std::optional<std::string> hypothesis_template{};
  bool multi_label = false;
  /// Gives entities in place of tokens, for a text of any length.
  symtrace_grouping group = SYMTRACE_GROUP_NONE;
  /// The tokens that two windows of a long text share.
  std::optional<int64_t> stride{};
  /// 0 is 15.
  int64_t max_answer_tokens = 0;
};

namespace detail {

inline Matrix matrix_of(const float* values, size_t rows, size_t columns) {
  return values == nullptr ? Matrix{0, columns}
                           : Matrix{rows, columns, {values, values + rows * columns}};
}

inline Label label_of(const symtrace_label& label) {
  return {string_of(label.name), label.number,        label.probability,
          label.place,           label.start,         label.end,
          label.start_character, label.end_character, std::to_array(label.box)};
}

inline Reading reading_of(const symtrace_result& item) {
  return {converted(std::span(item.labels, item.label_count), label_of),
          string_of(item.text),
          matrix_of(item.values, item.rows, item.columns),
          {item.tokens, item.tokens + (item.tokens != nullptr ? item.token_count : 0)},
          item.token_count,
          item.is_cut != 0};
}

class Results {
 public:
  /// `function` gets the arguments, and then the place for the results.
  template <class Function, class... Arguments>
  static Results of(Function function, Arguments... arguments) {
    symtrace_results* made = nullptr;
    check(function(arguments..., &made));
    return Results(made);
  }

  /// The same for a function that takes options after the arguments.
  template <class Function, class... Arguments>
  static Results with(const TaskOptions& given, Function function, Arguments... arguments) {
    struct Progress {
      const TaskOptions& given;
      Thrown thrown{};
    } progress{given};
    symtrace_task_options options = options_of(given);
    const auto labels = converted(given.labels, text_of);
    options.labels = labels.data();
    options.label_count = labels.size();
    if (given.on_progress) {
      options.user = &progress;
      options.on_progress = [](void* user, size_t done) {
        auto& own = *static_cast<Progress*>(user);
        return own.thrown.guard([&] { own.given.on_progress(done); });
      };
    }
    symtrace_results* made = nullptr;
    progress.thrown.check(function(arguments..., &options, &made));
    return Results(made);
  }

  Matrix matrix() const { return matrix_of(made_->values, made_->count, made_->width); }
  std::vector<Reading> readings() const {
    return converted(std::span(made_->items, made_->count), reading_of);
  }

 private:
  explicit Results(symtrace_results* made) : made_(made, symtrace_results_free) {}

  static symtrace_task_options options_of(const TaskOptions& given) {
    symtrace_task_options options{};
    options.struct_size = sizeof options;
    options.prompt = optional_text(given.prompt);
    options.prompt_name = optional_c_string(given.prompt_name, "prompt_name");
    options.normalize = given.normalize;
    options.truncate = switch_of(given.truncate);
    options.top_k = given.top_k;
    options.threshold = number_of(given.threshold);
    options.keeps_values = given.keeps_values;
    options.batch_size = given.batch_size;
    options.timeout = given.timeout;
    options.canceller = given.canceller ? given.canceller->handle() : nullptr;
    options.hypothesis_template = optional_text(given.hypothesis_template);
    options.multi_label = given.multi_label;
    options.group = given.group;
    options.stride = number_of(given.stride);
    options.max_answer_tokens = given.max_answer_tokens;
    return options;
  }

  Owned<symtrace_results> made_;
};

}  // namespace detail

/// What a library takes for an image, as a matrix for each channel. `steps` is the JSON of `image`
/// in a description.
inline std::vector<Matrix> prepare_image(const std::string& steps, const Image& image) {
  const auto made =
      detail::Results::of(symtrace_prepare_image, detail::c_string(steps, "steps"), &image);
  return detail::converted(made.readings(), [](const Reading& each) { return each.values; });
}

}  // namespace v2
}  // namespace symtrace
