#include "runtime/loader/host_memory.h"

#include <cstdlib>
#include <cstring>

#include "runtime/common/module.h"
#include "runtime/loader/hooks.h"
#include "runtime/loader/last_error.h"

namespace symtrace::rt {
namespace {

/// aligned_alloc splits and merges chunks, which takes several times as long as malloc. So this
/// aligns by itself, and keeps what malloc gave just ahead of the block.
void* allocate_aligned(size_t bytes) {
  void* whole = std::malloc(bytes + kAlignment);
  if (whole == nullptr) {
    return nullptr;
  }
  char* block =
      static_cast<char*>(whole) + kAlignment - reinterpret_cast<uintptr_t>(whole) % kAlignment;
  std::memcpy(block - sizeof whole, &whole, sizeof whole);
  return block;
}

void free_aligned(void* block) {
  void* whole = nullptr;
  std::memcpy(&whole, static_cast<char*>(block) - sizeof whole, sizeof whole);
  std::free(whole);
}

[[gnu::cold]] std::shared_ptr<BlockCache> make_pool() {
  return std::make_shared<BlockCache>(
      [](const void* /*source*/, size_t bytes) { return allocate_aligned(bytes); },
      [](const void* /*source*/, void* block) { free_aligned(block); });
}

}  // namespace

symtrace_status Allocator::take(size_t bytes, void** memory) const {
  *memory = allocate == nullptr ? allocate_aligned(bytes) : nullptr;
  if (allocate == nullptr) {
    return SYMTRACE_OK;
  }
  void* block = nullptr;
  const symtrace_status status =
      call_hook("allocate", [&] { block = allocate(user, bytes, kAlignment); });
  status == SYMTRACE_OK ? void(*memory = block) : give_back(block);
  return status;
}

void Allocator::give_back(void* memory) const {
  if (memory != nullptr && deallocate == nullptr) {
    free_aligned(memory);
  } else if (memory != nullptr) {
    call_hook("deallocate", [&] { deallocate(user, memory); });
  }
}

[[gnu::cold]] HostMemory::HostMemory(const symtrace_context_options& options)
    : allocator{options.user, options.allocate, options.deallocate},
      pool(is_systems() ? make_pool() : nullptr) {}

symtrace_status HostMemory::allocate(int64_t bytes, const char* purpose, void** memory) const {
  const auto alignment = static_cast<size_t>(kAlignment);
  const size_t rounded = (static_cast<size_t>(bytes) / alignment + 1) * alignment;
  if (const symtrace_status status = allocator.take(rounded, memory)) {
    return status;
  }
  if (*memory == nullptr && pool) {
    pool->shed();
    allocator.take(rounded, memory);
  }
  return *memory != nullptr
             ? SYMTRACE_OK
             : fail(SYMTRACE_OUT_OF_MEMORY, {"cannot allocate ", bytes, " bytes of ", purpose});
}

}  // namespace symtrace::rt
