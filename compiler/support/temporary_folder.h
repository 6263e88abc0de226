// Folders that are gone when the process ends, even if a signal ends it.
#pragma once

#include <filesystem>
#include <mutex>

namespace symtrace {

/// A private folder that is removed with its contents.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(const std::filesystem::path& parent);
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// From now on, a signal that asks the process to end first ends its children and removes every
/// TemporaryFolder, and a file that outgrows its limit is an error of `write`. Call it before any
/// thread starts.
void clean_up_on_interrupt();

/// Until it is released, such a signal waits, and no TemporaryFolder can come or go.
std::unique_lock<std::mutex> hold_interrupts();

/// While it lasts, writing to a closed pipe only fails. SIGPIPE then ends the process as usual.
struct HeldBrokenPipe {
  HeldBrokenPipe();
  ~HeldBrokenPipe();
  HeldBrokenPipe(const HeldBrokenPipe&) = delete;
};

}  // namespace symtrace
