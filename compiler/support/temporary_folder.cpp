#include "compiler/support/temporary_folder.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <set>
#include <thread>

#include "compiler/support/error.h"
#include "compiler/support/shortage.h"

namespace symtrace {
namespace {

namespace fs = std::filesystem;

struct LiveFolders {
  std::mutex mutex;
  std::set<fs::path> paths;
};

LiveFolders& live_folders() {
  static LiveFolders& folders = *new LiveFolders;  // a signal may come while the process exits
  return folders;
}

/// The C++ compiler's driver does not pass a signal on to the programs that it runs.
void end_descendants(pid_t parent) {
  std::error_code ignored;
  for (fs::directory_iterator task(fmt::format("/proc/{}/task", parent), ignored);
       task != fs::directory_iterator(); task.increment(ignored)) {
    std::ifstream children(task->path() / "children");
    for (pid_t child = 0; children >> child;) {
      kill(child, SIGSTOP);
      end_descendants(child);
      kill(child, SIGTERM);
      kill(child, SIGCONT);
    }
  }
}

void mask_broken_pipe(int how) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, SIGPIPE);
  pthread_sigmask(how, &only, nullptr);
}

void clean_up() {
  constexpr int kAttempts = 100;  // other threads and programs may still be adding files
  end_descendants(getpid());
  for (const fs::path& path : live_folders().paths) {
    std::error_code ignored;
    for (int attempt = 0; attempt < kAttempts && fs::exists(path, ignored); ++attempt) {
      fs::remove_all(path, ignored);
    }
  }
}

[[noreturn]] void clean_up_and_end(int signal) {
  live_folders().mutex.lock();
  clean_up();
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  std::raise(signal);
  std::_Exit(1);
}

}  // namespace

TemporaryFolder::TemporaryFolder(const fs::path& parent) {
  std::string pattern = fs::absolute(parent) / ".symtrace-XXXXXX";
  const std::lock_guard turn(live_folders().mutex);
  if (mkdtemp(pattern.data()) == nullptr) {
    throw SystemError("cannot write in '{}': {}", parent.string(), std::strerror(errno));
  }
  live_folders().paths.insert(path_ = pattern);
}

TemporaryFolder::~TemporaryFolder() {
  const std::lock_guard turn(live_folders().mutex);
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  live_folders().paths.erase(path_);
}

void clean_up_on_interrupt() {
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t wanted;
  sigemptyset(&wanted);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    if (struct sigaction action{};
        sigaction(signal, nullptr, &action) == 0 && action.sa_handler != SIG_IGN) {
      sigaddset(&wanted, signal);
    }
  }
  pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
  std::thread([wanted] {
    if (int signal = 0; sigwait(&wanted, &signal) == 0) {
      clean_up_and_end(signal);
    }
  }).detach();
}

void exit_cleanly_without_memory(std::string message) {
  // Given up at the first failure, so that there is room to unwind and to clean up.
  static std::atomic<void*> reserve = std::malloc(size_t{4} << 20U);
  static std::atomic<bool> has_run_out = false;
  static const std::string& last_words = *new std::string(std::move(message));
  std::set_new_handler([] {
    has_run_out = true;
    std::free(reserve.exchange(nullptr));
    throw std::bad_alloc();
  });
  static const std::terminate_handler usual = std::set_terminate([] {
    if (!has_run_out) {
      usual();
    }
    std::set_terminate([] { std::_Exit(1); });
    std::fputs(last_words.c_str(), stderr);
    static_cast<void>(live_folders().mutex.try_lock());  // this thread may have it
    clean_up();
    std::_Exit(1);
  });
}

std::unique_lock<std::mutex> hold_interrupts() {
  return std::unique_lock(live_folders().mutex);
}

HeldBrokenPipe::HeldBrokenPipe() {
  mask_broken_pipe(SIG_BLOCK);
}

HeldBrokenPipe::~HeldBrokenPipe() {
  mask_broken_pipe(SIG_UNBLOCK);
}

}  // namespace symtrace
