#include <symtrace/tasks.h>

#include <algorithm>

#include "runtime/tasks/api/handle.h"
#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/encoders/ctc.h"
#include "runtime/tasks/encoders/image_encoder.h"
#include "runtime/tasks/encoders/text_encoder.h"
#include "runtime/tasks/generation/generator.h"

using namespace symtrace::tasks;
using enum TaskKind;

namespace {

using Kinds = std::initializer_list<TaskKind>;

bool is_one_of(const symtrace_pretrained& model, Kinds kinds) {
  return std::ranges::count(kinds, model.folder->task().kind) != 0;
}

/// The task of a model for which `function` is the one to call.
template <class Kind>
const Kind& task_for(const symtrace_pretrained* model, std::string_view function) {
  if (required(model, "the model").folder->task().function != function) {
    refuse_function(*model, function);
  }
  return task_of<Kind>(model, function);
}

void refuse_idle_options(const symtrace_pretrained& model, const symtrace_task_options& options) {
  const auto only = [&](std::string_view name, bool is_given, Kinds kinds) {
    if (is_given && !is_one_of(model, kinds)) {
      refuse("{} does not apply to a model for {}", name, model.folder->task().name);
    }
  };
  only("normalize", options.normalize != 0, {Embedding});
  only("prompt", options.prompt.size != 0, {Embedding, Reranking});
  only("prompt_name", options.prompt_name != nullptr, {Embedding});
  only("top_k", options.top_k != 0,
       {TextClassification, TokenClassification, MaskedWords, ImageClassification});
  only("threshold", options.threshold != 0, {Detection});
  only("truncate", options.truncate != SYMTRACE_DEFAULT,
       {Embedding, Reranking, TextClassification, TokenClassification, MaskedWords});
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

std::vector<TextInput> inputs_of(const symtrace_pretrained& model, const symtrace_text* texts,
                                 const symtrace_text* seconds, size_t count) {
  const bool needs_pairs = is_one_of(model, {Reranking});
  if (seconds == nullptr && needs_pairs && count != 0) {
    refuse_null("the array of passages");
  }
  if (seconds != nullptr && !is_one_of(model, {Reranking, TextClassification})) {
    refuse("a model for {} takes no pairs", model.folder->task().name);
  }
  std::vector<TextInput> inputs;
  inputs.reserve(count);
  for (const symtrace_text& text : span_of(texts, count, "the array of texts")) {
    const size_t number = inputs.size();
    inputs.push_back({view_of(text)});
    // As in transformers' pipeline, an empty second text makes no pair.
    if (seconds != nullptr && (needs_pairs || seconds[number].size != 0)) {
      inputs.back().second = view_of(seconds[number]);
    }
  }
  return inputs;
}

/// The body of a function that gives results.
template <class Body>
symtrace_status giving(symtrace_results** results, const Body& body) {
  return guarded([&] {
    required(results, "the place for the results") = nullptr;
    *results = body().release();
  });
}

symtrace_status run_on_texts(std::string_view function, const symtrace_pretrained* model,
                             const symtrace_text* texts, const symtrace_text* seconds, size_t count,
                             const symtrace_task_options* options, symtrace_results** results) {
  return giving(results, [&] {
    const auto& task = task_for<TextEncoder>(model, function);
    return task.run(inputs_of(*model, texts, seconds, count), request_of(*model, options));
  });
}

symtrace_status run_on_images(std::string_view function, const symtrace_pretrained* model,
                              const symtrace_image* images, size_t count,
                              const symtrace_task_options* options, symtrace_results** results) {
  return giving(results, [&] {
    const auto& task = task_for<ImageEncoder>(model, function);
    return task.run(span_of(images, count, "the array of images"), request_of(*model, options));
  });
}

const Text& tokenizer_of(const symtrace_pretrained* model) {
  const Text* text = task_of<Task>(model, "tokenizer").text();
  if (text == nullptr) {
    fail(SYMTRACE_INVALID_ARGUMENT, "a model for {} has no tokenizer", model->folder->task().name);
  }
  return *text;
}

/// A decoder's scores may be padded beyond its tokenizer. It can write those ids, which spell
/// nothing.
void refuse_unknown_ids(const symtrace_pretrained& model, Tokens ids) {
  const Tokenizer& tokenizer = tokenizer_of(&model).tokenizer();
  const auto* generator = dynamic_cast<const Generator*>(model.task.get());
  const size_t scored = generator != nullptr ? generator->vocabulary() : 0;
  for (size_t at = 0; at < ids.size(); ++at) {
    if (static_cast<size_t>(ids[at]) >= scored && tokenizer.token_of(ids[at]).empty() &&
        tokenizer.id_of("") != ids[at]) {
      refuse("token {}: got {}, which the tokenizer does not know; the model's ids end at {}", at,
             ids[at], std::max(scored, tokenizer.size()) - 1);
    }
  }
}

}  // namespace

symtrace_status symtrace_encode_texts(const symtrace_pretrained* model, const symtrace_text* texts,
                                      size_t count, const symtrace_task_options* options,
                                      symtrace_results** results) {
  return run_on_texts(__func__, model, texts, nullptr, count, options, results);
}

symtrace_status symtrace_classify_texts(const symtrace_pretrained* model,
                                        const symtrace_text* texts, const symtrace_text* seconds,
                                        size_t count, const symtrace_task_options* options,
                                        symtrace_results** results) {
  return run_on_texts(__func__, model, texts, seconds, count, options, results);
}

symtrace_status symtrace_rank(const symtrace_pretrained* model, symtrace_text query,
                              const symtrace_text* passages, size_t count,
                              const symtrace_task_options* options, symtrace_results** results) {
  return giving(results, [&] {
    const auto& task = task_for<TextEncoder>(model, "symtrace_rank");
    const std::vector queries(count, query);
    return task.run(inputs_of(*model, queries.data(), passages, count),
                    request_of(*model, options));
  });
}

symtrace_status symtrace_encode_images(const symtrace_pretrained* model,
                                       const symtrace_image* images, size_t count,
                                       const symtrace_task_options* options,
                                       symtrace_results** results) {
  return run_on_images(__func__, model, images, count, options, results);
}

symtrace_status symtrace_classify_images(const symtrace_pretrained* model,
                                         const symtrace_image* images, size_t count,
                                         const symtrace_task_options* options,
                                         symtrace_results** results) {
  return run_on_images(__func__, model, images, count, options, results);
}

symtrace_status symtrace_spell_recordings(const symtrace_pretrained* model,
                                          const symtrace_recording* recordings, size_t count,
                                          const symtrace_task_options* options,
                                          symtrace_results** results) {
  return giving(results, [&] {
    const auto& task = task_of<CtcSpeller>(model, "symtrace_spell_recordings");
    return task.run(span_of(recordings, count, "the array of recordings"),
                    request_of(*model, options));
  });
}

symtrace_status symtrace_tokens_read(const symtrace_pretrained* model, const symtrace_text* texts,
                                     const symtrace_text* seconds, size_t count,
                                     const symtrace_task_options* options,
                                     symtrace_results** results) {
  return giving(results, [&] {
    const auto& task = task_of<TextEncoder>(model, "symtrace_tokens_read");
    return task.tokens_read(inputs_of(*model, texts, seconds, count), request_of(*model, options));
  });
}

symtrace_status symtrace_pretrained_tokenize(const symtrace_pretrained* model,
                                             const symtrace_text* texts, size_t count,
                                             int adds_special_tokens, symtrace_results** results) {
  return giving(results, [&] {
    const Text& text = tokenizer_of(model);
    EncodeOptions options = text.options();
    options.adds_special_tokens = adds_special_tokens != 0;
    const auto given = span_of(texts, count, "the array of texts");
    auto made = std::make_unique<Results>(count, 0);
    for (size_t number = 0; number < count; ++number) {
      made->set_tokens(number, text.encode(number, view_of(given[number]), {}, options).ids);
    }
    return made;
  });
}

symtrace_status symtrace_pretrained_detokenize(const symtrace_pretrained* model,
                                               const int32_t* tokens, size_t count,
                                               int keeps_special_tokens,
                                               symtrace_results** results) {
  return giving(results, [&] {
    const Tokens ids = span_of(tokens, count, "the array of tokens");
    if (const auto bad = std::ranges::min_element(ids); bad != ids.end() && *bad < 0) {
      refuse("token {}: got {}, expected at least 0", bad - ids.begin(), *bad);
    }
    const auto* speller = dynamic_cast<CtcSpeller*>(required(model, "the model").task.get());
    auto made = std::make_unique<Results>(1, 0);
    if (speller == nullptr) {
      refuse_unknown_ids(*model, ids);
    }
    made->set_text(0, speller != nullptr
                          ? speller->spell(ids)
                          : tokenizer_of(model).decode(ids, keeps_special_tokens == 0));
    return made;
  });
}

symtrace_status symtrace_prepare_image(const char* steps, const symtrace_image* image,
                                       symtrace_results** results) {
  return giving(results, [&] {
    const std::string name = "steps";
    const Json json = parse_json(name, &required(steps, "the text of the steps"));
    const ImageSteps preparer({name, json});
    const auto [channels, height, width] = preparer.shape_of(required(image, "the image"));
    auto made = std::make_unique<Results>(channels, height * width);
    preparer.prepare(*image, made->row(0).data());
    for (int64_t channel = 0; channel < channels; ++channel) {
      (*made)[channel].rows = height;
      (*made)[channel].columns = width;
    }
    return made;
  });
}

void symtrace_results_free(symtrace_results* results) {
  delete static_cast<Results*>(results);
}
