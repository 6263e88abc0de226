#include "cli/run/stored_manifest.h"

#include <nlohmann/json.hpp>

#include "compiler/support/files.h"
#include "runtime/common/library_file.h"
#include "runtime/common/module.h"

namespace symtrace {
namespace {

/// A library's data by address, as it would be if it were loaded at 0.
class Image {
 public:
  explicit Image(std::string_view bytes) : file_{bytes} {
    for (Section section; file_.read_section(sections_.size(), section);) {
      sections_.push_back(section);
    }
  }

  /// 0 if there is none.
  uint64_t address_of(std::string_view name) const {
    for (const Section& section : sections_) {
      if (section.sh_type != SHT_DYNSYM || section.sh_link >= sections_.size()) {
        continue;
      }
      for (const Elf64_Sym& symbol : records<Elf64_Sym>(section)) {
        if (file_.text_at(sections_[section.sh_link].sh_offset + symbol.st_name) == name) {
          return symbol.st_value;
        }
      }
    }
    return 0;
  }

  template <class Record>
  Record at(uint64_t address) const {
    Record record{};
    file_.read(offset_of(address), record);
    return record;
  }

  /// A pointer lies in its relocation, or with packed relocations in its own place.
  uint64_t pointer_at(uint64_t address) const {
    for (const Section& section : sections_) {
      if (section.sh_type != SHT_RELA) {
        continue;
      }
      for (const Elf64_Rela& relocation : records<Elf64_Rela>(section)) {
        if (relocation.r_offset == address) {
          return relocation.r_addend;
        }
      }
    }
    return at<uint64_t>(address);
  }

  std::string_view text_at(uint64_t address) const { return file_.text_at(offset_of(address)); }

 private:
  using Section = rt::LibraryFile::Section;

  template <class Record>
  static std::vector<Record> records(const Section& section) {
    std::vector<Record> all(section.contents.size() / sizeof(Record));
    section.contents.copy(reinterpret_cast<char*>(all.data()), all.size() * sizeof(Record));
    return all;
  }

  /// The end of the file if it does not have that address.
  uint64_t offset_of(uint64_t address) const {
    for (const Section& section : sections_) {
      if ((section.sh_flags & SHF_ALLOC) != 0 && section.sh_type == SHT_PROGBITS &&
          address - section.sh_addr < section.contents.size()) {
        return section.sh_offset + (address - section.sh_addr);
      }
    }
    return file_.bytes.size();
  }

  rt::LibraryFile file_;
  std::vector<Section> sections_;
};

}  // namespace

std::optional<std::string> manifest_for_another_cpu(const std::filesystem::path& library) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(library, ignored)) {
    return std::nullopt;
  }
  const MappedFile file(library);
  const Image image(file.bytes());
  const uint64_t best = image.address_of(rt::kModuleSymbol);
  if (best == 0 || image.at<uint32_t>(best) > rt::kModuleVersion) {
    return std::nullopt;
  }
  uint64_t module = best;
  for (size_t tried = 0; module != 0 && tried < std::size(rt::kTargets); ++tried) {
    if (rt::runs_here(image.at<rt::Target>(module + offsetof(rt::Module, target)))) {
      return std::nullopt;
    }
    module = image.pointer_at(module + offsetof(rt::Module, fallback));
  }
  const std::string manifest(
      image.text_at(image.pointer_at(best + offsetof(rt::Module, manifest))));
  return nlohmann::json::accept(manifest) ? std::optional(manifest) : std::nullopt;
}

}  // namespace symtrace
