// Turns the errors of a command into its exit code.
#pragma once

#include <cstdio>

#include "compiler/support/error.h"
#include "compiler/support/shortage.h"
#include "compiler/symbolic/expr.h"

namespace symtrace {

enum ExitCode { kDone = 0, kFailed = 1, kBadInput = 2, kUnsupported = 3 };

inline void print_result(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw SystemError("cannot write to standard output");
  }
}

/// `work` gives the exit code, unless it throws.
template <class Work>
int exit_code_of(std::string_view command, Work work) {
  const auto report = [&](ExitCode code, std::string_view message) {
    std::fputs(fmt::format("{}: {}\n", command, message).c_str(), stderr);
    return code;
  };
  try {
    return work();
  } catch (const BadInput& error) {
    return report(kBadInput, error.what());
  } catch (const Unsupported& error) {
    return report(kUnsupported, error.what());
  } catch (const ArithmeticError& error) {
    return report(kUnsupported, error.what());
  } catch (const SystemError& error) {
    return report(kFailed, error.what());
  } catch (const std::system_error& error) {
    return report(kFailed, blames_memory(error.what()) ? out_of_memory() : error.what());
  } catch (const std::bad_alloc&) {
    return report(kFailed, out_of_memory());
  } catch (const std::exception& error) {
    return report(
        kFailed,
        fmt::format(
            "internal error: {}\nThis is a fault in symtrace; please report it with the model.",
            error.what()));
  }
}

}  // namespace symtrace
