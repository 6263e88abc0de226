// The task of a model that writes text: a language model, or a decoder with an encoder.
#pragma once

#include "runtime/tasks/base/stop.h"
#include "runtime/tasks/folder/image.h"
#include "runtime/tasks/folder/text.h"
#include "runtime/tasks/generation/adapters.h"
#include "runtime/tasks/generation/chat_layout.h"
#include "runtime/tasks/generation/pictures.h"
#include "runtime/tasks/generation/text_job.h"
#include "runtime/tasks/scheduler/scheduler.h"

namespace symtrace::tasks {

class Generator : public Task {
 public:
  explicit Generator(const Folder& folder);

  const Text* text() const override { return &text_; }
  /// How many scores a token has.
  size_t vocabulary() const { return scheduler_.vocabulary(); }
  Scheduler& scheduler() { return scheduler_; }
  /// Whether texts share a step only if they are padded to one length.
  bool pads() const { return pads_; }

  /// These two refuse what the model cannot do, and take no step.
  std::shared_ptr<Shared> settle(const symtrace_generate_options& options) const;
  std::shared_ptr<const Prompt> read(const symtrace_prompt& given, size_t number,
                                     const Settings& settings) const;
  std::shared_ptr<TextJob> new_job(std::shared_ptr<Shared> shared,
                                   std::shared_ptr<const Prompt> prompt, size_t sequence) const;

  /// Writes a row of scores for each token.
  void logits(Tokens ids, std::span<float> scores, const Stop& stop);
  /// What a token adds in the middle of a text.
  std::string bytes_of(Token token) const;

 private:
  enum class Reads : uint8_t { Prompt, Text, Speech, Image };

  static Reads what_it_reads(const Folder& folder);
  Prompt continuation_of(const symtrace_prompt& given, size_t number) const;
  std::span<const float> samples_of(const symtrace_prompt& given, size_t number) const;
  Source source_of(const symtrace_prompt& given, size_t number, const Settings& settings) const;
  Encoding tokenize(std::string_view text, size_t number, bool adds_special_tokens) const;
  void read_text(std::string_view text, bool is_conversation,
                 std::span<const symtrace_image> images, Prompt& prompt) const;
  void check_tokens(Tokens ids, size_t number) const;
  [[noreturn]] void refuse_kind(const symtrace_prompt& given, size_t number) const;

  Reads reads_;
  Text text_;
  OwnSettings own_;
  Spelling spelling_;
  ChatLayout chat_;
  /// The decoder's first tokens, or those that stand for an empty prompt.
  std::vector<Token> start_;
  /// Of an input.
  size_t most_tokens_;
  bool pads_;
  int64_t rate_ = 0;
  std::optional<Whisper> whisper_;
  std::optional<ImageSteps> images_;
  std::optional<Pictures> pictures_;
  Adapters adapters_;
  /// It goes first, since its jobs use the rest.
  Scheduler scheduler_;
};

}  // namespace symtrace::tasks
