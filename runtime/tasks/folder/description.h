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
  QuestionAnswering,
  ImageText,
  ImageChat,
  Depth,
  Segmentation,
};

struct TaskName {
  TaskKind kind;
  const char* name;
  /// What runs it in Python: encode, rank, classify, generate, answer, depth or segment.
  const char* method;
  /// And all that run it in C.
  std::string_view functions;
};

struct Description {
  static constexpr int kNewestVersion = 4;

  /// Reads the folder's file, unless its text is `given`. Refuses a version or task that is newer.
  explicit Description(const std::filesystem::path& folder, const std::string& given = {});
  Description(const Description&) = delete;

  std::string file;
  /// What any parser of JSON reads.
  std::string text;
  Json json;
  int version = 0;
  TaskName task;
};

/// These fail with SYMTRACE_INVALID_MODEL, and name the file.
std::string read_file(const std::filesystem::path& path, uintmax_t most_bytes = 1 << 29);
/// As Python writes it. Infinity becomes 1e308, and NaN null.
Json parse_json(const std::string& file, std::string_view text);

}  // namespace symtrace::tasks
