// A caller's list of prompts, on its way through the scheduler.
#pragma once

#include <deque>

#include "runtime/tasks/generation/generator.h"

namespace symtrace::tasks {

/// One thread at a time may use it, and any may cancel it.
class Request {
 public:
  using Time = Scheduler::Time;

  /// Checks all the prompts, and submits the first batch. The generator must outlive it.
  Request(Generator& generator, std::span<const symtrace_prompt> prompts,
          const symtrace_generate_options& options);
  Request(const Request&) = delete;
  ~Request();

  /// How many texts each prompt gets.
  size_t sequences() const { return shared_->settings.policy->beams.num_return_sequences; }
  bool is_over() const { return is_over_; }
  void cancel() noexcept;

  /// Gives nothing if the request is over, or if no piece has come by `until`.
  std::optional<Completion> next(Time until);
  /// The index of one for which `next` would not wait, if there is one by `until`.
  static std::optional<size_t> wait(std::span<Request* const> requests, Time until);

 private:
  bool has_news() const;
  /// Reads the mailbox, submits the jobs for which there is room now, and says if `next` is ready.
  bool catch_up();
  void submit_more();
  void cancel_jobs() noexcept;

  Generator& generator_;
  std::shared_ptr<Shared> shared_;
  Time deadline_;
  /// The list never changes, so that `cancel` may read it.
  std::vector<std::shared_ptr<TextJob>> jobs_;
  std::atomic<size_t> submitted_ = 0;
  std::atomic<bool> is_cancelled_ = false;
  size_t ended_ = 0;
  std::deque<Completion> pieces_;
  std::exception_ptr failure_;
  bool has_warned_ = false;
  std::atomic<bool> is_over_ = false;
};

/// The time so many seconds from now. If they are negative or very many, it never comes.
Scheduler::Time time_after(double seconds);

}  // namespace symtrace::tasks
