// A folder's symtrace.json, which schemas/folder.schema.json describes.
#pragma once

#include <filesystem>
#include <string>

#include "runtime/tasks/folder/setting.h"

namespace symtrace::tasks {

enum class TaskKind : uint8_t {
  Embedding,
  Reranking,
  TextClassification,
  TokenClassification,
  MaskedWords,
  Generation,
  EncoderDecoder,
  ImageClassification,
  ImageFeatures,
  Detection,
  Ctc,
};

struct TaskName {
  TaskKind kind;
  const char* name;
  /// What runs it in Python: encode, rank, classify or generate.
  const char* method;
  /// And in C.
  const char* function;
};

struct Description {
  static constexpr int kNewestVersion = 3;

  /// Reads the folder's file, unless its text is `given`. Refuses a version or task that is newer.
  explicit Description(const std::filesystem::path& folder, std::string given = {});
  Description(const Description&) = delete;

  std::string file;
  std::string text;
  Json json;
  int version = 0;
  TaskName task;
};

/// A file of a folder. Fails with SYMTRACE_INVALID_MODEL.
std::string read_file(const std::filesystem::path& path);

}  // namespace symtrace::tasks
