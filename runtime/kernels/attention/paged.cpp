// Divides a paged attention into tasks, all of one parallel region. A task has some queries of one
// sequence that share a key head, so it reads each key once for all of them. Where such tasks are
// too few, as in decoding, each takes only some segments, and the last to finish merges them.
#include "runtime/kernels/attention/page_queries.h"

namespace symtrace::rt {
namespace {

/// It is done once for each key head.
struct Task {
  Span queries;
  Span segments;  // that the queries see
  Span mine;      // of those
  /// If it shares the queries with others: [key heads][segments][queries].
  Partial* partials;
};
static_assert(sizeof(Task) <= kPagedTaskBytes);

class Planner {
 public:
  Planner(const Workers& workers, const PagedAttentionArguments& arguments)
      : a_(arguments), group_(a_.heads / a_.key_heads) {
    Scratch scratch = Scratch::first_of(workers);
    const QueryMemory of_first_worker(a_.layout, scratch);
    tasks_ = scratch.take<Task>(kMostPartials + a_.rows * a_.heads);
    free_ = {scratch.rest<Partial>(), Partials::step_for(a_.layout)};

    double work = 0;
    each_sequence(
        [&](Span queries) { work += work_of(queries) * static_cast<double>(a_.key_heads); });
    threads_ = workers.useful(work);
    share_ = work / static_cast<double>(workers.parts(INT64_MAX, work));
    each_sequence([&](Span queries) { add_sequence(queries); });
  }

  int64_t threads() const { return threads_; }
  int64_t count() const { return count_; }
  const Task& operator[](int64_t index) const { return tasks_[index]; }

 private:
  template <class Visit>
  void each_sequence(const Visit& visit) const {
    for (int64_t row = 0, first = 0; row < a_.rows; ++row) {
      if (row + 1 == a_.rows || a_.sequences[row + 1] != a_.sequences[row]) {
        visit(Span{first * group_, (row + 1) * group_});
        first = row + 1;
      }
    }
  }

  Span seen_by_any(Span queries) const {
    const Span rows = queries.blocks(group_);
    Span seen = seen_by(a_, rows.begin);
    for (int64_t row = rows.begin + 1; row < rows.end; ++row) {
      seen = seen.joined(seen_by(a_, row));
    }
    return seen;
  }

  /// For one key head.
  double work_of(Span queries) const {
    constexpr int64_t kReading = 8;  // a key from memory takes as long as so many queries
    return static_cast<double>(queries.size() + kReading) *
           static_cast<double>(seen_by_any(queries).size()) *
           static_cast<double>(a_.layout.key_width + a_.layout.value_width) / 2;
  }

  void add_sequence(Span all) {
    const double pieces = threads_ == 1 ? 1 : work_of(all) / share_;
    const auto wished =
        static_cast<int64_t>(static_cast<double>(all.size()) / larger_real(pieces, 1));
    const int64_t most = smaller(round_up(larger(wished, 1), kBatchQueries), kTaskQueries);
    for (int64_t first = all.begin; first < all.end; first += most) {
      add_queries({first, smaller(first + most, all.end)});
    }
  }

  void add_queries(Span queries) {
    const Span segments = seen_by_any(queries).blocks(kSegmentTokens);
    const int64_t each_head = segments.size() * queries.size();
    const double shares = threads_ == 1 ? 0 : work_of(queries) / share_;
    const bool splits = shares > 1 && segments.size() > 1 && queries.size() <= kBatchQueries &&
                        each_head * a_.key_heads <= partials_left_;
    if (!splits) {
      tasks_[count_++] = {queries, segments, segments, nullptr};
      return;
    }
    const int64_t wished = static_cast<int64_t>(shares) + 1;
    const int64_t parts = smaller(segments.size(), wished + wished % 2);
    for (int64_t part = 0; part < parts; ++part) {
      const Range range = part_of(segments.size(), 1, parts, part);
      const int64_t first = segments.begin + range.first;
      tasks_[count_++] = {queries, segments, {first, first + range.count}, free_.first};
    }
    for (int64_t head = 0; head < a_.key_heads; ++head) {
      free_[0].pending = static_cast<int32_t>(parts);
      free_ = free_.from(each_head);
      partials_left_ -= each_head;
    }
  }

  const PagedAttentionArguments& a_;
  int64_t group_;
  int64_t threads_ = 1;
  double share_ = 0;  // the work that a task should have at most
  Task* tasks_ = nullptr;
  int64_t count_ = 0;
  Partials free_{};
  int64_t partials_left_ = kMostPartials;
};

void run_task(const PagedAttentionArguments& a, const Task& task, int64_t key_head, void* scratch) {
  const PageQueries queries(a, task.queries, key_head, Scratch(scratch));
  if (task.partials == nullptr) {
    return queries.attend(task.segments);
  }
  const Partials partials = Partials{task.partials, Partials::step_for(a.layout)}.from(
      key_head * task.segments.size() * task.queries.size());
  queries.attend_partly(
      task.mine, partials.from((task.mine.begin - task.segments.begin) * task.queries.size()));
  if (__atomic_sub_fetch(&partials[0].pending, 1, __ATOMIC_ACQ_REL) == 0) {
    queries.merge_all(task.segments, partials);
  }
}

}  // namespace

void paged_attention(const Workers& workers, const PagedAttentionArguments& arguments) {
  if (arguments.rows == 0 || arguments.heads == 0) {
    return;
  }
  const Planner plan(workers, arguments);
  // A sequence's last queries take longest, so they go first. Neighbours read the same head.
  workers.run(plan.threads(), plan.count() * arguments.key_heads,
              [&](int64_t index, void* scratch) {
                run_task(arguments, plan[plan.count() - 1 - index % plan.count()],
                         index / plan.count(), scratch);
              });
}

}  // namespace symtrace::rt
