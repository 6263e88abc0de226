// Finds and runs the system's C++ compiler, and the objcopy that goes with it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/common/target.h"

namespace symtrace {

using Words = std::vector<std::string>;

enum class Linker : uint8_t { Gnu, Gold, Lld };

class Cxx {
 public:
  /// `command` may have arguments, as in "ccache g++", and double quotes. If it is empty, a target
  /// of another family takes GNU's cross compiler; any other takes $CXX, and then the first of g++,
  /// clang++ and c++. It runs in `folder`. Throws SystemError if there is no such program, or it is
  /// for another CPU.
  Cxx(std::string command, rt::Target target, std::filesystem::path folder);

  /// Both throw SystemError, with what the program said.
  std::string run(const Words& arguments) const;
  void objcopy(const Words& arguments) const;

  std::filesystem::path program() const { return command_[0]; }
  /// Changes when the compiler does.
  const std::string& identity() const { return identity_; }
  bool is_clang() const { return identity_.find("clang version") != std::string::npos; }
  /// The one that the compiler runs, by default or through -fuse-ld.
  Linker linker() const { return linker_; }

 private:
  std::string run_tool(std::string_view kind, Words command, const Words& arguments) const;

  Words command_;
  std::filesystem::path folder_;
  std::string identity_;
  Linker linker_ = Linker::Gnu;
};

}  // namespace symtrace
