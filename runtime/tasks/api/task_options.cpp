#include "runtime/tasks/api/task_options.h"

#include <algorithm>

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/tokenizer/tokenizer.h"

namespace symtrace::tasks {
namespace {

using enum TaskKind;
using Kinds = std::initializer_list<TaskKind>;

void refuse_idle_options(const symtrace_pretrained& model, const symtrace_task_options& options) {
  const auto only = [&](std::string_view name, bool is_given, Kinds kinds) {
    if (is_given && !is_one_of(model, kinds)) {
      refuse("{} does not apply to a model for {}", name, model.folder->task().name);
    }
  };
  only("normalize", options.normalize != 0, {Embedding, ImageText});
  only("prompt", options.prompt.size != 0, {Embedding, Reranking});
  only("prompt_name", options.prompt_name != nullptr, {Embedding});
  only("top_k", options.top_k != 0,
       {TextClassification, TokenClassification, MaskedWords, ImageClassification,
        QuestionAnswering, ImageText});
  only("threshold", options.threshold != 0, {Detection});
  only("truncate", options.truncate != SYMTRACE_DEFAULT,
       {Embedding, Reranking, TextClassification, TokenClassification, MaskedWords, ImageText});
  only("labels", options.label_count != 0, {TextClassification, ImageText});
  only("multi_label", options.multi_label != 0, {TextClassification});
  only("group", options.group != 0, {TokenClassification});
  only("stride", options.stride != 0, {TokenClassification, QuestionAnswering});
  only("max_answer_tokens", options.max_answer_tokens != 0, {QuestionAnswering});
  if (options.batch_size > 1 && is_one_of(model, {Depth, Segmentation})) {
    refuse("batch_size: got {}, but a model for {} reads one image at a time", options.batch_size,
           model.folder->task().name);
  }
}

std::optional<size_t> count_of(std::string_view name, int64_t given) {
  if (given < 0) {
    refuse("{}: got {}, expected an int of at least 1", name, given);
  }
  return given != 0 ? std::optional<size_t>(given) : std::nullopt;
}

std::optional<bool> switch_of(std::string_view name, int32_t given) {
  if (given != SYMTRACE_DEFAULT && given != SYMTRACE_YES && given != SYMTRACE_NO) {
    refuse("{}: got {}, expected SYMTRACE_DEFAULT, SYMTRACE_YES or SYMTRACE_NO", name, given);
  }
  return given != SYMTRACE_DEFAULT ? std::optional(given == SYMTRACE_YES) : std::nullopt;
}

std::optional<double> threshold_of(double given) {
  if (given == SYMTRACE_ZERO) {
    return 0;
  }
  if (!(given >= 0 && given <= 1)) {
    refuse("threshold: got {}, expected a number from 0 to 1", given);
  }
  return given != 0 ? std::optional(given) : std::nullopt;
}

void read_labels(const symtrace_task_options& options, EncoderRequest& request) {
  for (const symtrace_text& label : span_of(options.labels, options.label_count, "labels")) {
    if (label.size == 0 || !is_utf8(request.labels.emplace_back(view_of(label)))) {
      refuse("labels: label {} is empty, or is not UTF-8", &label - options.labels);
    }
  }
  if (options.hypothesis_template.data != nullptr) {
    request.label_template = view_of(options.hypothesis_template);
  }
  request.has_several_labels = options.multi_label != 0;
  if (request.labels.empty() && (request.label_template || request.has_several_labels)) {
    refuse("{} needs labels", request.has_several_labels ? "multi_label" : "hypothesis_template");
  }
}

void read_windows(const symtrace_pretrained& model, const symtrace_task_options& options,
                  EncoderRequest& request) {
  if (options.group < SYMTRACE_GROUP_NONE || options.group > SYMTRACE_GROUP_AVERAGE) {
    refuse("group: got {}, expected a symtrace_grouping", options.group);
  }
  request.grouping = static_cast<symtrace_grouping>(options.group);
  request.stride = options.stride == SYMTRACE_ZERO ? 0 : count_of("stride", options.stride);
  request.answer_tokens = count_of("max_answer_tokens", options.max_answer_tokens);
  if (request.stride && is_one_of(model, {TokenClassification}) && options.group == 0) {
    refuse("stride needs group");
  }
  if (options.group != 0 && (request.top_k || request.truncates == true)) {
    refuse("{} does not go with group", request.top_k ? "top_k" : "truncate");
  }
}

}  // namespace

bool is_one_of(const symtrace_pretrained& model, Kinds kinds) {
  return std::ranges::count(kinds, model.folder->task().kind) != 0;
}

EncoderRequest request_of(const symtrace_pretrained& model, const symtrace_task_options* given) {
  const auto options = options_from(given, "symtrace_task_options");
  refuse_idle_options(model, options);
  EncoderRequest request{.batch_size = count_of("batch_size", options.batch_size),
                         .truncates = switch_of("truncate", options.truncate),
                         .normalizes = options.normalize != 0,
                         .top_k = count_of("top_k", options.top_k),
                         .threshold = threshold_of(options.threshold),
                         .keeps_values = options.keeps_values != 0,
                         .stop = Stop(options.canceller, options.timeout)};
  read_labels(options, request);
  read_windows(model, options, request);
  if (options.prompt.data != nullptr || options.prompt.size != 0) {
    request.prompt = view_of(options.prompt);
  }
  if (options.prompt_name != nullptr) {
    request.prompt_name = options.prompt_name;
  }
  if (options.on_progress != nullptr) {
    request.on_progress = [hook = options.on_progress, user = options.user](size_t done) {
      if (const symtrace_status status = hook(user, done); status != SYMTRACE_OK) {
        fail(status, "on_progress ended the call after {} inputs", done);
      }
    };
  }
  return request;
}

}  // namespace symtrace::tasks
