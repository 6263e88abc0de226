#include "runtime/tasks/folder/description.h"

#include <algorithm>
#include <cstdio>
#include <memory>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks {
namespace {

namespace fs = std::filesystem;
using enum TaskKind;

constexpr TaskName kTasks[] = {
    {Embedding, "embedding", "encode", "symtrace_encode_texts"},
    {Reranking, "reranking", "rank", "symtrace_rank"},
    {TextClassification, "text-classification", "classify", "symtrace_classify_texts"},
    {TokenClassification, "token-classification", "classify", "symtrace_classify_texts"},
    {MaskedWords, "masked-words", "classify", "symtrace_classify_texts"},
    {Generation, "generation", "generate", "symtrace_generate"},
    {EncoderDecoder, "encoder-decoder", "generate", "symtrace_generate"},
    {ImageClassification, "image-classification", "classify", "symtrace_classify_images"},
    {ImageFeatures, "image-features", "encode", "symtrace_encode_images"},
    {Detection, "detection", "classify", "symtrace_classify_images"},
    {Ctc, "ctc", "generate", "symtrace_spell_recordings"},
    {QuestionAnswering, "question-answering", "answer", "symtrace_answer"},
    {ImageText, "image-text", "encode",
     "symtrace_encode_texts, symtrace_encode_images and symtrace_classify_images"},
    {ImageChat, "image-chat", "generate", "symtrace_generate"},
    {Depth, "depth", "depth", "symtrace_map_images"},
    {Segmentation, "segmentation", "segment", "symtrace_map_images"},
};

[[noreturn]] void cannot_read(const std::string& file, std::string_view why) {
  fail(SYMTRACE_INVALID_MODEL, "cannot read '{}': {}", file, why);
}

bool starts_surrogate(std::string_view text, std::string_view second_digits) {
  return text.size() >= 6 && text.starts_with("\\ud") && second_digits.find(text[3]) != text.npos;
}

int depth_after(char letter) {
  return letter == '[' || letter == '{' ? 1 : letter == ']' || letter == '}' ? -1 : 0;
}

/// Python writes more than JSON allows: numbers that are not finite, and a lone surrogate for each
/// byte of a path that is not UTF-8.
std::string as_strict_json(const std::string& file, std::string_view text) {
  constexpr int kDeepest = 64;  // copying and printing JSON recurse
  int depth = 0;
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  text.remove_prefix(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
  std::string strict;
  strict.reserve(text.size());
  const auto put = [&](size_t taken, std::string_view written) {
    strict += written;
    text.remove_prefix(std::min(taken, text.size()));
  };
  for (bool is_quoted = false; !text.empty();) {
    if (!is_quoted && text.starts_with("NaN")) {
      put(3, "null");
    } else if (!is_quoted && text.starts_with("Infinity")) {
      put(8, "1e308");
    } else if (starts_surrogate(text, "89ab") && starts_surrogate(text.substr(6), "cdef")) {
      put(12, text.substr(0, 12));
    } else if (starts_surrogate(text, "89abcdef")) {
      put(6, "\\ufffd");
    } else if (text[0] == '\\') {
      put(2, text.substr(0, 2));
    } else {
      is_quoted ^= text[0] == '"';
      depth += is_quoted ? 0 : depth_after(text[0]);
      if (depth > kDeepest) {
        cannot_read(file, fmt::format("it is nested over {} deep", kDeepest));
      }
      put(1, text.substr(0, 1));
    }
  }
  return strict;
}

std::string read_description(const fs::path& folder, const std::string& file) {
  std::error_code error;
  if (fs::status(file, error).type() == fs::file_type::not_found) {
    fail(
        SYMTRACE_INVALID_MODEL,
        "'{}' is not a folder with a symtrace.json; make one with: symtrace export MODEL -o FOLDER",
        folder.string());
  }
  constexpr uintmax_t kMostBytes = 1 << 25;
  return read_file(file, kMostBytes);
}

}  // namespace

Json parse_json(const std::string& file, std::string_view text) {
  try {
    return Json::parse(as_strict_json(file, text));
  } catch (const Json::exception& error) {
    const std::string_view why = error.what();  // it opens with the exception's name in brackets
    cannot_read(file, why.substr(why.find(' ') + 1));
  }
}

std::string read_file(const fs::path& path, uintmax_t most_bytes) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);  // it fails for a pipe, which might never open
  if (error || size > most_bytes) {
    cannot_read(path, error ? error.message() : fmt::format("it has over {} bytes", most_bytes));
  }
  const auto close = [](std::FILE* open) { std::fclose(open); };
  const std::unique_ptr<std::FILE, decltype(close)> stream(std::fopen(path.c_str(), "rbe"));
  std::string text(size, '\0');
  if (stream) {
    text.resize(std::fread(text.data(), 1, size, stream.get()));
  }
  if (!stream || std::ferror(stream.get()) != 0) {
    cannot_read(path, std::generic_category().message(errno));
  }
  return text;
}

Description::Description(const fs::path& folder, const std::string& given)
    : file(folder / "symtrace.json"),
      text(as_strict_json(file, given.empty() ? read_description(folder, file) : given)),
      json(parse_json(file, text)) {
  if (!json.is_object() || !json.contains("version") || !json["version"].is_number_unsigned() ||
      json["version"] == 0) {
    fail(SYMTRACE_INVALID_MODEL, "'{}' is not what symtrace export writes", file);
  }
  const Setting root(file, json);
  version = static_cast<int>(root["version"].integer());
  const std::string& name = root["task"].text();
  const TaskName* found = std::ranges::find(kTasks, name, &TaskName::name);
  if (version > kNewestVersion || found == std::end(kTasks)) {
    fail(SYMTRACE_INVALID_MODEL, "'{}' has version {} and the task '{}'; it needs a newer symtrace",
         file, version, name);
  }
  task = *found;
}

}  // namespace symtrace::tasks
