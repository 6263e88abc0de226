#include "runtime/tasks/scheduler/dense/dense_decoder.h"

#include <algorithm>
#include <bit>
#include <list>
#include <optional>

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/scheduler/dense/cohort.h"
#include "runtime/tasks/scheduler/dense/source_batch.h"

namespace symtrace::tasks::scheduling {
namespace {

// With more rows than this, a step is no longer bound by the bytes of the weights.
constexpr size_t kMostRows = 64;
// How far down the queue to look for company.
constexpr size_t kMostConsidered = 512;
// An encoder's products are at full speed with this many positions, and more only take memory.
constexpr size_t kEncodedPositions = 2048;
// Without padding, a longer prompt is read a token at a time while shorter ones write.
constexpr size_t kMostLag = 16;
// A request reserves room for so many new tokens. One that writes more starts afresh with more.
constexpr size_t kHorizon = 4096;

/// Texts of one class are padded to at most twice their length.
int class_of(size_t length) {
  return static_cast<int>(std::bit_width(std::max<size_t>(length, 64)));
}

struct Waiting {
  size_t length() const { return request->search->lines().front().ids.size(); }

  Request* request;
  /// These two are of the encoder's output.
  size_t source_bytes = 0;
  size_t source_positions = 0;
};

class DenseDecoder final : public Decoder {
 public:
  DenseDecoder(std::unique_ptr<Programs> programs, DenseLayout layout, Budget budget)
      : programs_(std::move(programs)),
        layout_(std::move(layout)),
        column_bytes_(layout_.column_bytes()),
        budget_(budget) {
    if (column_bytes_ == 0) {
      fail(SYMTRACE_INVALID_MODEL, "generation.cache in symtrace.json has no array");
    }
  }

  void check(const Request& request) const override {
    if (layout_.has_encoder) {
      check_source(request.job->source());
    }
    check_room(request, 0);
  }

  void add(Request& request) override { waiting_.push_back({&request}); }

  void remove(Request& request) override {
    const auto found = std::ranges::find(waiting_, &request, &Waiting::request);
    if (found != waiting_.end()) {
      waiting_.erase(found);
    }
    for (Cohort& cohort : cohorts_) {
      cohort.remove(request);
    }
    retire_cohorts();
  }

  void step(Requests& done) override {
    if (!waiting_.empty() && welcomes_cohort()) {
      form_cohort(done);
    }
    if (cohorts_.empty()) {
      return;
    }
    Requests returned;
    cohorts_.front().step(done, returned);
    ++steps_since_forming_;
    const auto later = waiting_.begin();
    for (Request* request : returned) {
      waiting_.insert(later, {request});
    }
    cohorts_.splice(cohorts_.end(), cohorts_, cohorts_.begin());
    retire_cohorts();
  }

  void clear() noexcept override {
    waiting_.clear();
    cohorts_.clear();
    leftovers_.reset();
  }

 private:
  /// A row has one column more than it fills.
  double bytes_for(size_t rows, size_t columns, size_t source_bytes) const {
    const double own = (static_cast<double>(columns) + 1) * static_cast<double>(column_bytes_);
    return static_cast<double>(rows) * (own + static_cast<double>(source_bytes));
  }

  void check_room(const Request& request, size_t source_bytes) const {
    check_length(*request.search, layout_.context);
    const size_t tokens = request.needed_tokens(layout_.context, budget_.is_given);
    const size_t lines = request.search->most_lines();
    budget_.check(bytes_for(lines, tokens, source_bytes), tokens, lines);
  }

  /// Each cohort reads the weights anew. So the more of them run, the longer newcomers gather.
  bool welcomes_cohort() const {
    size_t lines = 0;
    for (const Cohort& cohort : cohorts_) {
      lines += cohort.lines();
    }
    return lines < kMostRows && steps_since_forming_ >= 4 * cohorts_.size() * cohorts_.size();
  }

  /// False if the request fails for its size or its source.
  bool measure(Waiting& waiting) {
    return waiting.request->attempt([&] {
      if (layout_.has_encoder && waiting.source_positions == 0) {
        const Source* source = waiting.request->job->source();
        const SourceBatch batch({&source, 1}, source->ids.size(), layout_.pad_id);
        const std::vector<Output> outputs = programs_->query("encode", batch.inputs());
        for (const Output& output : outputs) {
          waiting.source_bytes += row_bytes_of(output);
        }
        const auto shape = outputs.at(0).shape();  // keys, as [batch, heads, positions, width]
        waiting.source_positions = shape.size() == 4 && shape[2] > 0 ? shape[2] : 1;
      }
      check_room(*waiting.request, waiting.source_bytes);
    });
  }

  bool are_alike(const Waiting& first, const Waiting& second) const {
    if (first.request->is_suspect || second.request->is_suspect) {
      return false;
    }
    if (layout_.pads && !layout_.has_encoder) {
      return class_of(first.length()) == class_of(second.length());
    }
    const auto [shorter, longer] = std::minmax({first.length(), second.length()});
    if (longer - shorter > kMostLag || !layout_.has_encoder) {
      return longer - shorter <= kMostLag;
    }
    const Source& one = *first.request->job->source();
    const Source& other = *second.request->job->source();
    if (one.ids.empty() || other.ids.empty()) {
      return one.ids.size() == other.ids.size() && one.shape == other.shape;
    }
    return layout_.pads ? class_of(one.ids.size()) == class_of(other.ids.size())
                        : one.ids.size() == other.ids.size();
  }

  /// The sizes of a cohort, as requests join it.
  struct Sizes {
    size_t rows = 0;
    size_t prompt_length = 0;
    size_t new_tokens = 0;
    size_t source_bytes = 0;
    size_t source_positions = 1;

    Sizes with(const Waiting& waiting) const {
      const Search& search = *waiting.request->search;
      const size_t length = waiting.length();
      const size_t more = std::max(search.most_tokens(), length) - length;
      return {rows + search.most_lines(), std::max(prompt_length, length),
              std::max(new_tokens, std::min(more, kHorizon + length)),
              std::max(source_bytes, waiting.source_bytes),
              std::max(source_positions, waiting.source_positions)};
    }
  };

  size_t columns_of(const Sizes& sizes) const {
    const size_t fitting = (budget_.bytes / sizes.rows - sizes.source_bytes) / column_bytes_ - 1;
    return std::min({sizes.prompt_length + sizes.new_tokens, layout_.context, fitting});
  }

  size_t free_bytes() const {
    size_t bytes = budget_.bytes;
    for (const Cohort& cohort : cohorts_) {
      bytes -= cohort.bytes();
    }
    return bytes;
  }

  /// Around the request that has waited longest, if there is room for that one.
  void form_cohort(Requests& done) {
    while (!waiting_.empty() && !measure(waiting_.front())) {
      done.push_back(waiting_.front().request);
      waiting_.pop_front();
    }
    if (waiting_.empty()) {
      return;
    }
    const Waiting first = waiting_.front();
    Sizes sizes = Sizes().with(first);
    const auto room = static_cast<double>(free_bytes());
    if (bytes_for(sizes.rows, columns_of(sizes), sizes.source_bytes) > room) {
      return;
    }
    waiting_.pop_front();
    Requests requests{first.request};
    auto next = waiting_.begin();
    for (size_t count = 0; next != waiting_.end() && count < kMostConsidered; ++count) {
      const auto other = next++;
      if (!are_alike(first, *other)) {
        continue;
      }
      if (!measure(*other)) {
        done.push_back(other->request);
        waiting_.erase(other);
        continue;
      }
      const Sizes more = sizes.with(*other);
      const size_t columns = std::min(more.prompt_length + more.new_tokens, layout_.context);
      if (more.rows > kMostRows || bytes_for(more.rows, columns, more.source_bytes) >
                                       std::min(room, static_cast<double>(budget_.easy_bytes))) {
        break;
      }
      sizes = more;
      requests.push_back(other->request);
      waiting_.erase(other);
    }
    start_cohort(std::move(requests), sizes);
  }

  void start_cohort(Requests requests, const Sizes& sizes) {
    Cohort::Plan plan{std::move(requests), sizes.rows, columns_of(sizes), sizes.prompt_length};
    for (const Request* request : layout_.has_encoder ? plan.requests : Requests()) {
      plan.source_length = std::max(plan.source_length, request->job->source()->ids.size());
    }
    plan.sources_at_once = std::max<size_t>(kEncodedPositions / sizes.source_positions, 1);
    plan.bytes = static_cast<size_t>(bytes_for(plan.rows, plan.columns, sizes.source_bytes));
    const size_t source_bytes = plan.rows * sizes.source_bytes;
    if (!leftovers_ || leftovers_->bytes(source_bytes) > free_bytes()) {
      leftovers_.emplace(Leftovers{{programs_->memory(), layout_}});
    }
    plan.bytes = std::max(plan.bytes, leftovers_->bytes(source_bytes));
    cohorts_.emplace_front(*programs_, layout_, plan, std::move(*leftovers_));
    leftovers_.reset();
    steps_since_forming_ = 0;
  }

  /// The last one's memory is kept for the next, which so needs no fresh pages from the system.
  void retire_cohorts() {
    cohorts_.remove_if([&](Cohort& cohort) {
      if (!cohort.is_empty()) {
        return false;
      }
      leftovers_.emplace(std::move(cohort).leftovers());
      return true;
    });
    if (leftovers_ && leftovers_->bytes() > budget_.easy_bytes) {
      leftovers_.reset();
    }
  }

  const std::unique_ptr<Programs> programs_;
  const DenseLayout layout_;
  const size_t column_bytes_;
  const Budget budget_;
  std::list<Waiting> waiting_;
  /// The first has the next turn.
  std::list<Cohort> cohorts_;
  std::optional<Leftovers> leftovers_;
  size_t steps_since_forming_ = 0;
};

}  // namespace

std::unique_ptr<Decoder> dense_decoder(std::unique_ptr<Programs> programs, DenseLayout layout,
                                       Budget budget) {
  return std::make_unique<DenseDecoder>(std::move(programs), std::move(layout), budget);
}

}  // namespace symtrace::tasks::scheduling
