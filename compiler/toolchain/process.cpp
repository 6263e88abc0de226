#include "compiler/toolchain/process.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <memory>

#include "compiler/support/error.h"
#include "compiler/support/files.h"

namespace symtrace {

ProcessResult run_process(const std::vector<std::string>& command,
                          const std::filesystem::path& folder) {
  // In memory, so that it can tell of a full disk.
  const std::unique_ptr<FILE, int (*)(FILE*)> log(fdopen(memfd_create("log", MFD_CLOEXEC), "r"),
                                                  std::fclose);
  if (log == nullptr) {
    throw SystemError("cannot run '{}': {}", command[0], std::strerror(errno));
  }
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) {
    arguments.push_back(const_cast<char*>(word.c_str()));
  }
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(log.get()), STDOUT_FILENO);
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
  std::string locale = "LC_ALL=C";  // its messages are read for their cause
  std::vector<char*> variables = {temporary.data(), locale.data()};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (const std::string_view text = *variable;
        !text.starts_with("TMPDIR=") && !text.starts_with("LC_ALL=")) {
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
  ProcessResult result{"", read_file(fmt::format("/proc/self/fd/{}", fileno(log.get())))};
  if (WIFSIGNALED(status)) {
    result.failure = fmt::format("was ended by a signal ({})", strsignal(WTERMSIG(status)));
  } else if (WEXITSTATUS(status) != 0) {
    result.failure = fmt::format("exited with status {}", WEXITSTATUS(status));
  }
  return result;
}

}  // namespace symtrace
