#include "compiler/toolchain/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "compiler/support/error.h"
#include "compiler/support/files.h"

namespace symtrace {

ProcessResult run_process(const std::vector<std::string>& command,
                          const std::filesystem::path& folder) {
  static std::atomic<int> count = 0;
  const std::filesystem::path log = folder / fmt::format("log{}", count++);
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) {
    arguments.push_back(const_cast<char*>(word.c_str()));
  }
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  posix_spawn_file_actions_addchdir_np(&actions, folder.c_str());
  // The child must not inherit what clean_up_on_interrupt blocks.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  std::string temporary = "TMPDIR=" + folder.string();
  std::vector<char*> variables = {temporary.data()};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("TMPDIR=")) {
      variables.push_back(*variable);
    }
  }
  variables.push_back(nullptr);
  pid_t child = 0;
  const int failure =
      posix_spawn(&child, arguments[0], &actions, &attributes, arguments.data(), variables.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) {
    return {fmt::format("could not be started: {}", std::strerror(failure)), ""};
  }

  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) {
      throw SystemError("cannot wait for '{}': {}", command[0], std::strerror(errno));
    }
  }
  ProcessResult result{"", read_file(log)};
  if (WIFSIGNALED(status)) {
    result.failure = fmt::format("was ended by a signal ({})", strsignal(WTERMSIG(status)));
  } else if (WEXITSTATUS(status) != 0) {
    result.failure = fmt::format("exited with status {}", WEXITSTATUS(status));
  }
  return result;
}

}  // namespace symtrace
