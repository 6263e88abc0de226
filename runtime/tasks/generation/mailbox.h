// Where the jobs of a request leave their pieces for its caller.
#pragma once

#include <atomic>
#include <deque>
#include <exception>

#include "runtime/tasks/generation/completion.h"

namespace symtrace::tasks {

/// Any thread may write, and one at a time reads. It has no lock that a fork could leave held.
class Mailbox {
 public:
  Mailbox() = default;
  Mailbox(const Mailbox&) = delete;
  ~Mailbox();

  void put(Completion piece);
  /// Once for each job, after its last piece. The first failure is kept.
  void end_job(std::exception_ptr failure) noexcept;

  bool has_pieces() const { return newest_.load() != nullptr; }
  /// Appends them in the order in which they were put.
  void take_pieces(std::deque<Completion>& pieces);
  size_t ended_jobs() const { return ended_jobs_; }
  std::exception_ptr failure() const { return has_failure_ ? failure_ : nullptr; }

 private:
  struct Letter {
    Completion piece;
    Letter* next = nullptr;
  };

  std::atomic<Letter*> newest_ = nullptr;
  std::atomic<size_t> ended_jobs_ = 0;
  std::atomic<bool> is_failing_ = false;
  std::atomic<bool> has_failure_ = false;
  std::exception_ptr failure_;
};

}  // namespace symtrace::tasks
