#include "runtime/loader/weights.h"

#include "runtime/common/weights_file.h"
#include "runtime/loader/last_error.h"

namespace symtrace::rt {
namespace {

/// Gives what is wrong with the file, or null.
const char* adopt_weights(uint64_t owner, LoadedModule& module) {
  const std::string_view file = module.weights_file.bytes;
  WeightsHeader header{};
  if (const char* fault = header.read(file)) {
    return fault;
  }
  if (std::string_view(header.layout, sizeof header.layout) != module.weights_layout ||
      header.image_bytes != static_cast<uint64_t>(module.weight_bytes)) {
    return "was made for another model, or with other flags";
  }
  if (header.owner != owner) {
    return "belongs to a library that was compiled with other weights; copy the two together, or "
           "change this one's weights with --load-weights";
  }
  const uint64_t replaced = header.replaced_state_offset;
  if (replaced != 0 && file.size() - replaced < static_cast<uint64_t>(module.zero_state_bytes)) {
    return "is damaged; copy it again";
  }
  module.weights = file.data() + WeightsHeader::kImageOffset;
  module.replaced_state = replaced != 0 ? file.data() + replaced : nullptr;
  module.sealed = header.version >= 2 ? file : std::string_view();
  module.seal_version = header.version;
  return nullptr;
}

}  // namespace

void map_weights(const char* path, LoadedModule& module) {
  uint64_t owner = 0;
  if (module.weights_owner != nullptr) {
    std::memcpy(&owner, module.weights_owner, sizeof owner);
  }
  const SetAsideSuffix set_aside(owner);
  OpenFile& file = module.weights_file;
  bool has_found_one = false;
  // A store that keeps files under their hashes has a link for each of the two, so the second place
  // is beside the link. The error tells of the first file that is there.
  for (int place = 0; place < 4; ++place) {
    file.path.assign(place < 2 ? module.library.path.c_str() : path)
        .append(kWeightsSuffix)
        .append(place % 2 == 0 ? "" : set_aside.text);
    const char* why = file.open();
    const char* fault = why == nullptr ? adopt_weights(owner, module) : nullptr;
    if (why == nullptr && fault == nullptr) {
      return;
    }
    if (!has_found_one && (place == 0 || file.number >= 0)) {
      has_found_one = file.number >= 0;
      new_error().append({"cannot load '", path, "': its weights file '", file.path.c_str(), "' ",
                          why != nullptr ? "cannot be opened: " : "",
                          why != nullptr ? why : fault});
    }
  }
  throw Failure(SYMTRACE_INVALID_MODEL);
}

}  // namespace symtrace::rt
