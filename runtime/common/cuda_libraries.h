// Opens NVIDIA's libraries when they are first needed, so that nothing links to them.
#pragma once

#include <dlfcn.h>
#include <glob.h>

#include <cstdlib>
#include <cstring>
#include <span>
#include <string>

namespace symtrace::rt {

inline constexpr const char* kWhereCudaIsSought =
    "put its folder on SYMTRACE_CUDA_PATH or LD_LIBRARY_PATH";

/// Opens the first file that can be opened of those at `folder`, then the shell pattern `below`,
/// and then `name`. A library is never closed.
inline void* open_matching(std::string_view folder, const char* below, const char* name) {
  std::string pattern;
  for (const char letter : folder) {
    if (letter != '/') {
      pattern += '\\';
    }
    pattern += letter;
  }
  void* library = nullptr;
  glob_t found{};
  if (glob(pattern.append(below).append(name).c_str(), GLOB_BRACE, nullptr, &found) == 0) {
    for (char** path = found.gl_pathv; *path != nullptr && library == nullptr; ++path) {
      library = dlopen(*path, RTLD_NOW | RTLD_LOCAL);
    }
  }
  globfree(&found);
  return library;
}

/// Looks in the folders of SYMTRACE_CUDA_PATH, where the system does, in the CUDA Toolkit, and
/// where pip and conda install. Gives null if none of `names` opens, and `why` the system did not
/// open the last.
inline void* open_cuda_library(std::span<const char* const> names, std::string& why) {
  // From a folder of PYTHONPATH or of our own package, or from an environment's programs.
  constexpr const char* kInstalled =
      "/{{,../,../../,../lib/python3*/*-packages/}nvidia/*/lib,../lib,../lib64}/";
  const auto within = [&](const char* folders, const char* below) -> void* {
    for (size_t length = 0; folders != nullptr && *folders != '\0';
         folders += length + (folders[length] == ':' ? 1 : 0)) {
      length = std::strcspn(folders, ":");
      // What a relative folder holds depends on where the program happens to be started.
      const bool is_usable = below == kInstalled ? *folders == '/' : length > 0;
      for (const char* name : names) {
        if (void* library = is_usable ? open_matching({folders, length}, below, name) : nullptr) {
          return library;
        }
      }
    }
    return nullptr;
  };
  void* library = within(std::getenv("SYMTRACE_CUDA_PATH"), "/");
  for (const char* name : names) {
    if (library == nullptr && (library = dlopen(name, RTLD_NOW | RTLD_LOCAL)) == nullptr) {
      why = dlerror();
    }
  }
  Dl_info own{.dli_fname = ""};
  dladdr(kWhereCudaIsSought, &own);
  const std::string beside(own.dli_fname, std::string_view(own.dli_fname).rfind('/') + 1);
  const char* const toolkit = std::getenv("CUDA_HOME");
  const char* const places[][2] = {
      {toolkit != nullptr ? toolkit : "/usr/local/cuda", "/lib{64,}/"},
      {std::getenv("PYTHONPATH"), kInstalled},
      {beside.c_str(), kInstalled},
      {std::getenv("PATH"), kInstalled},
      {std::getenv("HOME"), "/.local/lib/python3*/site-packages/nvidia/*/lib/"}};
  for (const auto& [folders, below] : places) {
    library = library != nullptr ? library : within(folders, below);
  }
  return library;
}

}  // namespace symtrace::rt
