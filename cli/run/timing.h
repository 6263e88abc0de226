// Times a model: whole calls, or each kernel.
#pragma once

#include <filesystem>
#include <symtrace/symtrace.hpp>

namespace symtrace {

/// Each repeats the call for about a second, and gives a report.
std::string benchmark(const Model& model, const std::vector<Input>& inputs, int threads);
/// Unless `timeline` is empty, the last call is written there as a Chrome trace. The report fits a
/// screen, unless it `is_verbose`.
std::string profile(const Model& model, const std::vector<Input>& inputs, int threads,
                    const std::filesystem::path& timeline, bool is_verbose);

}  // namespace symtrace
