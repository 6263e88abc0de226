// What lies between the scheduler and a model: it batches searches, and holds their keys and
// values.
#pragma once

#include <memory>
#include <optional>

#include "runtime/tasks/base/search.h"
#include "runtime/tasks/folder/folder.h"

namespace symtrace::tasks::scheduling {

/// What the encoder made of a source.
struct Encoded {
  Source source;
  std::shared_ptr<std::vector<Output>> outputs;
};

/// A job with its current search, which has at least one line.
struct Request {
  /// Gives the scores to the search, and holds its new lines to the rules of search.h.
  void advance(std::span<const Scores> scores);
  /// Tells the job, the first time for each search.
  void admit(size_t cached_tokens);
  /// The tokens of each line that must fit from the start. `is_strict` counts the new ones too.
  size_t needed_tokens(size_t context, bool is_strict) const;
  /// Runs `body`. If that throws, this keeps the exception and gives false.
  template <class Body>
  bool attempt(const Body& body) {
    try {
      body();
      return true;
    } catch (...) {
      failure = std::current_exception();
      return false;
    }
  }

  std::shared_ptr<Job> job;
  Search* search = nullptr;
  std::exception_ptr failure;
  bool was_admitted = false;
  /// It was in a step that failed, and runs alone to show whether it was the cause.
  bool is_suspect = false;
  /// Kept after a search of one step, such as for a recording's language, for the next search.
  std::optional<Encoded> encoded;
};

using Requests = std::vector<Request*>;

/// One thread at a time calls it, but for `check`.
class Decoder {
 public:
  virtual ~Decoder() = default;

  /// Refuses a search that could not run even alone.
  virtual void check(const Request& request) const = 0;
  /// Queues the request's search.
  virtual void add(Request& request) = 0;
  virtual void remove(Request& request) = 0;
  /// Runs the model at most once. Adds to `done`, and forgets, the requests whose search is over
  /// or has failed.
  virtual void step(Requests& done) = 0;
  /// Forgets every request and all that is cached. It is sound after any exception.
  virtual void clear() noexcept = 0;
};

/// The paged or the dense one, as the folder's step needs.
std::unique_ptr<Decoder> decoder_for(const Folder& folder);

/// Refuses an empty text, and one of more tokens than the model has positions.
void check_length(const Search& search, size_t context);

/// How many tokens both begin with.
size_t common_length(Tokens first, Tokens second);

}  // namespace symtrace::tasks::scheduling
