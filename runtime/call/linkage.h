// The symbols of a model's object. A library links one object for each instruction set, so
// symtracec tells each its own name, and that of the next best, through these macros.
#pragma once

#include "runtime/common/module.h"

#ifndef SYMTRACE_MODULE
#define SYMTRACE_MODULE symtrace_module
#endif

/// Loading a library maps these without reading them, and processes share the pages. If the weights
/// lie in a file, this is only the number by which the library knows it.
extern "C" [[gnu::visibility("hidden")]] const char symtrace_weights[];

namespace symtrace::rt {

extern "C" SYMTRACE_API const Module SYMTRACE_MODULE;

#ifdef SYMTRACE_FALLBACK
extern "C" const Module SYMTRACE_FALLBACK;
constexpr const Module* kFallback = &SYMTRACE_FALLBACK;
#else
constexpr const Module* kFallback = nullptr;
#endif

#ifdef SYMTRACE_LINKED_MODEL
/// A function, since a program that linked to the data itself would get a copy of a fixed size.
extern "C" [[gnu::used]] SYMTRACE_API inline const void* SYMTRACE_LINKED_MODEL() {
  return &SYMTRACE_MODULE;
}
#endif

#if defined(__aarch64__)
constexpr Target kOwnTarget = Target::AArch64;
#elif defined(__AVX512F__)
constexpr Target kOwnTarget = Target::X86V4;
#elif defined(__AVX2__)
constexpr Target kOwnTarget = Target::X86V3;
#else
constexpr Target kOwnTarget = Target::X86V2;
#endif

}  // namespace symtrace::rt
