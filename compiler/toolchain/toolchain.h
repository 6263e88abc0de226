// Turns generated source into a shared library or an object file.
//
// A source is compiled for each instruction set, and joined with the runtime that it uses
// into an object whose symbols are all local but one or two. So neither the copies for several
// instruction sets nor several models in one program can meet.
#pragma once

#include "compiler/target/machine.h"
#include "compiler/toolchain/cache.h"
#include "compiler/toolchain/cxx.h"

namespace symtrace {

struct ToolchainOptions {
  std::string cxx;
  std::filesystem::path sysroot;
  bool uses_cache = true;
  /// The function that a program links to, and the library's own name. Empty for neither.
  std::string linked_symbol;
  std::string soname;
};

class Toolchain {
 public:
  /// Works in `folder`. Every method throws SystemError.
  Toolchain(ToolchainOptions options, const Machine& machine, const std::filesystem::path& folder);

  const Cache& cache() const { return cache_; }
  /// Of the compiler and of the runtime's files.
  const std::string& identity() const { return identity_; }
  /// The files whose change may change the result.
  std::vector<std::filesystem::path> dependencies() const;

  /// Takes a source for each target, which may embed the `image_file`s in the folder. This uses no
  /// expressions, so it may run on another thread.
  void compile(const std::vector<std::string>& sources);
  /// Both take a file in the folder, whose contents become the symbol `symtrace_weights`.
  void link_library(const std::filesystem::path& output, const std::filesystem::path& image,
                    const std::vector<std::filesystem::path>& libraries) const;
  void link_object(const std::filesystem::path& output, const std::filesystem::path& image) const;

 private:
  Words flags_for(const Target& target) const;
  /// The archives that come with symtracec, or else objects made from their sources.
  Words runtime_for(const Target& target) const;
  void compile_for(size_t index, const std::string& key) const;
  /// Writes the file `output` in the folder, from the cache if it can.
  void make(const std::string& output, const std::string& key,
            const std::function<void()>& work) const;
  Words c_library() const;

  ToolchainOptions options_;
  const Machine& machine_;
  std::filesystem::path folder_;
  std::filesystem::path support_;
  Cxx cxx_;
  Cache cache_;
  std::vector<std::filesystem::path> support_files_;

  std::string identity_;
  Words objects_;
  bool calls_routines_ = false;
};

}  // namespace symtrace
