// A header-only C++ wrapper of tasks.h, which runs the folders that `symtrace export` writes.
//
//   const symtrace::Pretrained model("smol");
//   std::cout << model.generate("The tallest mountain is", {.max_new_tokens = 30}).text;
//
// Results own their data, and failures throw the exceptions of symtrace.hpp. The C headers say more
// of each option.
#pragma once

#include <symtrace/tasks/pretrained.hpp>
#include <symtrace/tasks/tokenizer.hpp>
