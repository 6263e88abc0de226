// Runs another program, with no shell in between.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace symtrace {

struct ProcessResult {
  /// "exited with status 1". Empty on success.
  std::string failure;
  /// Standard output and standard error.
  std::string output;
};

/// `command[0]` is a path. It runs in `folder`, and keeps its temporary files there.
ProcessResult run_process(const std::vector<std::string>& command,
                          const std::filesystem::path& folder);

}  // namespace symtrace
