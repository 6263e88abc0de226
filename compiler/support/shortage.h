// Says in one way that the disk or the address space has run out, whichever program noticed it.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace symtrace {

/// "out of memory", with the process's limit if it has one.
std::string out_of_memory();

/// Whether the text of a system's or a tool's error blames memory.
bool blames_memory(std::string_view error);

/// What ran out for a tool that failed in `folder` and printed `output`. Empty if nothing did.
std::string shortage_in(const std::filesystem::path& folder, std::string_view output);

/// Memory may run out where nothing can be thrown, as in a destructor that a first failure runs.
/// From now on the process then removes every TemporaryFolder, prints `message`, and exits with 1.
void exit_cleanly_without_memory(std::string message);

}  // namespace symtrace
