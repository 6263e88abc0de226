#include <symtrace/tasks.h>

#include <algorithm>

#include "runtime/tasks/api/task_options.h"
#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/encoders/ctc.h"
#include "runtime/tasks/encoders/image_encoder.h"
#include "runtime/tasks/encoders/text_encoder.h"
#include "runtime/tasks/generation/generator.h"

using namespace symtrace::tasks;
using enum TaskKind;

namespace {

/// The task of a model for which `function` is the one to call.
template <class Kind>
const Kind& task_for(const symtrace_pretrained* model, std::string_view function) {
  if (required(model, "the model").folder->task().functions.find(function) == function.npos) {
    refuse_function(*model, function);
  }
  return task_of<Kind>(model, function);
}

std::vector<TextInput> inputs_of(const symtrace_pretrained& model, const symtrace_text* texts,
                                 const symtrace_text* seconds, size_t count) {
  const bool needs_pairs = is_one_of(model, {Reranking, QuestionAnswering});
  if (seconds == nullptr && needs_pairs && count != 0) {
    refuse_null(is_one_of(model, {Reranking}) ? "the array of passages" : "the array of contexts");
  }
  if (seconds != nullptr && !needs_pairs && !is_one_of(model, {TextClassification})) {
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
    const EncoderRequest request = request_of(*model, options);
    const bool classifies = function == "symtrace_classify_images";
    if (is_one_of(*model, {ImageText}) && request.labels.empty() == classifies) {
      refuse("labels: a model for image-text {}",
             classifies ? "needs them to classify" : "takes none to encode");
    }
    return task.run(span_of(images, count, "the array of images"), request);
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

symtrace_status symtrace_answer(const symtrace_pretrained* model, const symtrace_text* questions,
                                const symtrace_text* contexts, size_t count,
                                const symtrace_task_options* options, symtrace_results** results) {
  return run_on_texts(__func__, model, questions, contexts, count, options, results);
}

symtrace_status symtrace_map_images(const symtrace_pretrained* model, const symtrace_image* images,
                                    size_t count, const symtrace_task_options* options,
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
    const std::vector tiles = Tiler({name, json}).tiles_of(required(image, "the image"));
    const auto [channels, height, width] = tiles.front().shape;
    auto made = std::make_unique<Results>(tiles.size() * channels, height * width);
    for (size_t plane = 0; plane < made->count; ++plane) {
      const float* first = &tiles[plane / channels].values[plane % channels * made->width];
      std::copy_n(first, made->width, made->row(plane).begin());
      (*made)[plane].rows = height;
      (*made)[plane].columns = width;
    }
    return made;
  });
}

void symtrace_results_free(symtrace_results* results) {
  delete static_cast<Results*>(results);
}
