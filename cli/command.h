// What both tools do around their work: parse the flags, and turn errors into exit codes.
#pragma once

#include <CLI/CLI.hpp>
#include <cstdio>

#include "compiler/support/error.h"
#include "compiler/support/files.h"
#include "compiler/support/shortage.h"
#include "compiler/symbolic/expr.h"

namespace symtrace {

enum ExitCode { kDone = 0, kFailed = 1, kBadInput = 2, kUnsupported = 3 };

inline void print_result(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw SystemError("cannot write to standard output");
  }
}

/// `work` gives the exit code.
template <class Work>
int run_command(CLI::App& app, int argc, char** argv, Work work) {
  const auto report = [&](ExitCode code, std::string_view message) {
    std::fputs(fmt::format("{}: {}\n", app.get_name(), message).c_str(), stderr);
    return code;
  };
  try {
    app.set_version_flag("--version", app.get_name() + " " SYMTRACE_VERSION);
    for (CLI::Option* option : app.get_options()) {
      option->ignore_case();
    }
    app.parse(argc, argv);
    const HeldBrokenPipe held;
    exit_cleanly_without_memory(fmt::format("{}: {}\n", app.get_name(), out_of_memory()));
    clean_up_on_interrupt();
    return work();
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    return report(kBadInput, fmt::format("{}; see --help", error.what()));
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
