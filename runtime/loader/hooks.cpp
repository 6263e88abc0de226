#include "runtime/loader/hooks.h"

#include <cxxabi.h>
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>

#include "runtime/common/module.h"
#include "runtime/loader/last_error.h"

namespace symtrace::rt {
namespace {

/// aligned_alloc splits and merges chunks, which takes several times as long as malloc. So this
/// aligns by itself, and keeps what malloc gave just ahead of the block.
void* allocate_aligned(void* /*user*/, size_t bytes, size_t alignment) {
  void* whole = std::malloc(bytes + alignment);
  if (whole == nullptr) {
    return nullptr;
  }
  char* block =
      static_cast<char*>(whole) + alignment - reinterpret_cast<uintptr_t>(whole) % alignment;
  std::memcpy(block - sizeof whole, &whole, sizeof whole);
  return block;
}

void free_aligned(void* /*user*/, void* block) {
  void* whole = nullptr;
  std::memcpy(&whole, static_cast<char*>(block) - sizeof whole, sizeof whole);
  std::free(whole);
}

/// As the Itanium C++ ABI lays out each thread's record.
struct ExceptionGlobals {
  void* caught;
  unsigned uncaught;
};

/// The shared library has its own copy of the C++ runtime. The host's copy counted the exception as
/// thrown, and would go on counting it in std::uncaught_exceptions().
void count_as_caught() {
  const auto theirs =
      reinterpret_cast<ExceptionGlobals* (*)()>(dlsym(RTLD_DEFAULT, "__cxa_get_globals"));
  ExceptionGlobals* globals = theirs != nullptr ? theirs() : nullptr;
  if (globals != nullptr && static_cast<void*>(globals) != abi::__cxa_get_globals() &&
      globals->uncaught > 0) {
    --globals->uncaught;
  }
}

}  // namespace

const Allocator kSystemAllocator{nullptr, allocate_aligned, free_aligned};

/// The shared library's copy of the unwinder fills its table of registers when it first throws. It
/// would abort if it had to catch the host's exception before that.
void prepare_for_hooks() {
  [[maybe_unused]] static const bool is_prepared = [] {
    try {
      throw std::exception();
    } catch (const std::exception&) {
      return true;
    }
  }();
}

symtrace_status status_of_hook_exception(const char* hook) noexcept {
  count_as_caught();
  const symtrace_status status = status_of_exception();
  char what[256];
  Message(what, sizeof what).append({last_error()});
  return fail(status, {"the hook ", hook, " threw: ", what});
}

symtrace_status Allocator::take(size_t bytes, void** memory) const {
  *memory = nullptr;
  return call_hook("allocate", [&] { *memory = allocate(user, bytes, kAlignment); });
}

void Allocator::give_back(void* memory) const {
  if (memory != nullptr) {
    call_hook("deallocate", [&] { deallocate(user, memory); });
  }
}

}  // namespace symtrace::rt
