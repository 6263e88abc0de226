// Zip archives, through libzip. They are read in place: a stored entry is a view of the mapping.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/support/files.h"

namespace symtrace {

class ZipArchive {
 public:
  /// Throws BadInput if the archive's directory is missing or damaged.
  explicit ZipArchive(const std::shared_ptr<const MappedFile>& file);
  /// For an entry of `outer` that is an archive itself. Errors call it `name`.
  ZipArchive(const std::shared_ptr<ZipArchive>& outer, const std::string& entry, std::string name);

  static bool has_signature(std::string_view bytes) { return bytes.starts_with("PK\x03\x04"); }

  std::vector<std::string> names() const;
  bool contains(const std::string& name) const { return entries_.contains(name); }

  /// The entry's bytes, checked against its checksum. They live as long as the archive.
  std::string_view read(const std::string& name);
  /// Shows an entry to `look` a piece at a time, unchecked, and keeps none of it. It stops without
  /// a word at any damage, which `read` reports.
  void skim(const std::string& name, const std::function<void(std::string_view)>& look) const;

 private:
  struct Entry {
    uint64_t index = 0;
    std::optional<std::string_view> bytes;
  };
  class Reader;

  void read_directory();
  std::string_view load(const std::string& name, uint64_t index);

  std::shared_ptr<const void> owner_;
  std::string_view bytes_;
  std::string name_;
  /// How many more bytes this archive and those inside it may inflate to.
  std::shared_ptr<uint64_t> room_;
  std::shared_ptr<Reader> reader_;
  std::map<std::string, Entry> entries_;
  std::deque<std::string> inflated_;
};

struct ZipEntry {
  std::string name;
  std::string bytes;
};

/// An archive that stores `entries` without compression. The same entries give the same bytes.
std::string zipped(std::vector<ZipEntry> entries);

}  // namespace symtrace
