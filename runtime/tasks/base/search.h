// What a request asks of a decoder: texts whose next scores it wants, again and again.
#pragma once

#include <cstddef>
#include <exception>
#include <vector>

#include "runtime/tasks/base/givens.h"

namespace symtrace::tasks {

/// One text of a search, with its prompt.
struct Line {
  Tokens ids;
  /// The line, before the last `advance`, that this one goes on from by one token or more.
  size_t parent = 0;
};

/// A score for each token of the vocabulary. A search may overwrite them.
using Scores = std::span<float>;

/// What an encoder reads: the tokens of a text, or else one dense array without its batch axis.
struct Source {
  std::vector<Token> ids;
  std::vector<float> values;
  std::vector<int64_t> shape;
};

/// Chooses tokens. It knows nothing of batches, caches and drafts.
class Search {
 public:
  virtual ~Search() = default;

  /// At first there is one, and none once the search is over. They last until `advance`.
  virtual std::span<const Line> lines() const = 0;
  /// Takes the scores after the last token of each line.
  virtual void advance(std::span<const Scores> scores) = 0;

  /// Bounds on `lines`, and on the tokens of each, for the whole search.
  virtual size_t most_lines() const { return 1; }
  virtual size_t most_tokens() const = 0;
  /// Tokens that a search of one line is sure to add next, one at each `advance`.
  virtual Tokens foreseen() const { return {}; }
  /// Whether guesses at the next tokens of its one line may be scored along with it.
  virtual bool takes_drafts() const { return false; }
};

/// A request: one search, or several in turn. One thread at a time calls it, but not always the
/// same.
class Job {
 public:
  virtual ~Job() = default;

  /// Called at first, and when a search is over. Null ends the job. The job owns the search.
  virtual Search* next_search() = 0;
  /// What the encoder reads for the current search. Null for a model without one.
  virtual const Source* source() const { return nullptr; }
  /// Of the current search. Only a flat step has any use for them.
  virtual Givens givens() const { return {}; }
  /// Whether anybody asked for the searches' `most_tokens`. If not, a small cache lets them try.
  virtual bool has_stated_length() const { return true; }
  /// The current search begins, and so many tokens of its line were found in the cache.
  virtual void on_admitted(size_t /*cached_tokens*/) {}
  /// The last call. `failure` is null unless it threw, failed, was cancelled or ran out of time.
  virtual void on_end(std::exception_ptr failure) noexcept = 0;
};

}  // namespace symtrace::tasks
