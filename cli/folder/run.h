// `symtrace-run FOLDER`: what `symtrace run` does for a model of text, with no Python.
#pragma once

#include <span>

namespace symtrace {

/// Whether the first word that is no flag, and no flag's value, is meant for an exported folder.
/// `words` begin with the program's name.
bool names_a_folder(std::span<char* const> words);

/// Gives the exit code.
int run_folder(std::span<char* const> words);

}  // namespace symtrace
