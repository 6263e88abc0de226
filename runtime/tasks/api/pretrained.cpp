#include <symtrace/tasks.h>

#include "runtime/tasks/api/handle.h"
#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/base/stop.h"
#include "runtime/tasks/encoders/tasks.h"
#include "runtime/tasks/generation/generator.h"

using namespace symtrace::tasks;

namespace {

FolderOptions folder_options(const symtrace_pretrained_options* given) {
  const auto options = options_from(given, "symtrace_pretrained_options");
  if (options.cache_bytes < 0) {
    fail(SYMTRACE_INVALID_ARGUMENT, "cache_bytes: got {}, expected at least 0",
         options.cache_bytes);
  }
  return {options.threads, options.skips_check == 0, options.cache_bytes,
          options.library != nullptr ? options.library : "",
          options.description != nullptr ? options.description : ""};
}

std::shared_ptr<Task> open_task(const Folder& folder) {
  switch (folder.task().kind) {
    case TaskKind::Generation:
    case TaskKind::EncoderDecoder:
    case TaskKind::ImageChat:
      return std::make_shared<Generator>(folder);

    case TaskKind::Embedding:
      return open_embedding(folder);
    case TaskKind::Reranking:
      return open_reranking(folder);
    case TaskKind::TextClassification:
      return open_text_classification(folder);
    case TaskKind::TokenClassification:
      return open_token_classification(folder);
    case TaskKind::MaskedWords:
      return open_masked_words(folder);
    case TaskKind::ImageClassification:
      return open_image_classification(folder);
    case TaskKind::ImageFeatures:
      return open_image_features(folder);
    case TaskKind::Detection:
      return open_detection(folder);
    case TaskKind::QuestionAnswering:
      return open_question_answering(folder);
    case TaskKind::ImageText:
      return open_image_text(folder);
    case TaskKind::Depth:
      return open_depth(folder);
    case TaskKind::Segmentation:
      return open_segmentation(folder);
    case TaskKind::Ctc:
      return open_ctc(folder);
  }
  return nullptr;
}

/// For a setting that was read as plain JSON, and is absent or of the wrong kind.
std::shared_ptr<Task> open_task_or_explain(const Folder& folder) {
  try {
    return open_task(folder);
  } catch (const Json::exception& error) {
    fail(SYMTRACE_INVALID_MODEL, "'{}' is damaged: {}; export the model again",
         (folder.path() / "symtrace.json").string(), error.what());
  }
}

}  // namespace

symtrace_status symtrace_pretrained_open(const char* folder,
                                         const symtrace_pretrained_options* options,
                                         symtrace_pretrained** model) {
  return guarded([&] {
    required(model, "the place for the model") = nullptr;
    const auto opened =
        std::make_shared<Folder>(&required(folder, "the folder"), folder_options(options));
    *model = new symtrace_pretrained{opened, open_task_or_explain(*opened)};
  });
}

void symtrace_pretrained_free(symtrace_pretrained* model) {
  delete model;
}

const char* symtrace_pretrained_task(const symtrace_pretrained* model) {
  return model != nullptr ? model->folder->task().name : nullptr;
}

const char* symtrace_pretrained_method(const symtrace_pretrained* model) {
  return model != nullptr ? model->folder->task().method : nullptr;
}

const char* symtrace_pretrained_description(const symtrace_pretrained* model) {
  return model != nullptr ? model->folder->description_text().c_str() : nullptr;
}

const symtrace_model* symtrace_pretrained_library(const symtrace_pretrained* model) {
  return model != nullptr ? model->folder->library().handle() : nullptr;
}

symtrace_status symtrace_describe_folder(const char* folder, const char** description) {
  return guarded([&] {
    thread_local std::string text;
    required(description, "the place for the description") = nullptr;
    text = Description(&required(folder, "the folder")).text;
    *description = text.c_str();
  });
}

symtrace_status symtrace_canceller_create(symtrace_canceller** canceller) {
  return guarded([&] {
    required(canceller, "the place for the canceller") = nullptr;
    *canceller = new symtrace_canceller;
  });
}

void symtrace_canceller_cancel(symtrace_canceller* canceller) {
  if (canceller != nullptr) {
    canceller->cancel();
  }
}

void symtrace_canceller_free(symtrace_canceller* canceller) {
  delete canceller;
}
