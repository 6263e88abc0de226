// Reads the manifest from a library's file, so that one for any processor can be described.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace symtrace {

/// Nothing if the file is not a library of a known version, or if this CPU can run it.
std::optional<std::string> manifest_for_another_cpu(const std::filesystem::path& library);

}  // namespace symtrace
