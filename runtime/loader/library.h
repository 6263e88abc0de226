// Opens a compiled model, after checking that it is one and that it can run here.
#pragma once

#include <memory>
#include <string_view>

#include "runtime/common/module.h"
#include "runtime/platform/open_file.h"

namespace symtrace::rt {

/// A library's module, with its `weights` mapped, and zeros in the fields that its version lacks.
struct LoadedModule : Module {
  int64_t stored_state_bytes() const { return state_bytes - zero_state_bytes; }

  /// The values that a weights file has for the state that would start as zeros, or null.
  const char* replaced_state;
  /// All that the checksum covers, and the checksum. Empty if the weights are too old to have one.
  std::string_view sealed;
  uint64_t seal_version;

  // As they were at loading.
  const Module* original;
  uint64_t seal;
  uint64_t code_seal;  // 0 if there is none
  /// A copy, which can be read even once the library has been overwritten.
  std::unique_ptr<Entry[]> own_entries;

  /// Of a linked model, this has only the path.
  OpenFile library;
  OpenFile weights_file;
  std::shared_ptr<void> handle;
};

/// Both give the module that suits this CPU best, or throw Failure. The library stays loaded for as
/// long as that is shared. `options` are complete.
std::shared_ptr<const LoadedModule> open_library(const char* path,
                                                 const symtrace_load_options& options);
/// For one that is linked into the program.
std::shared_ptr<const LoadedModule> open_linked(const Module& module,
                                                const symtrace_load_options& options);

/// Throws Failure if there is none.
const Entry& find_entry(const Module& module, const char* name);

}  // namespace symtrace::rt
