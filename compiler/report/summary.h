// What a compile tells its user.
#pragma once

#include "compiler/report/compiled.h"

namespace symtrace {

/// The accepted signature, the file's assumptions, and what runs on the slow executor.
std::string summarize(const Compiled& compiled);

/// What is probably a mistake, each on a line that starts with "warning: ". Python reads those.
std::string list_warnings(const Compiled& compiled);

}  // namespace symtrace
