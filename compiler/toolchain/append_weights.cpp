#include "compiler/toolchain/append_weights.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "compiler/support/error.h"
#include "compiler/support/files.h"
#include "runtime/common/checksum.h"
#include "runtime/common/library_file.h"

namespace symtrace {
namespace {

class File {
 public:
  File(const std::filesystem::path& path, int flags)
      : path_(path), number_(open(path.c_str(), flags | O_CLOEXEC)) {
    check(number_ >= 0);
  }
  ~File() { close(number_); }
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  template <class Record>
  std::vector<Record> read(uint64_t offset, size_t count) const {
    std::vector<Record> records(count);
    const auto bytes = static_cast<ssize_t>(count * sizeof(Record));
    check(pread(number_, records.data(), bytes, static_cast<off_t>(offset)) == bytes);
    return records;
  }

  template <class Record>
  void write(uint64_t offset, const std::vector<Record>& records) const {
    const auto bytes = static_cast<ssize_t>(records.size() * sizeof(Record));
    check(pwrite(number_, records.data(), bytes, static_cast<off_t>(offset)) == bytes);
  }

  /// Gives the blocks of `from` back as it goes, if its file system can do that, so that the disk
  /// never holds the bytes twice.
  void take(uint64_t offset, const File& from, uint64_t bytes) const {
    constexpr uint64_t kAtOnce = 256 << 20;
    check(lseek(number_, static_cast<off_t>(offset), SEEK_SET) >= 0);
    for (off_t done = 0; static_cast<uint64_t>(done) < bytes;) {
      check(sendfile(number_, from.number_, &done, std::min(bytes - done, kAtOnce)) > 0);
      fallocate(from.number_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, done);
    }
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) {
      throw SystemError("cannot put the weights in '{}': {}", path_.string(), std::strerror(errno));
    }
  }

  std::filesystem::path path_;
  int number_;
};

/// Huge pages can map the weights only if those start at one in the file, as they do in memory.
uint64_t alignment_of(const Elf64_Ehdr& header, uint64_t bytes) {
  constexpr uint64_t kHugePage = 2 << 20;
  if (bytes >= 16 * kHugePage) {
    return kHugePage;
  }
  return header.e_machine == EM_X86_64 ? 1U << 12U : 1U << 16U;  // the largest pages in use
}

}  // namespace

void embed_weights(const std::filesystem::path& library, const std::filesystem::path& weights) {
  const uint64_t bytes = std::filesystem::file_size(weights);
  const File file(library, O_RDWR);
  const Elf64_Ehdr header = file.read<Elf64_Ehdr>(0, 1)[0];
  const uint64_t page = alignment_of(header, bytes);
  const uint64_t offset = (std::filesystem::file_size(library) / page + 1) * page;
  auto segments = file.read<Elf64_Phdr>(header.e_phoff, header.e_phnum);
  auto sections = file.read<Elf64_Shdr>(header.e_shoff, header.e_shnum);
  int moved = 0;
  bool is_last = true;
  for (Elf64_Phdr& segment : segments) {
    if (segment.p_type == PT_LOAD && segment.p_vaddr == kWeightsAddress && segment.p_memsz == 1) {
      segment.p_offset = offset;
      segment.p_filesz = segment.p_memsz = bytes;
      ++moved;
    } else {
      is_last = is_last && segment.p_vaddr + segment.p_memsz <= kWeightsAddress;
    }
  }
  if (moved != 1 || !is_last) {
    throw SystemError(
        "the linker did not give the section {} a last segment of its own; use GNU ld, gold or lld",
        rt::kWeightsSection);
  }
  for (Elf64_Shdr& section : sections) {
    if (section.sh_addr == kWeightsAddress) {
      section.sh_offset = offset;
      section.sh_size = bytes;
    }
  }
  file.write(header.e_phoff, segments);
  file.write(header.e_shoff, sections);
  file.take(offset, File(weights, O_RDWR), bytes);
}

void seal_code(const std::filesystem::path& library) {
  const MappedFile linked(library);
  const uint64_t offset = rt::LibraryFile{linked.bytes()}.code_seal_offset();
  if (offset == 0) {
    throw SystemError("the linker dropped the section {}; use GNU ld, gold or lld",
                      rt::kCodeSealSection);
  }
  File(library, O_RDWR).write<uint64_t>(offset, {rt::checksum_of_code(linked.bytes())});
}

}  // namespace symtrace
