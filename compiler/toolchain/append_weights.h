// Puts the weights into a library that is already linked.
//
// An assembler and a linker would each read and write them whole, and hold them in memory.
#pragma once

#include <cstdint>
#include <filesystem>

namespace symtrace {

/// The library has this section, in a segment of its own that comes after all the others.
inline constexpr const char* kWeightsSection = ".symtrace_weights";
inline constexpr uint64_t kWeightsAddress = uint64_t{1} << 26U;

/// Appends the contents of `weights` to `library`, and makes them that section. Throws SystemError.
void embed_weights(const std::filesystem::path& library, const std::filesystem::path& weights);

}  // namespace symtrace
