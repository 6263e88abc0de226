// Reads a zip archive in place: a stored entry is a view of the mapped file.
//
// minizip would read the directory, but its release in Debian 12 misreads zip64's sizes and
// offsets.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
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

 private:
  struct Entry {
    uint64_t header_offset = 0;
    uint64_t size = 0;
    uint64_t packed_size = 0;
    uint32_t checksum = 0;
    uint64_t method = 0;
    bool is_encrypted = false;
    bool loaded = false;
    std::string_view bytes;
  };

  void read_directory();
  std::string_view load(const std::string& name, const Entry& entry);

  std::shared_ptr<const void> owner_;
  std::string_view bytes_;
  std::string name_;
  /// How many more bytes this archive and those inside it may inflate to.
  std::shared_ptr<uint64_t> room_;
  std::map<std::string, Entry> entries_;
  std::deque<std::string> inflated_;
};

}  // namespace symtrace
