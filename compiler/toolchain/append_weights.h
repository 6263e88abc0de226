// Finishes a library that is already linked. It gets a seal, and large weights by an edit of two of
// its ELF headers.
//
// The supported ways, `.incbin`, `ld -b binary` and `objcopy --update-section`, each hold the whole
// section in memory and copy it once or twice more, and objcopy cannot grow a segment. So they
// serve for small weights only. This changes no address, symbol or relocation.
#pragma once

#include <cstdint>
#include <filesystem>

namespace symtrace {

inline constexpr uint64_t kMostLinkedBytes = 8 << 20;

/// The library has rt::kWeightsSection here, in a segment of its own that comes after all the
/// others.
inline constexpr uint64_t kWeightsAddress = uint64_t{1} << 26U;

/// Moves the contents of `weights` to the end of `library`, and makes them that section. Throws
/// SystemError.
void embed_weights(const std::filesystem::path& library, const std::filesystem::path& weights);

/// Fills rt::kCodeSealSection of a library that is otherwise finished. Throws SystemError.
void seal_code(const std::filesystem::path& library);

}  // namespace symtrace
