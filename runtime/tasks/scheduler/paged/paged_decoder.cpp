#include "runtime/tasks/scheduler/paged/paged_decoder.h"

#include <algorithm>
#include <chrono>
#include <list>

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/scheduler/paged/sequence.h"

namespace symtrace::tasks::scheduling {
namespace {

// A prompt waits for another that is being read if that saves it so many tokens.
constexpr size_t kWorthWaiting = 16;
constexpr size_t kMostStates = 4096;
constexpr size_t kMostKeptStates = 64;

/// A model with states gives them half of its budget.
CacheSizes sizes_within(const Budget& budget, const PageLayout& layout) {
  if (layout.page_tokens == 0 || layout.bytes_of_page() == 0) {
    fail(SYMTRACE_INVALID_MODEL, "generation.paged in symtrace.json has empty pages");
  }
  const size_t parts = layout.states.empty() ? 1 : 2;
  const auto count = [&](size_t bytes, size_t each, size_t most) {
    return each == 0 ? 0 : std::min(bytes / parts / each, most);
  };
  return {count(budget.bytes, layout.bytes_of_page(), INT32_MAX),
          count(budget.easy_bytes, layout.bytes_of_page(), INT32_MAX),
          count(budget.bytes, layout.bytes_of_state(), kMostStates),
          count(budget.easy_bytes, layout.bytes_of_state(), kMostKeptStates)};
}

class PagedDecoder final : public Decoder {
 public:
  PagedDecoder(std::unique_ptr<Programs> programs, PageLayout layout, size_t context, Budget budget,
               StepLimits limits)
      : programs_(std::move(programs)),
        layout_(std::move(layout)),
        context_(context),
        budget_(budget),
        sizes_(sizes_within(budget, layout_)),
        limits_(limits),
        step_(layout_) {
    if (!layout_.states.empty()) {  // each line reads one slot and writes another
      limits_.lines = std::clamp<size_t>(sizes_.most_states / 2, 1, limits_.lines);
    }
  }

  /// Beams share the prompt's full pages, and perhaps no others.
  void check(const Request& request) const override {
    const Search& search = *request.search;
    check_length(search, context_);
    const size_t length = search.lines()[0].ids.size();
    const size_t tokens = request.needed_tokens(context_, budget_.is_given);
    const size_t shared = length / layout_.page_tokens;
    const auto own = static_cast<double>(layout_.pages_for(tokens) - shared);
    const double pages =
        static_cast<double>(shared) + own * static_cast<double>(search.most_lines());
    const double bytes = pages * static_cast<double>(layout_.bytes_of_page());
    const auto states = static_cast<double>(2 * search.most_lines() * layout_.bytes_of_state());
    budget_.check(states == 0 ? bytes : 2 * std::max(bytes, states), tokens, search.most_lines());
  }

  void add(Request& request) override { waiting_.emplace_back(request, layout_, ++arrivals_); }

  void remove(Request& request) override {
    const auto is_it = [&](const Sequence& each) { return &each.request() == &request; };
    if (const auto found = std::ranges::find_if(running_, is_it); found != running_.end()) {
      close(*found);
      running_.erase(found);
    } else if (const auto next = std::ranges::find_if(waiting_, is_it); next != waiting_.end()) {
      waiting_.erase(next);
      is_full_ = false;
    }
  }

  void step(Requests& done) override {
    if (!cache_) {
      cache_.emplace(programs_->memory(), layout_, sizes_);
    }
    admit(done);
    encode_a_tile(done);
    plan(done);
    if (planned_.empty()) {
      return;
    }
    const std::optional<ScoreRows> scores = run();
    for (const Place sequence : planned_) {
      Request& request = sequence->request();
      request.is_suspect = !scores;
      if (request.failure || (scores && !sequence->finish(*cache_, *scores))) {
        retire(sequence, done);
      }
    }
  }

  void clear() noexcept override {
    waiting_.clear();
    running_.clear();
    cache_.reset();
    is_full_ = false;
  }

 private:
  using Place = std::list<Sequence>::iterator;

  void close(Sequence& sequence) {
    sequence.close(*cache_);
    is_full_ = false;
  }

  Place retire(Place sequence, Requests& done) {
    close(*sequence);
    done.push_back(&sequence->request());
    return running_.erase(sequence);
  }

  /// Both lists are in the order of arrival.
  static void move_to(std::list<Sequence>& to, std::list<Sequence>& from, Place sequence) {
    const auto is_later = [&](const Sequence& each) { return each.number() > sequence->number(); };
    to.splice(std::ranges::find_if(to, is_later), from, sequence);
  }

  /// Alone, and so for good.
  void fail_for_room(Sequence& sequence) const {
    sequence.request().attempt([&] {
      fail(SYMTRACE_OUT_OF_MEMORY,
           "a text of {} tokens has outgrown the cache of {} bytes; raise cache_bytes, or lower "
           "max_new_tokens",
           sequence.lines()[0].ids.size(), budget_.bytes);
    });
  }

  /// Whether a text that is being read will soon bring much of this open one into the cache.
  bool should_follow(const Sequence& sequence) const {
    return std::ranges::any_of(running_, [&](const Sequence& other) {
      return other.is_reading() && other.lines().size() == 1 &&
             other.family() == sequence.family() &&
             common_length(other.lines()[0].ids, sequence.lines()[0].ids) >=
                 std::max(sequence.cached(), other.cached()) + kWorthWaiting;
    });
  }

  /// In order, as far as there are pages, and as the next step would get to them. A request is
  /// passed over only while it waits for another's prompt.
  void admit(Requests& done) {
    if (waiting_.empty() || is_full_) {
      return;
    }
    size_t lines = 0;
    size_t reading = 0;
    const auto count = [&](const Sequence& sequence) {
      lines += sequence.request().search->most_lines();
      reading += sequence.is_reading() ? std::min(sequence.unread(), limits_.read_tokens / 4) : 0;
    };
    std::ranges::for_each(running_, count);
    size_t passed = 0;
    for (auto next = waiting_.begin();
         next != waiting_.end() && reading < limits_.read_tokens && passed < limits_.lines;) {
      const Place sequence = next++;
      if (lines > 0 && lines + sequence->request().search->most_lines() > limits_.lines) {
        return;
      }
      sequence->open(*cache_);
      if (should_follow(*sequence)) {
        sequence->close(*cache_);
        ++passed;
        continue;
      }
      // A spare page for each running line keeps the newcomer from being put out again at once.
      const bool fits = sequence->lacking(*cache_) + lines <= cache_->available();
      if (!fits && !running_.empty()) {
        sequence->close(*cache_);
        is_full_ = passed == 0;
        return;
      }
      move_to(running_, waiting_, sequence);
      if (sequence->request().attempt([&] { sequence->request().admit(sequence->cached()); })) {
        sequence->claim(*cache_);
        count(*sequence);
      } else {
        retire(sequence, done);
      }
    }
  }

  /// One at a step, so that the texts that are being written go on meanwhile.
  void encode_a_tile(Requests& done) {
    const Place sequence = std::ranges::find_if(running_, &Sequence::missing_picture);
    const auto encode = [&] {
      encode_tile(*programs_, *layout_.tiles, *sequence->missing_picture());
    };
    if (sequence != running_.end() && !sequence->request().attempt(encode)) {
      retire(sequence, done);
    }
  }

  /// Prompts share the tokens that are `left` in the order of arrival, but a long one leaves up to
  /// half to much shorter ones behind it.
  size_t share_of(Place reader, size_t left) const {
    const size_t unread = reader->unread();
    size_t others = 0;
    for (auto later = std::next(reader); unread > left && later != running_.end(); ++later) {
      others += later->is_reading() && 2 * later->unread() <= unread ? later->unread() : 0;
    }
    return left - std::min(others, left / 2);
  }

  /// Every text that is being written gets its next token, unless a suspect runs alone.
  void plan(Requests& done) {
    planned_.clear();
    const bool has_suspect = std::ranges::any_of(
        running_, [](const Sequence& each) { return each.request().is_suspect; });
    const bool has_writers = !std::ranges::all_of(running_, &Sequence::is_reading);
    size_t left = has_writers ? limits_.read_tokens_beside_writers : limits_.read_tokens;
    for (auto sequence = running_.begin(); sequence != running_.end();) {
      const bool has_turn = !has_suspect || (sequence->request().is_suspect && planned_.empty());
      const bool may_run = has_turn && sequence->missing_picture() == nullptr;
      const bool is_reading = sequence->is_reading();
      const size_t most = !may_run ? 0 : is_reading ? share_of(sequence, left) : 1;
      if (most == 0) {
        ++sequence;
      } else if (plan_or_yield(sequence, most)) {
        left -= is_reading ? std::min(left, sequence->planned_tokens()) : 0;
        planned_.push_back(sequence++);
      } else if (running_.size() == 1) {
        fail_for_room(*sequence);
        sequence = retire(sequence, done);
      } else {
        put_out_latest();
        break;
      }
    }
    add_guesses(left, done);
  }

  /// Puts out later requests until this one has its pages. False if it is the latest, and has not.
  bool plan_or_yield(Place sequence, size_t most) {
    while (!sequence->plan(*cache_, most)) {
      if (sequence == std::prev(running_.end())) {
        return false;
      }
      put_out_latest();
    }
    return true;
  }

  void put_out_latest() {
    close(running_.back());
    move_to(waiting_, running_, std::prev(running_.end()));
  }

  void add_guesses(size_t tokens_left, Requests& done) {
    size_t tokens = 0;
    size_t rows = 0;
    for (const Place sequence : planned_) {
      tokens += sequence->planned_tokens();
      rows += sequence->planned_rows();
    }
    StepWorth worth(costs_, tokens);
    size_t rows_left = std::max(limits_.rows, rows) - rows;
    std::erase_if(planned_, [&](Place sequence) {
      const size_t before = sequence->planned_rows();
      const bool is_sound = sequence->request().attempt([&] {
        sequence->foresee(*cache_, std::min(rows_left, tokens_left), context_);
        sequence->guess(*cache_, worth, std::min(rows_left, limits_.drafted_tokens), context_);
      });
      if (!is_sound) {
        retire(sequence, done);
        return true;
      }
      rows_left -= sequence->planned_rows() - before;
      return false;
    });
  }

  /// A step writes only past the end of each text, so one that fails spoils nothing. If it had
  /// several requests, each then runs alone.
  std::optional<ScoreRows> run() {
    step_.clear();
    for (const Place sequence : planned_) {
      sequence->join(step_);
    }
    try {
      const auto start = std::chrono::steady_clock::now();
      ScoreRows scores = step_.run(*programs_, *cache_);
      if (limits_.times_steps && planned_.size() == 1 && planned_[0]->planned_tokens() == 1 &&
          planned_[0]->planned_rows() > 0) {
        const std::chrono::duration<float> time = std::chrono::steady_clock::now() - start;
        costs_.learn(step_.tokens(), time.count());
      }
      return scores;
    } catch (...) {
      if (planned_.size() == 1) {
        planned_[0]->request().failure = std::current_exception();
      }
      return std::nullopt;
    }
  }

  const std::unique_ptr<Programs> programs_;
  const PageLayout layout_;
  const size_t context_;
  const Budget budget_;
  const CacheSizes sizes_;
  StepLimits limits_;
  std::optional<PageCache> cache_;
  std::list<Sequence> waiting_;
  std::list<Sequence> running_;
  uint64_t arrivals_ = 0;
  /// The first that waits did not fit, and no request has left since.
  bool is_full_ = false;
  std::vector<Place> planned_;
  FlatStep step_;
  RowCosts costs_;
};

}  // namespace

std::unique_ptr<Decoder> paged_decoder(std::unique_ptr<Programs> programs, PageLayout layout,
                                       size_t context, Budget budget, StepLimits limits) {
  return std::make_unique<PagedDecoder>(std::move(programs), std::move(layout), context, budget,
                                        limits);
}

}  // namespace symtrace::tasks::scheduling
