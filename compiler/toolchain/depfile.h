// What an output depends on, as Make and Ninja both read it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace symtrace {

/// Throws BadInput for a name that Make would take for something else.
std::string depfile_text(const std::filesystem::path& target,
                         const std::vector<std::filesystem::path>& inputs);

}  // namespace symtrace
