#include "runtime/loader/library.h"

#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <utility>

#include "runtime/common/weights_file.h"
#include "runtime/loader/last_error.h"

namespace symtrace::rt {
namespace {

[[noreturn]] void refuse(const char* path, Pieces why) {
  const Failure failure(SYMTRACE_INVALID_MODEL, {});
  new_error().append({"cannot load '", path, "': "}).append(why);
  throw Failure(failure);
}

/// A file's device and inode.
using Identity = std::array<uint64_t, 2>;

Identity identity_of(const struct stat& status) {
  return {status.st_dev, status.st_ino};
}

struct Mapping {
  Mapping() = default;
  Mapping(const Mapping&) = delete;
  ~Mapping() {
    munmap(const_cast<char*>(bytes.data()), bytes.size());
    close_file();
  }

  void close_file() {
    if (file >= 0) {
      close(std::exchange(file, -1));
    }
  }

  /// Gives why it could not, or null.
  const char* open(const char* path) {
    file = ::open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) {
      return std::strerror(errno);
    }
    struct stat status {};
    const char* why =
        fstat(file, &status) == 0 && S_ISREG(status.st_mode) ? nullptr : "it is not a file";
    const auto size = static_cast<size_t>(status.st_size);
    if (why == nullptr && size > 0) {
      void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
      why = data == MAP_FAILED ? std::strerror(errno) : nullptr;
      bytes = data == MAP_FAILED ? bytes : std::string_view(static_cast<char*>(data), size);
    }
    identity = identity_of(status);
    return why;
  }

  /// False if the file ends too soon.
  template <class Record>
  bool read(uint64_t offset, Record& record) const {
    return holds(offset, sizeof record) &&
           std::memcpy(&record, &bytes[offset], sizeof record) != nullptr;
  }
  bool holds(uint64_t offset, uint64_t count) const {
    return offset <= bytes.size() && count <= bytes.size() - offset;
  }

  int file = -1;
  std::string_view bytes;
  Identity identity{};
};

/// dlopen maps a truncated library without complaint, and the process dies on the first touch.
void check_file(const char* path, const Mapping& file) {
  if (file.bytes.starts_with("PK\3\4")) {
    refuse(path, {"it is a zip archive; if it is an export, compile it with symtracec first"});
  }
  if (!file.bytes.starts_with(ELFMAG)) {
    refuse(path, {"it is not a shared library; symtracec makes one from a .pt2 file"});
  }
  Elf64_Ehdr header{};
  bool is_whole = file.read(0, header);
  if (is_whole &&
      header.e_machine != (is_of_own_family(Target::AArch64) ? EM_AARCH64 : EM_X86_64)) {
    refuse(path, {"it was built for another processor; compile it with this one's --target"});
  }
  for (uint64_t index = 0; index < header.e_phnum && is_whole; ++index) {
    Elf64_Phdr segment{};
    is_whole = file.read(header.e_phoff + index * sizeof segment, segment) &&
               file.holds(segment.p_offset, segment.p_filesz);
  }
  if (!is_whole) {
    refuse(path, {"it is truncated, at ", file.bytes.size(), " bytes; copy or compile it again"});
  }
}

/// With no links in it, so that a link which is turned to another version cannot part a library
/// from its weights. A file that is open but has no name keeps the path that it was given.
std::string resolved(const char* path) {
  char real[PATH_MAX];
  return realpath(path, real) != nullptr ? real : path;
}

/// dlopen knows a loaded library by name, and would hand back the old model after the file has been
/// replaced. Where the name is taken, this spells it in a way that only this file gets.
std::string name_for_dlopen(std::string path, const Mapping& file) {
  const Identity& identity = file.identity;
  // It would put other folders for $LIB and $ORIGIN, which cannot be escaped, and would search for
  // a name with no folder.
  if (path.find('$') != std::string::npos || path.find('/') == std::string::npos) {
    char descriptor[32];
    std::snprintf(descriptor, sizeof descriptor, "/proc/self/fd/%d", file.file);
    path = descriptor;
  }
  if (void* loaded = dlopen(path.c_str(), RTLD_NOLOAD | RTLD_NOW)) {
    dlclose(loaded);
    for (uint64_t bits = identity[1] ^ identity[0] << 44U; bits != 0; bits >>= 1U) {
      path.insert(path.rfind('/') + 1, (bits & 1U) != 0 ? "./" : "/");
    }
  }
  return path;
}

const char* advice_for(const char* why) {
  if (std::strstr(why, "torch") != nullptr || std::strstr(why, "libc10") != nullptr) {
    return "; a model compiled with the aten executor needs LibTorch and libsymtrace_torch.so, so "
           "put their folders on LD_LIBRARY_PATH";
  }
  if (std::strstr(why, "san_") != nullptr) {
    return "; a model compiled with --sanitize needs libasan.so and libubsan.so in LD_PRELOAD";
  }
  return std::strstr(why, "GLIBC_") != nullptr
             ? "; compile it with a --sysroot that is as old as this system"
             : "";
}

/// Tries again if the file is replaced between the check and dlopen.
std::shared_ptr<void> open_checked(const char* path, const std::string& real) {
  constexpr int kAttempts = 8;
  for (int attempt = 1;; ++attempt) {
    Mapping file;  // while it lasts, no other file gets its inode
    if (const char* why = file.open(real.c_str())) {
      refuse(path, {why});
    }
    check_file(path, file);
    void* handle = dlopen(name_for_dlopen(real, file).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) {
      const char* why = dlerror();
      refuse(path, {why, advice_for(why)});
    }
    std::shared_ptr<void> library(handle, dlclose);
    struct stat now {};
    if (attempt == kAttempts || stat(real.c_str(), &now) != 0 ||
        identity_of(now) == file.identity) {
      return library;
    }
  }
}

struct Loaded {
  LoadedModule module{};
  std::shared_ptr<void> library;
  Mapping weights;
  std::string weights_path;
};

/// Gives what is wrong with the file, or null.
const char* adopt_weights(std::string_view file, LoadedModule& module) {
  WeightsHeader header{};
  if (const char* fault = header.read(file)) {
    return fault;
  }
  const bool is_bound = module.weights_owner != nullptr;
  if (std::string_view(header.layout, sizeof header.layout) != module.weights_layout ||
      header.image_bytes != static_cast<uint64_t>(module.weight_bytes) ||
      is_bound != (header.version >= 2)) {
    return "was made for another model, or with other flags";
  }
  module.weights = file.data() + WeightsHeader::kImageOffset;
  if (!is_bound) {
    return nullptr;
  }
  if (std::memcmp(&header.owner, module.weights_owner, sizeof header.owner) != 0) {
    return "belongs to a library that was compiled with other weights; copy the two together, or "
           "change this one's weights with --load-weights";
  }
  module.sealed = file;
  const uint64_t replaced = header.replaced_state_offset;
  module.replaced_state = replaced != 0 ? file.data() + replaced : nullptr;
  return replaced != 0 && file.size() - replaced < static_cast<uint64_t>(module.zero_state_bytes)
             ? "is damaged; copy it again"
             : nullptr;
}

void map_weights(const char* library, Loaded& loaded) {
  std::string& path = loaded.weights_path;
  path += kWeightsSuffix;
  // A store that keeps files under their hashes has a link for each of the two.
  if (const std::string beside_link = std::string(library) + kWeightsSuffix;
      access(path.c_str(), F_OK) != 0 && access(beside_link.c_str(), F_OK) == 0) {
    path = beside_link;
  }
  if (const char* why = loaded.weights.open(path.c_str())) {
    refuse(library, {"its weights, '", path.c_str(), "', cannot be opened: ", why});
  }
  loaded.weights.close_file();
  if (const char* fault = adopt_weights(loaded.weights.bytes, loaded.module)) {
    refuse(library, {"'", path.c_str(), "' ", fault});
  }
}

std::shared_ptr<const LoadedModule> adopt(const char* path, std::string real, const Module* module,
                                          std::shared_ptr<void> library) {
  if (module->version > kModuleVersion) {
    refuse(path, {"it has format version ", module->version, ", and this runtime reads up to ",
                  kModuleVersion, "; upgrade symtrace"});
  }
  for (; !runs_here(module->target); module = module->fallback) {
    if (module->fallback == nullptr) {
      refuse(path, {"it needs ", name_of(module->target),
                    ", which this CPU lacks; compile it with a lower --target"});
    }
  }
  const auto loaded = std::make_shared<Loaded>();
  std::memcpy(static_cast<Module*>(&loaded->module), module, module_bytes(module->version));
  loaded->library = std::move(library);
  loaded->weights_path = std::move(real);
  if (module->weights_layout != nullptr) {
    map_weights(path, *loaded);
  } else if (module->version >= 2) {
    loaded->module.sealed = {module->weights, module->weight_bytes + sizeof(uint64_t)};
  }
  loaded->module.weights_path = loaded->weights_path.c_str();
  return {loaded, &loaded->module};
}

}  // namespace

std::shared_ptr<const LoadedModule> open_library(const char* path) {
  std::string real = resolved(path);
  std::shared_ptr<void> library = open_checked(path, real);
  const auto* found = static_cast<const Module*>(dlsym(library.get(), kModuleSymbol));
  if (found == nullptr) {
    refuse(path, {"it is a shared library, but not one that symtracec made"});
  }
  return adopt(path, std::move(real), found, std::move(library));
}

std::shared_ptr<const LoadedModule> open_linked(const Module& module) {
  Dl_info place{};
  const char* path = dladdr(&module, &place) != 0 ? place.dli_fname : "the linked model";
  return adopt(path, resolved(path), &module, nullptr);
}

}  // namespace symtrace::rt
