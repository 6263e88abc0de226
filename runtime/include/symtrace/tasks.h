/* The C interface of libsymtrace_tasks, which runs a folder that `symtrace export` wrote.
 *
 * No function aborts or throws. One that fails returns a status, and symtrace_last_error() says
 * why. Texts are UTF-8. Any number of threads may share a model. */
#ifndef SYMTRACE_TASKS_H_
#define SYMTRACE_TASKS_H_

#include <symtrace/tasks/encoders.h>
#include <symtrace/tasks/generation.h>
#include <symtrace/tasks/pretrained.h>
#include <symtrace/tasks/tokenizer.h>

#endif /* SYMTRACE_TASKS_H_ */
