// Threaded kernels for the primitives that have no loop form, since an element depends on others.
//
// They take the arguments of the reference kernels of the same names.
#pragma once

#include "runtime/reference/reference.h"
#include "runtime/threads/workers.h"

namespace symtrace::rt::threaded {

void scan(const Workers& workers, const reference::Arguments& arguments);
void argsort(const Workers& workers, const reference::Arguments& arguments);
/// The result may lie where the base does.
void scatter(const Workers& workers, const reference::Arguments& arguments);
void true_positions(const Workers& workers, const reference::Arguments& arguments);
/// Takes n log n steps if the length's prime factors are small, and up to n squared otherwise.
void fourier(const Workers& workers, const reference::Arguments& arguments);

}  // namespace symtrace::rt::threaded
