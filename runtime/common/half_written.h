// How a state says that a call ended in the middle of changing it.
#pragma once

#include <string_view>

namespace symtrace::rt {

/// Such a state starts with this, and no state but an empty one is shorter. So the mark goes with a
/// copy that is saved, and goes away when a whole copy is restored.
inline constexpr std::string_view kHalfWritten = "symtrace: half-written state \x9e\x37\x79";

}  // namespace symtrace::rt
