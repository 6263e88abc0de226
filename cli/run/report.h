// What symtrace-run prints about a model and its results.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <symtrace/symtrace.hpp>

#include "compiler/arrays/arrays.h"

namespace symtrace {

/// The manifest, for people. No target is chosen if this CPU can run none.
std::string describe_model(const nlohmann::json& manifest, std::string_view chosen_target);

/// "f32[2, 3] = 0.5, 1.25, ..."
std::string describe_output(const Output& output);

/// A number becomes an array of rank 0. Nothing for None and strings.
std::optional<Array> to_array(const std::string& name, const Output& output);

}  // namespace symtrace
