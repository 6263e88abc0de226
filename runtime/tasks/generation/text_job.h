// The job that writes one text of a request, or the texts of one prompt's beams.
#pragma once

#include "runtime/tasks/generation/hooks.h"
#include "runtime/tasks/generation/mailbox.h"
#include "runtime/tasks/generation/options.h"
#include "runtime/tasks/generation/pieces.h"
#include "runtime/tasks/sampling/writer.h"

namespace symtrace::tasks {

/// What the jobs of a request share. The model's parts outlive its scheduler, and so the jobs.
struct Shared {
  Shared(const OwnSettings& own, const Spelling& spelling, const symtrace_generate_options& options,
         size_t vocabulary)
      : spelling(spelling), settings(own, options, vocabulary), hooks(options) {
    this->spelling.cleans_up_spaces &= !settings.is_masked;
  }

  Spelling spelling;
  const Settings settings;
  std::shared_ptr<const Adapter> adapter;
  Hooks hooks;
  Mailbox mailbox;
};

/// An input, checked and in the form that the model reads.
struct Prompt {
  /// Its place among the caller's inputs.
  size_t number = 0;
  /// The decoder's first tokens. Whisper has its own.
  std::vector<Token> ids;
  /// Whether the new text goes on from the text of `ids`.
  bool is_continued = false;
  /// For the encoder of a text or an image.
  std::optional<Source> source;
  /// The caller's own, which last only until the jobs are made.
  std::span<const float> samples;
  std::vector<TileRun> tiles;
};

class TextJob final : public Job, private Guide, private Witness {
 public:
  /// It refuses a prompt that leaves no room. `whisper` is null unless the prompt is speech.
  TextJob(std::shared_ptr<Shared> shared, std::shared_ptr<const Prompt> prompt, size_t sequence,
          const Whisper* whisper);

  bool has_ended() const { return has_ended_; }

  Search* next_search() override;
  const Source* source() const override;
  Givens givens() const override { return {prompt_->ids.size(), shared_->adapter, prompt_->tiles}; }
  bool has_stated_length() const override { return length_.is_stated; }
  void on_admitted(size_t cached_tokens) override;
  void on_end(std::exception_ptr failure) noexcept override;

 private:
  /// One text on its way to the mailbox.
  struct Draft {
    Pieces pieces;
    size_t sequence = 0;
    Completion unsent;
  };

  void mask(Tokens ids, Scores scores) override;
  bool must_stop(Tokens ids) override;
  bool on_token(const Choice& choice) override;
  void see(Tokens ids, Scores scores) override;
  std::optional<Token> lead(Tokens ids, std::span<const float> scores) override;

  Order order();
  Search* next_of_transcript();
  void finish_writer();
  Hooks::Place place(Tokens ids) const;
  size_t prompt_tokens() const;
  std::string language() const;
  bool has_beams() const { return settings_.policy->beams.num_beams > 1; }
  bool is_end(Token token) const;

  Pieces new_pieces() const;
  void add(Draft& draft, const Choice& choice) const;
  void send(Draft& draft);
  void finish(Draft& draft, const Written& written);

  std::shared_ptr<Shared> shared_;
  const Settings& settings_;
  std::shared_ptr<const Prompt> prompt_;
  size_t number_;
  size_t sequence_;
  Settings::Length length_;
  /// It has one of these two.
  std::unique_ptr<Writer> writer_;
  std::unique_ptr<Transcript> transcript_;
  std::optional<Draft> draft_;
  std::optional<size_t> cached_tokens_;
  size_t sent_passages_ = 0;
  std::atomic<bool> has_ended_ = false;
};

}  // namespace symtrace::tasks
