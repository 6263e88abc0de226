// Requests that run in lockstep, since the dense step has one position for all its rows.
#pragma once

#include "runtime/tasks/scheduler/decoder.h"
#include "runtime/tasks/scheduler/dense/dense_cache.h"

namespace symtrace::tasks::scheduling {

/// What a cohort leaves to the next: its memory, and the tokens at the start of its first row.
struct Leftovers {
  DenseCache cache;
  std::vector<Token> prefix;
  CacheMemory::Block sources;

  /// With room for so many bytes of sources.
  size_t bytes(size_t source_bytes = 0) const {
    return cache.bytes() + std::max(source_bytes, CacheMemory::size_of(sources));
  }
};

class Cohort {
 public:
  struct Plan {
    Requests requests;
    /// The most of each, for the cohort's whole life.
    size_t rows = 0;
    size_t columns = 0;
    /// The longest line, and the longest source that is a text.
    size_t prompt_length = 0;
    size_t source_length = 0;
    size_t sources_at_once = 1;
    size_t bytes = 0;
  };

  Cohort(Programs& programs, const DenseLayout& layout, const Plan& plan, Leftovers leftovers);

  size_t bytes() const { return plan_.bytes; }
  size_t lines() const;
  bool is_empty() const { return members_.empty(); }
  /// Whether it was a member.
  bool remove(const Request& request);
  /// Encodes some sources, or feeds the decoder once. `returned` gets the members that must start
  /// afresh in another cohort.
  void step(Requests& done, Requests& returned);
  Leftovers leftovers() &&;

 private:
  struct Member {
    Request* request;
    /// Tells its rows from those of others.
    size_t number;
    /// Columns ahead of its first token.
    size_t padding;
    /// For each line, the row that holds its past. Until `arrange`, lines may share one.
    std::vector<size_t> rows;
  };
  struct Row {
    size_t owner = SIZE_MAX;
    /// A token for each column.
    std::vector<Token> held;
  };

  void begin(Requests& done);
  void encode();
  void arrange();
  void copy_row(size_t to, size_t from);
  size_t next_width() const;
  ScoreRows feed(size_t width);
  /// False if the member's search is over.
  bool advance(Member& member, const ScoreRows& scores);
  /// Moves the members for which `leaves` is true to the list.
  template <class Leaves>
  void dismiss(Requests& list, const Leaves& leaves);

  Programs& programs_;
  const DenseLayout& layout_;
  Plan plan_;
  DenseCache cache_;
  SourceRows sources_;
  std::vector<Member> members_;
  std::vector<Row> rows_;
  /// The columns that every row has.
  size_t length_ = 0;
  /// How many of them a later request may take over.
  size_t reusable_length_ = 0;
  bool has_begun_ = false;

  std::vector<int64_t> ids_;
  std::vector<int64_t> paddings_;
  std::vector<Input> inputs_;
  std::vector<Scores> scores_;
};

}  // namespace symtrace::tasks::scheduling
