#include "runtime/tasks/generation/request.h"

#include <algorithm>
#include <utility>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks {
namespace {

size_t length_of(const std::shared_ptr<const Prompt>& prompt) {
  return prompt->source ? prompt->source->ids.size() : prompt->ids.size();
}

}  // namespace

Scheduler::Time time_after(double seconds) {
  using Time = Scheduler::Time;
  constexpr double kMostSeconds = 1e9;
  if (!(seconds >= 0 && seconds < kMostSeconds)) {
    return Time::max();
  }
  const std::chrono::duration<double> span(seconds);
  return Time::clock::now() + std::chrono::duration_cast<Time::duration>(span);
}

Request::Request(Generator& generator, std::span<const symtrace_prompt> prompts,
                 const symtrace_generate_options& options)
    : generator_(generator),
      shared_(generator.settle(options)),
      deadline_(options.timeout > 0 ? time_after(options.timeout) : Time::max()) {
  std::vector<std::shared_ptr<const Prompt>> read;
  for (const symtrace_prompt& prompt : prompts) {
    read.push_back(generator.read(prompt, options.first_prompt + read.size(), shared_->settings));
  }
  if (generator.pads()) {
    std::ranges::stable_sort(read, std::greater(), length_of);
  }
  const size_t each = sequences() / shared_->settings.texts_of_a_job();
  for (const std::shared_ptr<const Prompt>& prompt : read) {
    for (size_t sequence = 0; sequence < each; ++sequence) {
      jobs_.push_back(generator.new_job(shared_, prompt, sequence));
    }
  }
  try {
    submit_more();
  } catch (...) {
    cancel_jobs();
    shared_->hooks.close();
    throw;
  }
}

Request::~Request() {
  cancel_jobs();
  shared_->hooks.close();
}

void Request::cancel() noexcept {
  is_cancelled_ = true;
  cancel_jobs();
}

void Request::cancel_jobs() noexcept {
  for (const auto& job : std::span(jobs_).first(submitted_)) {
    try {
      if (!job->has_ended()) {
        generator_.scheduler().cancel(*job);
      }
    } catch (const std::exception&) {  // for want of memory; the job then runs to its end
    }
  }
}

void Request::submit_more() {
  // Padded texts share their steps best if they begin together.
  const size_t room = shared_->settings.batch_size;
  if (generator_.pads() && submitted_ - ended_ > room / 2) {
    return;
  }
  while (submitted_ < jobs_.size() && submitted_ - ended_ < room && !is_cancelled_) {
    generator_.scheduler().submit(jobs_[submitted_], deadline_);
    ++submitted_;
    if (is_cancelled_) {  // `cancel` may have come too early for this one
      cancel_jobs();
    }
  }
}

bool Request::has_news() const {
  const Mailbox& mailbox = shared_->mailbox;
  return mailbox.has_pieces() || mailbox.ended_jobs() != ended_ || is_cancelled_;
}

bool Request::catch_up() {
  if (is_over_ || is_cancelled_ || failure_) {
    return true;
  }
  // In this order, the pieces of a job that has ended are all there.
  ended_ = shared_->mailbox.ended_jobs();
  failure_ = shared_->mailbox.failure();
  shared_->mailbox.take_pieces(pieces_);
  try {
    if (!failure_) {
      submit_more();
    }
  } catch (...) {
    failure_ = std::current_exception();
  }
  if (failure_) {
    cancel_jobs();
  }
  return failure_ || !pieces_.empty() || ended_ == jobs_.size();
}

std::optional<size_t> Request::wait(std::span<Request* const> requests, Time until) {
  for (const Request* request : requests) {
    if (&request->generator_ != &requests.front()->generator_) {
      fail(SYMTRACE_INVALID_ARGUMENT, "the requests are not of one model");
    }
  }
  const auto has_news = [&] { return std::ranges::any_of(requests, &Request::has_news); };
  for (bool has_time = !requests.empty();;) {
    std::optional<size_t> ready;
    for (size_t index = 0; index < requests.size(); ++index) {
      if (requests[index]->catch_up() && !ready) {
        ready = index;
      }
    }
    if (ready || !has_time) {
      return ready;
    }
    try {
      has_time = requests.front()->generator_.scheduler().drive(has_news, until);
    } catch (const Cancelled&) {  // a fork has lost their jobs
      for (Request* request : requests) {
        request->failure_ = std::current_exception();
      }
    }
  }
}

std::optional<Completion> Request::next(Time until) {
  if (is_over_ || (pieces_.empty() && !wait({{this}}, until))) {
    return std::nullopt;
  }
  if (is_cancelled_) {
    is_over_ = true;
    throw Cancelled(SYMTRACE_CANCELLED, "the request was cancelled");
  }
  if (pieces_.empty()) {
    is_over_ = true;
    if (failure_) {
      std::rethrow_exception(failure_);
    }
    return std::nullopt;
  }
  Completion piece = std::move(pieces_.front());
  pieces_.pop_front();
  if (!std::exchange(has_warned_, true)) {
    const std::vector<std::string>& warnings = shared_->settings.warnings;
    piece.warnings.insert(piece.warnings.begin(), warnings.begin(), warnings.end());
  }
  is_over_ = pieces_.empty() && !failure_ && ended_ == jobs_.size();
  return piece;
}

}  // namespace symtrace::tasks
