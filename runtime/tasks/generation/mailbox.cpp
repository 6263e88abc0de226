#include "runtime/tasks/generation/mailbox.h"

#include <algorithm>
#include <utility>

namespace symtrace::tasks {
namespace {

template <class Letter>
struct Chain {
  ~Chain() {
    while (first != nullptr) {
      delete std::exchange(first, first->next);
    }
  }
  Letter* first;
};

}  // namespace

Mailbox::~Mailbox() {
  const Chain<Letter> unread{newest_};
}

void Mailbox::put(Completion piece) {
  auto* letter = new Letter{std::move(piece), newest_};
  while (!newest_.compare_exchange_weak(letter->next, letter)) {
  }
}

void Mailbox::end_job(std::exception_ptr failure) noexcept {
  if (failure && !is_failing_.exchange(true)) {
    failure_ = std::move(failure);
    has_failure_ = true;
  }
  ++ended_jobs_;
}

void Mailbox::take_pieces(std::deque<Completion>& pieces) {
  const Chain<Letter> taken{newest_.exchange(nullptr)};
  const auto earlier = std::ssize(pieces);
  for (Letter* letter = taken.first; letter != nullptr; letter = letter->next) {
    pieces.push_back(std::move(letter->piece));
  }
  std::reverse(pieces.begin() + earlier, pieces.end());
}

}  // namespace symtrace::tasks
