// Compiles generated CUDA with NVRTC, which is opened only here, and needs no GPU and no driver.
#pragma once

#include <filesystem>

#include "compiler/target/machine.h"
#include "compiler/toolchain/cache.h"

namespace symtrace {

/// Writes the `image_file`s into `folder`. Gives a note for each architecture on which a kernel
/// spills registers. Throws SystemError, or BadInput for an architecture that NVRTC does not know.
std::vector<std::string> compile_kernels(const std::string& source, const Machine& machine,
                                         const std::filesystem::path& folder, const Cache& cache,
                                         const std::string& headers_digest);

}  // namespace symtrace
