#include "runtime/tasks/generation/text_job.h"

#include <algorithm>
#include <utility>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks {
namespace {

symtrace_finish finish_of(Ending ending) {
  return ending == Ending::End    ? SYMTRACE_FINISH_END
         : ending == Ending::Stop ? SYMTRACE_FINISH_STOP
                                  : SYMTRACE_FINISH_LENGTH;
}

}  // namespace

TextJob::TextJob(std::shared_ptr<Shared> shared, std::shared_ptr<const Prompt> prompt,
                 size_t sequence, const Whisper* whisper)
    : shared_(std::move(shared)),
      settings_(shared_->settings),
      prompt_(std::move(prompt)),
      number_(prompt_->number),
      sequence_(sequence) {
  if (whisper == nullptr) {
    length_ = settings_.length_after(prompt_->ids.size());
    return;
  }
  length_ = {settings_.max_new_tokens.value_or(0), settings_.max_new_tokens.has_value()};
  transcript_ = whisper->transcribe(prompt_->samples, settings_.speech, order());
}

Order TextJob::order() {
  Order order;
  order.policy = settings_.policy;
  order.prompt = prompt_->ids;
  order.source = prompt_->source ? prompt_->source->ids : prompt_->ids;
  order.most_new = length_.most_new;
  order.context = settings_.own.context.value_or(order.context);
  order.seed = settings_.seed;
  order.stream = number_ * kMostSequences + sequence_;
  order.logprobs = settings_.logprobs;
  order.takes_drafts = settings_.takes_drafts;
  order.guide = this;
  order.witness = shared_->hooks.has_witness() ? this : nullptr;
  return order;
}

Search* TextJob::next_search() {
  if (!draft_) {
    draft_.emplace(Draft{new_pieces(), sequence_});
  }
  if (length_.is_stated && length_.most_new == 0) {
    for (size_t index = 0; index < settings_.texts_of_a_job(); ++index) {
      Draft draft{new_pieces(), sequence_ + index};
      finish(draft, {});
    }
    return nullptr;
  }
  if (transcript_) {
    return next_of_transcript();
  }
  if (!writer_) {
    writer_ = make_writer(order());
    return writer_.get();
  }
  finish_writer();
  return nullptr;
}

Search* TextJob::next_of_transcript() {
  Search* search = transcript_->next_search();
  const std::span<const Choice> choices = transcript_->written().choices;
  const std::span passages = transcript_->passages();
  for (; transcript_->gives_passages() && sent_passages_ < passages.size(); ++sent_passages_) {
    const Passage& passage = passages[sent_passages_];
    Pieces pieces = new_pieces();
    std::string text;
    for (const Choice& choice : choices.subspan(passage.first, passage.count)) {
      text += is_end(choice.token) ? "" : pieces.add(choice.token);
    }
    draft_->unsent.segments.push_back(
        {passage.start, passage.end, text + pieces.finish(), passage.first, passage.count});
  }
  if (search == nullptr) {
    finish(*draft_, transcript_->written());
  } else if (settings_.streams && !draft_->unsent.segments.empty()) {
    send(*draft_);
  }
  return search;
}

void TextJob::finish_writer() {
  const std::span written = writer_->written();
  if (!has_beams()) {
    finish(*draft_, written.front());
    return;
  }
  for (size_t index = 0; index < written.size(); ++index) {
    Draft draft{new_pieces(), index};
    for (const Choice& choice : written[index].choices) {
      add(draft, choice);
    }
    finish(draft, written[index]);
  }
}

const Source* TextJob::source() const {
  if (transcript_) {
    return transcript_->source();
  }
  return prompt_->source ? &*prompt_->source : nullptr;
}

void TextJob::on_admitted(size_t cached_tokens) {
  if (!cached_tokens_) {
    cached_tokens_ = std::min(cached_tokens, prompt_tokens());
  }
}

void TextJob::on_end(std::exception_ptr failure) noexcept {
  // A long list keeps its jobs until the last is over.
  writer_.reset();
  transcript_.reset();
  draft_.reset();
  prompt_.reset();
  has_ended_ = true;
  shared_->mailbox.end_job(std::move(failure));
}

void TextJob::mask(Tokens ids, Scores scores) {
  shared_->hooks.mask(place(ids), scores);
}

void TextJob::see(Tokens ids, Scores scores) {
  shared_->hooks.inspect(place(ids), scores);
}

std::optional<Token> TextJob::lead(Tokens ids, std::span<const float> scores) {
  return shared_->hooks.choose(place(ids), scores);
}

bool TextJob::must_stop(Tokens ids) {
  const Tokenizer& tokenizer = *shared_->spelling.tokenizer;
  if (!settings_.stops) {  // as in transformers, one of these may begin in the prompt
    return completes_stop(tokenizer, ids, settings_.own.stops);
  }
  return completes_stop(tokenizer, ids.subspan(std::min(ids.size(), prompt_tokens())),
                        *settings_.stops);
}

bool TextJob::on_token(const Choice& choice) {
  add(*draft_, choice);
  if (settings_.streams) {
    send(*draft_);
  }
  return !draft_->pieces.has_stopped();
}

Hooks::Place TextJob::place(Tokens ids) const {
  return {number_, sequence_, ids, std::min(ids.size(), prompt_tokens())};
}

size_t TextJob::prompt_tokens() const {
  return transcript_ ? transcript_->prompt().size() : prompt_->ids.size();
}

std::string TextJob::language() const {
  // A prompt's text may come before it, and only the task and a token for no timestamps after.
  const Tokens prompt = transcript_ ? transcript_->prompt() : Tokens();
  for (const Token token : prompt.last(std::min<size_t>(prompt.size(), 3))) {
    if (const auto found = settings_.own.languages.find(token);
        found != settings_.own.languages.end()) {
      return found->second;
    }
  }
  return {};
}

bool TextJob::is_end(Token token) const {
  return std::ranges::count(settings_.policy->end_ids, token) != 0;
}

Pieces TextJob::new_pieces() const {
  return {shared_->spelling, prompt_->is_continued ? prompt_->ids : Tokens(),
          settings_.stops ? *settings_.stops : Stops()};
}

void TextJob::add(Draft& draft, const Choice& choice) const {
  Completion& unsent = draft.unsent;
  unsent.tokens.push_back(choice.token);
  if (!is_end(choice.token)) {
    unsent.text += draft.pieces.add(choice.token);
  }
  if (settings_.logprobs) {
    unsent.logprobs.push_back(choice.logprob);
    for (const Logprob& other : choice.top) {
      unsent.top.push_back({other.token, other.logprob});
    }
    // Where scores are not finite, a search may name fewer.
    unsent.top.resize(unsent.logprobs.size() * *settings_.logprobs, {-1, -INFINITY});
  }
}

void TextJob::send(Draft& draft) {
  Completion piece = std::exchange(draft.unsent, {});
  piece.prompt = number_;
  piece.sequence = draft.sequence;
  const bool reads_text = prompt_->source && !prompt_->source->ids.empty();
  piece.prompt_tokens = reads_text ? prompt_->source->ids.size() : prompt_tokens();
  piece.cached_tokens = cached_tokens_.value_or(0);
  piece.language = language();
  shared_->mailbox.put(std::move(piece));
}

void TextJob::finish(Draft& draft, const Written& written) {
  Completion& last = draft.unsent;
  last.text += draft.pieces.finish();
  last.finish = draft.pieces.has_stopped() ? SYMTRACE_FINISH_STOP : finish_of(written.ending);
  // It warns where neither the caller nor the model has asked for the text to stop.
  const size_t count = written.choices.size();
  // A transcript's count is not that of its last window.
  const std::optional<size_t> context = settings_.own.context;
  const bool is_cramped =
      context &&
      (transcript_ ? prompt_tokens() + length_.most_new > *context + 1 : count < length_.most_new);
  if (last.finish == SYMTRACE_FINISH_LENGTH && is_cramped) {
    last.warnings.push_back(
        fmt::format("text {} stops at the model's limit of {} tokens", number_, *context));
  } else if (last.finish == SYMTRACE_FINISH_LENGTH && !length_.is_stated && !transcript_) {
    last.warnings.push_back(fmt::format(
        "text {} stops after {} tokens, since the model sets no length; give max_new_tokens",
        number_, count));
  }
  send(draft);
}

}  // namespace symtrace::tasks
