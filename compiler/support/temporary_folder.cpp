#include "compiler/support/temporary_folder.h"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <set>
#include <thread>

#include "compiler/support/error.h"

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

[[noreturn]] void clean_up_and_end(int signal) {
  constexpr int kAttempts = 100;  // other threads and programs may still be adding files
  live_folders().mutex.lock();
  end_descendants(getpid());
  for (const fs::path& path : live_folders().paths) {
    std::error_code ignored;
    for (int attempt = 0; attempt < kAttempts && fs::exists(path, ignored); ++attempt) {
      fs::remove_all(path, ignored);
    }
  }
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
