// Device memory: pages that are closed except while queued work runs, between pages that never
// open.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <set>

#include "tests/emulator/emulator.h"

extern "C" [[gnu::weak]] void __asan_poison_memory_region(const volatile void*, size_t);
extern "C" [[gnu::weak]] void __asan_unpoison_memory_region(const volatile void*, size_t);

namespace emulator {
namespace {

const size_t kPage = getpagesize();
constexpr size_t kGuard = 1 << 20;
constexpr size_t kAlignment = 256;

struct Allocation {
  char* pages;
  size_t page_bytes;
  size_t bytes;
};

auto& allocations = *new std::map<const char*, Allocation>;
auto& mapped = *new std::map<const char*, size_t>;

size_t round_up(size_t bytes, size_t step) {
  return (bytes + step - 1) / step * step;
}

template <class Table>
const typename Table::value_type* last_before(const Table& table, const void* address) {
  const auto after = table.upper_bound(static_cast<const char*>(address));
  return after == table.begin() ? nullptr : &*std::prev(after);
}

bool is_near_device(const char* address) {
  const auto* found = last_before(allocations, address + kGuard);
  return found != nullptr && address < found->first + found->second.bytes + kGuard;
}

}  // namespace

bool is_on_device(const void* start, size_t bytes) {
  const auto* found = last_before(allocations, start);
  return found != nullptr &&
         static_cast<const char*>(start) + bytes <= found->first + found->second.bytes;
}

bool is_host_pointer(uint64_t word) {
  const auto* address = reinterpret_cast<const char*>(word);
  const auto* pinned = last_before(mapped, address);
  return word > UINT32_MAX && !is_near_device(address) &&
         (pinned == nullptr || address >= pinned->first + pinned->second) &&
         msync(reinterpret_cast<void*>(word / kPage * kPage), 1, MS_ASYNC) == 0;
}

void expose_device_memory(bool is_exposed) {
  for (const auto& [start, allocation] : allocations) {
    mprotect(allocation.pages, allocation.page_bytes,
             is_exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
  }
}

}  // namespace emulator

using namespace emulator;

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return enter(__func__, [&] {
    constexpr size_t kMostSpoiled = 16 << 20;
    insist(bytes > 0, "an allocation is empty");
    if (bytes > static_cast<size_t>(value("free_bytes"))) {
      throw Refusal{CUDA_ERROR_OUT_OF_MEMORY};
    }
    const size_t page_bytes = round_up(bytes, kPage);
    char* pages = static_cast<char*>(mmap(nullptr, page_bytes + 2 * kGuard, PROT_NONE,
                                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) +
                  kGuard;
    mprotect(pages, page_bytes, PROT_READ | PROT_WRITE);
    std::memset(pages, 0xff, std::min(page_bytes, kMostSpoiled));
    mprotect(pages, page_bytes, PROT_NONE);
    char* start = pages + page_bytes - round_up(bytes, kAlignment);
    if (__asan_poison_memory_region != nullptr) {
      __asan_poison_memory_region(pages, page_bytes);
      __asan_unpoison_memory_region(start, bytes);
    }
    allocations[start] = {pages, page_bytes, bytes};
    value("free_bytes") -= static_cast<int64_t>(bytes);
    ++value("live");
    *address = reinterpret_cast<CUdeviceptr>(start);
  });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return enter(__func__, [&] { *free = *total = static_cast<size_t>(value("free_bytes")); });
}

CUresult cuMemFree(CUdeviceptr address) {
  return enter(__func__, [&] {
    const auto entry = allocations.extract(reinterpret_cast<char*>(address));
    insist(!entry.empty(), "what is freed was not allocated");
    const auto [pages, page_bytes, bytes] = entry.mapped();
    if (__asan_unpoison_memory_region != nullptr) {
      __asan_unpoison_memory_region(pages, page_bytes);
    }
    munmap(pages - kGuard, page_bytes + 2 * kGuard);
    value("free_bytes") += static_cast<int64_t>(bytes);
    --value("live");
  });
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
  return enter(__func__, [&] {
    insist((flags & CU_MEMHOSTALLOC_DEVICEMAP) != 0, "host memory is not mapped");
    *memory = std::memset(new char[bytes], 0xff, bytes);
    mapped[static_cast<char*>(*memory)] = bytes;
    ++value("live");
  });
}

CUresult cuMemFreeHost(void* memory) {
  return enter(__func__, [&] {
    insist(mapped.erase(static_cast<char*>(memory)) == 1, "what is freed was not allocated");
    delete[] static_cast<char*>(memory);
    --value("live");
  });
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char byte, size_t bytes, CUstream stream) {
  return enter(__func__, [&] {
    auto* to = reinterpret_cast<char*>(target);
    insist(is_on_device(to, bytes), "a fill leaves its allocation");
    enqueue(stream, [=] { std::memset(to, byte, bytes); });
  });
}

CUresult cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream) {
  return enter(__func__, [&] {
    auto* to = reinterpret_cast<char*>(target);
    const auto* from = reinterpret_cast<const char*>(source);
    insist(is_on_device(to, bytes) || is_on_device(from, bytes),
           "neither side of a copy lies on the device");
    insist(is_on_device(to, bytes) == is_on_device(to, 1) &&
               is_on_device(from, bytes) == is_on_device(from, 1),
           "a copy leaves its allocation");
    value("uploaded_bytes") += is_on_device(from, bytes) ? 0 : static_cast<int64_t>(bytes);
    enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  });
}
