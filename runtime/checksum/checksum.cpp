#include "runtime/common/checksum.h"

#include <algorithm>
#include <atomic>

#include "block.h"
#include "runtime/common/library_file.h"
#include "runtime/common/target.h"

namespace symtrace::rt {
namespace {

[[gnu::noinline]] uint64_t hash_any(const void* bytes, size_t count, uint64_t seed) {
  return XXH64(bytes, count, seed);
}

struct Blocks {
  static void add(void* erased, int64_t index, int32_t /*worker*/) {
    auto& self = *static_cast<Blocks*>(erased);
    const uint64_t hash = self.hash(self.bytes + index * kBlockBytes);
    self.sum += hash_any(&hash, sizeof hash, index);
  }

  const char* bytes;
  uint64_t (*hash)(const char* block);
  std::atomic<uint64_t> sum;
};

}  // namespace

uint64_t checksum(std::string_view bytes, Sharing sharing) {
  constexpr int64_t kBlocksWorthAThread = 8;
  const auto count = static_cast<int64_t>(bytes.size() / kBlockBytes);
  Blocks blocks{bytes.data(),
                count > 0 && runs_here(Target::X86V3) ? hash_block_with_avx2 : hash_block,
                hash_any(bytes.data() + count * kBlockBytes, bytes.size() % kBlockBytes, count)};
  if (const int64_t threads = std::min<int64_t>(sharing.threads, count / kBlocksWorthAThread);
      threads > 1) {
    sharing.run(static_cast<int32_t>(threads), count, Blocks::add, &blocks);
    return blocks.sum;
  }
  for (int64_t index = 0; index < count; ++index) {
    Blocks::add(&blocks, index, 0);
  }
  return blocks.sum;
}

bool is_intact(std::string_view sealed, uint64_t version, Sharing sharing) {
  sealed.remove_suffix(kSealBytes);
  const uint64_t found =
      version < 3 ? hash_any(sealed.data(), sealed.size(), 0) : checksum(sealed, sharing);
  return std::memcmp(&found, sealed.data() + sealed.size(), kSealBytes) == 0;
}

[[gnu::cold]] uint64_t checksum_of_code(std::string_view library) {
  const LibraryFile file{library};
  uint64_t sum = 0;
  LibraryFile::Section section;
  for (size_t index = 0; file.read_section(index, section); ++index) {
    if ((section.sh_flags & SHF_ALLOC) != 0 &&
        (section.sh_type == SHT_PROGBITS || section.sh_type == SHT_RELA) &&
        section.name != kWeightsSection && section.name != kLargeDataSection) {
      sum += checksum(section.contents);
    }
  }
  return sum;
}

}  // namespace symtrace::rt
