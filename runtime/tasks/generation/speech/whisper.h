// Whisper: its first tokens, and the searches that transcribe a recording of any length.
#pragma once

#include <optional>
#include <string>

#include "runtime/tasks/folder/folder.h"
#include "runtime/tasks/sampling/writer.h"
#include "runtime/tasks/tokenizer/tokenizer.h"

namespace symtrace::tasks {

/// What is not given is the model's own.
struct SpeechOptions {
  /// A code such as "en", or a name such as "English".
  std::optional<std::string> language;
  std::optional<bool> translate;
  std::optional<bool> timestamps;
  /// Text that is taken to have come before the recording.
  std::optional<std::string> prompt;
};

/// A stretch of a recording, in seconds, and the range of `Written::choices` that is said in it.
struct Passage {
  double start = 0;
  double end = 0;
  size_t first = 0;
  size_t count = 0;
};

/// One recording. The job that owns it hands on the two calls of the same names.
class Transcript {
 public:
  virtual ~Transcript() = default;

  virtual Search* next_search() = 0;
  virtual const Source* source() const = 0;

  /// The decoder's first tokens. A language that is yet to be detected is 0.
  virtual Tokens prompt() const = 0;
  /// Whether the caller asks for passages instead of one text.
  virtual bool gives_passages() const = 0;
  /// These two grow. `written` has the timestamp tokens, and the end token of the last window.
  virtual const Written& written() const = 0;
  virtual std::span<const Passage> passages() const = 0;
};

/// Any number of threads may use one. The folder and the tokenizer must outlive it.
class Whisper {
 public:
  /// For a folder whose description has both "audio" and "generation".
  Whisper(const Folder& folder, const Tokenizer& tokenizer);
  ~Whisper();

  /// Refuses at once what it cannot do, so call it on the caller's thread. `samples` has one
  /// channel, at the model's rate.
  ///
  /// It fills in the order's prompt and context. `most_new` bounds each window of 30 s; if the
  /// order has 0 there, the model's own length does. The guide's `on_token` gets exactly the tokens
  /// of `written`, as soon as they are sure to stay, with beams too. A stop ends the whole
  /// recording. The witness also sees the step that detects the language, but does not lead it.
  std::unique_ptr<Transcript> transcribe(std::span<const float> samples,
                                         const SpeechOptions& options, Order order) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace symtrace::tasks
