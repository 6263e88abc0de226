// What both tools do around their work: parse the flags, and turn errors into exit codes.
#pragma once

#include <CLI/CLI.hpp>

#include "cli/exit_code.h"
#include "compiler/support/files.h"

namespace symtrace {

/// `work` gives the exit code.
template <class Work>
int run_command(CLI::App& app, int argc, char** argv, Work work) {
  return exit_code_of(app.get_name(), [&]() -> int {
    try {
      app.set_version_flag("--version", app.get_name() + " " SYMTRACE_VERSION);
      for (CLI::Option* option : app.get_options()) {
        option->ignore_case();
      }
      app.parse(argc, argv);
    } catch (const CLI::Success& help_or_version) {
      return app.exit(help_or_version);
    } catch (const CLI::ParseError& error) {
      throw BadInput("{}; see --help", error.what());
    }
    const HeldBrokenPipe held;
    exit_cleanly_without_memory(fmt::format("{}: {}\n", app.get_name(), out_of_memory()));
    clean_up_on_interrupt();
    return work();
  });
}

}  // namespace symtrace
