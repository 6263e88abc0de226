// Reads the ELF file of a library without loading it. The file may be damaged.
#pragma once

#include <elf.h>

#include <cstring>
#include <string_view>

namespace symtrace::rt {

/// Embedded weights lie in the first, or with gold in the second.
inline constexpr std::string_view kWeightsSection = ".symtrace_weights";
inline constexpr std::string_view kLargeDataSection = ".lrodata";
/// From version 3 of the module, this holds the library's `checksum_of_code`.
inline constexpr std::string_view kCodeSealSection = ".symtrace_seal";

struct LibraryFile {
  struct Section : Elf64_Shdr {
    /// Both are empty if they lie outside the file.
    std::string_view name;
    std::string_view contents;
  };

  bool holds(uint64_t offset, uint64_t count) const {
    return offset <= bytes.size() && count <= bytes.size() - offset;
  }

  /// False if the file ends too soon.
  template <class Record>
  bool read(uint64_t offset, Record& record) const {
    return copy(&record, offset, sizeof record);
  }

  /// False past the last.
  [[gnu::cold, gnu::noinline]] bool read_section(size_t index, Section& section) const {
    Elf64_Ehdr header;
    Elf64_Shdr names;
    if (!read(0, header) || index >= header.e_shnum ||
        !read<Elf64_Shdr>(header.e_shoff + index * sizeof names, section) ||
        !read(header.e_shoff + header.e_shstrndx * sizeof names, names)) {
      return false;
    }
    section.name = text_at(names.sh_offset + section.sh_name);
    section.contents = holds(section.sh_offset, section.sh_size)
                           ? std::string_view(bytes.data() + section.sh_offset, section.sh_size)
                           : std::string_view();
    return true;
  }

  /// Up to the next zero.
  std::string_view text_at(uint64_t offset) const {
    return offset < bytes.size()
               ? std::string_view(&bytes[offset], strnlen(&bytes[offset], bytes.size() - offset))
               : std::string_view();
  }

  /// Where the seal of the code lies, or 0 if there is none.
  uint64_t code_seal_offset() const {
    Section section;
    for (size_t index = 0; read_section(index, section); ++index) {
      if (section.name == kCodeSealSection && section.contents.size() == sizeof(uint64_t)) {
        return section.sh_offset;
      }
    }
    return 0;
  }

  std::string_view bytes;

 private:
  [[gnu::noinline]] bool copy(void* to, uint64_t offset, size_t count) const {
    return holds(offset, count) && std::memcpy(to, bytes.data() + offset, count) != nullptr;
  }
};

}  // namespace symtrace::rt
