// Reads the small text files in which Linux describes the machine. One that is missing is no error.
#pragma once

#include <sched.h>

#include <cstdint>

namespace symtrace::rt {

/// Reads the numbers that start a file, and leaves alone those that it lacks.
void read_numbers(const char* folder, const char* name, int64_t* first, int64_t* second);

/// Of a list such as "0-3,8". Numbers that a set cannot hold are left out.
cpu_set_t read_list(const char* folder, const char* name);

}  // namespace symtrace::rt
