// The text form of a trace. schemas/trace.ebnf gives its grammar.
#pragma once

#include "compiler/trace/trace.h"

namespace symtrace {

inline constexpr std::string_view kTraceHeader = "symtrace trace";
/// The one that is printed. Earlier ones are read too.
inline constexpr int kTraceVersion = 5;

std::string print_trace(const Trace& trace);

/// "ids: i64[batch, seq]", "k: int", "gain: float = 0.5"
std::string describe_port(const Trace& trace, const Port& port);
/// "n == 128 (cpu: --specialize n=128)", or that it takes any input.
std::string describe_variant(const Trace& trace);

/// Whether `text` starts as a trace does.
bool looks_like_trace(std::string_view text);

/// Finds the file that `weights_path` names, and fills in `weights`.
using WeightLoader = std::function<void(Metadata& metadata)>;

/// Throws InvalidTrace, with the line number. Without a loader the trace cannot be compiled if it
/// has weights.
Trace parse_trace(std::string_view text, const WeightLoader& load_weights = {});
/// The same for a text of one trace after another, all for one function.
std::vector<Trace> parse_variants(std::string_view text, const WeightLoader& load_weights = {});

}  // namespace symtrace
