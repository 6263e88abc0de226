// Opens a compiled model, after checking that it is one and that it can run here.
#pragma once

#include <memory>
#include <string_view>

#include "runtime/common/module.h"

namespace symtrace::rt {

/// A library's module, with its `weights` mapped, and zeros in the fields that its version lacks.
struct LoadedModule : Module {
  int64_t stored_state_bytes() const { return state_bytes - zero_state_bytes; }

  /// The values that a weights file has for the state that would start as zeros, or null.
  const char* replaced_state;
  /// All that the checksum covers, and the checksum. Empty if the library is too old to have one.
  std::string_view sealed;
  /// Of the file that holds the weights.
  const char* weights_path;
};

/// Both give the module that suits this CPU best, or throw Failure. The library stays loaded for as
/// long as that is shared.
std::shared_ptr<const LoadedModule> open_library(const char* path);
/// For one that is linked into the program.
std::shared_ptr<const LoadedModule> open_linked(const Module& module);

/// Reads all the weights, and holds them against their checksum.
symtrace_status check_weights(const LoadedModule& module);

}  // namespace symtrace::rt
