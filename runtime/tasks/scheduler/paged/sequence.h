// A request's search in the paged cache, and its part in the next step.
#pragma once

#include "runtime/tasks/scheduler/decoder.h"
#include "runtime/tasks/scheduler/paged/drafts.h"
#include "runtime/tasks/scheduler/paged/flat_step.h"

namespace symtrace::tasks::scheduling {

class Sequence {
 public:
  Sequence(Request& request, const PageLayout& layout, uint64_t number)
      : request_(&request), layout_(&layout), number_(number), givens_(request.job->givens()) {}

  Request& request() const { return *request_; }
  /// Lower for one that came earlier.
  uint64_t number() const { return number_; }
  std::span<const Line> lines() const { return request_->search->lines(); }
  /// Of the line that is being read, or of the last.
  size_t cached() const { return tables_.back().length; }
  /// The tokens that it must be fed before it can advance.
  size_t unread() const;
  /// Whether those are many, as for a prompt.
  bool is_reading() const;

  /// Sequences of different families share nothing in the cache.
  uint64_t family() const;
  /// One that must be encoded before it can go on, or null.
  Picture* missing_picture() const;

  /// Holds what the cache knows of its first line.
  void open(PageCache& cache);
  /// How many more pages its lines need, once it is open.
  size_t lacking(const PageCache& cache) const;
  /// Takes those of its first line, which must be available.
  void claim(PageCache& cache);
  /// Gives back its pages, which the cache remembers. It may be opened again.
  void close(PageCache& cache);

  /// Plans to be fed at most `most` tokens, and makes room for them. False if pages are lacking.
  bool plan(PageCache& cache, size_t most);
  size_t planned_tokens() const { return width_ * (is_due_ ? tables_.size() : 1); }
  size_t planned_rows() const { return is_due_ ? tables_.size() + guesses_.size() : 0; }
  /// These add to the plan of a lone line that is due, as far as pages are available.
  void foresee(PageCache& cache, size_t most, size_t context);
  void guess(PageCache& cache, StepWorth& worth, size_t most, size_t context);
  void join(FlatStep& step);
  /// Takes the result of the step that it joined. False if the search is over or has failed.
  bool finish(PageCache& cache, const ScoreRows& scores);

 private:
  Tokens planned_of(size_t line) const;
  /// As the cache knows the tokens from `first` on. They last until the next call.
  Tokens keys_of(size_t first, Tokens ids);
  PageTable open_line(PageCache& cache, size_t line);
  size_t part_to_read(size_t most) const;
  size_t end_of_guesses(size_t context) const;
  bool must_reread() const;
  void keep_guesses_that_fit(PageCache& cache);
  void follow_lines(PageCache& cache);

  Request* request_;
  const PageLayout* layout_;
  uint64_t number_;
  Givens givens_;
  std::vector<Token> keys_;
  /// One for each line. Beams that have lost their pages get them back one after another, so that
  /// each finds what it shares with the earlier ones.
  std::vector<PageTable> tables_;
  Drafts drafts_;

  /// The plan: so many tokens for every line if it is due to advance, and else for the last table.
  size_t width_ = 0;
  bool is_due_ = false;
  bool was_reading_ = false;
  std::vector<Token> guesses_;
  size_t first_row_ = 0;
  std::vector<Scores> scores_;
};

}  // namespace symtrace::tasks::scheduling
