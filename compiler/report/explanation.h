// What --explain prints.
#pragma once

#include "compiler/plan/plan.h"
#include "compiler/report/compiled.h"

namespace symtrace {

/// `general` is the plan of the entry point's last variant. Unless it `is_verbose`, a text that
/// would not fit a screen is cut to one.
std::string explain(const EntryPoint& entry, const Plan& general, bool is_verbose);

}  // namespace symtrace
