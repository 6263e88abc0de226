// A token is the number of an entry in a model's vocabulary.
#pragma once

#include <cstdint>
#include <span>

namespace symtrace::tasks {

using Token = int32_t;
using Tokens = std::span<const Token>;

}  // namespace symtrace::tasks
