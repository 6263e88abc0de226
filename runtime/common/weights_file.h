// The header of the file that holds a library's weights, if they are not embedded.
#pragma once

#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <string_view>

namespace symtrace::rt {

/// Added to the library's own name.
inline constexpr const char* kWeightsSuffix = ".weights";

/// While symtracec replaces a library and its weights, the old weights have this after their name.
/// So the old library finds them until the new one takes its place, even if symtracec is killed.
struct SetAsideSuffix {
  static constexpr std::string_view kStart = ".old-";

  explicit SetAsideSuffix(uint64_t owner) {
    std::snprintf(text, sizeof text, "%s%016" PRIx64, kStart.data(), owner);
  }

  char text[kStart.size() + 17];
};

/// The weights follow, as the model reads them, and then what symtracec needs to make others. From
/// version 2, the whole file is sealed with its checksum. Version 3 has another kind of checksum.
struct WeightsHeader {
  static constexpr std::string_view kMagic = "symtrace weights";
  static constexpr uint64_t kVersion = 3;
  static constexpr uint64_t kImageOffset = 1U << 16U;

  char magic[kMagic.size()];
  uint64_t version;
  /// A digest of how the weights were prepared and where each lies, but not of their values.
  char layout[32];
  uint64_t image_bytes;
  uint64_t description_offset;
  uint64_t file_bytes;

  // Version 2. A file of version 1 has zeros here.
  /// The checksum of the weights that the library was compiled with, which the library holds too.
  /// For a library of version 1 it is 0.
  uint64_t owner;
  uint64_t description_bytes;
  /// Where a checkpoint's values lie for the state that would start as zeros, or 0.
  uint64_t replaced_state_offset;

  /// Fills this in from a whole file. Gives what is wrong with that, or null.
  const char* read(std::string_view file) {
    if (!file.starts_with(kMagic)) {
      return "is not a file of symtrace's weights";
    }
    if (file.size() < kImageOffset) {
      return "is truncated; copy it again";
    }
    std::memcpy(this, file.data(), sizeof *this);
    if (version > kVersion) {
      return "has a newer format; upgrade symtrace";
    }
    const bool is_whole = file_bytes == file.size() && description_offset <= file_bytes &&
                          image_bytes <= description_offset &&
                          kImageOffset <= description_offset - image_bytes &&
                          replaced_state_offset <= file_bytes &&
                          (version >= 2 || (version == 1 && description_bytes == 0));
    return is_whole ? nullptr : "is truncated or damaged; copy it again";
  }
};

}  // namespace symtrace::rt
