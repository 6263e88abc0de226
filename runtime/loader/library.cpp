#include "runtime/loader/library.h"

#include <dlfcn.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <forward_list>
#include <span>
#include <string>

#include "runtime/common/checksum.h"
#include "runtime/common/fork_safe_mutex.h"
#include "runtime/common/library_file.h"
#include "runtime/loader/integrity.h"
#include "runtime/loader/last_error.h"
#include "runtime/loader/weights.h"
#include "runtime/platform/huge_pages.h"

namespace symtrace::rt {
namespace {

[[noreturn]] void refuse(const char* path, Pieces why) {
  new_error().append({"cannot load '", path, "': "}).append(why);
  throw Failure(SYMTRACE_INVALID_MODEL);
}

void insist(symtrace_status status) {
  if (status != SYMTRACE_OK) {
    throw Failure(status);
  }
}

/// dlopen maps a truncated library without complaint, and the process dies on the first touch.
void check_file(const char* path, const LibraryFile& file) {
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
std::string name_for_dlopen(const OpenFile& file) {
  const FileStamp& stamp = file.opened;
  std::string path = file.path;
  // It would put other folders for $LIB and $ORIGIN, which cannot be escaped, and would search for
  // a name with no folder.
  if (path.find('$') != std::string::npos || path.find('/') == std::string::npos) {
    char descriptor[32];
    std::snprintf(descriptor, sizeof descriptor, "/proc/self/fd/%d", file.number);
    path = descriptor;
  }
  if (void* loaded = dlopen(path.c_str(), RTLD_NOLOAD | RTLD_NOW)) {
    dlclose(loaded);
    const char* name = std::strrchr(path.c_str(), '/') + 1;
    std::string spelled(path.c_str(), name);
    for (uint64_t bits = stamp.inode ^ stamp.device << 44U ^ stamp.modified; bits != 0;
         bits >>= 1U) {
      spelled.append((bits & 1U) != 0 ? "./" : "/");
    }
    return spelled.append(name);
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

/// dlopen would hand back a library that is loaded already, even if its file has been overwritten
/// since. So this refuses that file, and else remembers the new `module`.
void admit(const std::shared_ptr<LoadedModule>& module) {
  struct Known {
    FileStamp stamp;
    std::weak_ptr<const LoadedModule> module;
  };
  static auto& mutex = *new ForkSafeMutex<Known>;  // a thread may load while the process exits
  static auto& all = *new std::forward_list<Known>;
  const FileStamp& stamp = module->library.opened;
  std::shared_ptr<const LoadedModule> older;
  {
    const std::lock_guard turn(mutex);
    for (auto before = all.before_begin(); std::next(before) != all.end();) {
      const Known& each = *std::next(before);
      if (each.module.expired()) {
        all.erase_after(before);
        continue;
      }
      if (!older && each.stamp.is_same_file(stamp) && each.stamp.modified != stamp.modified) {
        older = each.module.lock();
      }
      ++before;
    }
    all.push_front({stamp, module});
  }
  insist(older ? check_unchanged(*older) : SYMTRACE_OK);
}

void open_handle(const char* path, const symtrace_load_options& options, LoadedModule& loaded) {
  check_file(path, {loaded.library.bytes});
  loaded.code_seal = code_seal_of(loaded.library.bytes);
  loaded.library.unmap();
  insist(options.skips_check == 0 ? check_code(loaded) : SYMTRACE_OK);
  void* handle = dlopen(name_for_dlopen(loaded.library).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    const char* why = dlerror();
    refuse(path, {why, advice_for(why)});
  }
  loaded.handle = std::shared_ptr<void>(handle, dlclose);
}

void adopt(const char* path, const Module* module, LoadedModule& loaded) {
  if (module == nullptr) {
    refuse(path, {"it is a shared library, but not one that symtracec made"});
  }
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
  std::memcpy(static_cast<Module*>(&loaded), module, module_bytes(module->version));
  loaded.original = module;
  loaded.own_entries.reset(new Entry[module->entry_count]);
  loaded.entries = loaded.own_entries.get();
  std::copy_n(module->entries, module->entry_count, loaded.own_entries.get());
  if (module->weights_layout != nullptr) {
    map_weights(path, loaded);
  } else if (module->version >= 2) {
    loaded.sealed = {module->weights, module->weight_bytes + kSealBytes};
    loaded.seal_version = module->version;
  }
  if (!loaded.sealed.empty()) {
    std::memcpy(&loaded.seal, loaded.sealed.end() - kSealBytes, kSealBytes);
  }
}

/// Gives null if it `may_retry`, and a compile has replaced the library in the meantime. Until then
/// the weights of the old one can be found, so the two are always a pair.
std::shared_ptr<LoadedModule> try_to_open(const char* path, const symtrace_load_options& options,
                                          bool may_retry) {
  auto loaded = std::make_shared<LoadedModule>();
  loaded->library.path = resolved(path);
  if (const char* why = loaded->library.open()) {
    refuse(path, {why});
  }
  const auto is_replaced = [&] {
    const FileStamp now = stamp_of(path);
    return may_retry && now.inode != 0 && !now.is_same_file(loaded->library.opened);
  };
  try {
    admit(loaded);
    open_handle(path, options, *loaded);
    if (is_replaced()) {  // dlopen may have met the new file
      return nullptr;
    }
    adopt(path, static_cast<const Module*>(dlsym(loaded->handle.get(), kModuleSymbol)), *loaded);
  } catch (const Failure&) {
    if (is_replaced()) {
      return nullptr;
    }
    throw;
  }
  return loaded;
}

void take_in_weights(const LoadedModule& loaded, const symtrace_load_options& options) {
  ask_for_huge_pages(loaded.sealed.data(), std::ssize(loaded.sealed));
  if (options.skips_check == 0) {
    insist(check_weights(loaded, options.threads));
    gather_into_huge_pages(loaded.sealed.data(), std::ssize(loaded.sealed));
  }
}

}  // namespace

std::shared_ptr<const LoadedModule> open_library(const char* path,
                                                 const symtrace_load_options& options) {
  constexpr int kAttempts = 64;
  std::shared_ptr<const LoadedModule> loaded;
  for (int attempt = 1; !loaded; ++attempt) {
    loaded = try_to_open(path, options, attempt < kAttempts);
  }
  take_in_weights(*loaded, options);
  return loaded;
}

std::shared_ptr<const LoadedModule> open_linked(const Module& module,
                                                const symtrace_load_options& options) {
  Dl_info place{};
  const char* path = dladdr(&module, &place) != 0 ? place.dli_fname : "the linked model";
  auto loaded = std::make_shared<LoadedModule>();
  loaded->library.path = resolved(path);
  adopt(path, &module, *loaded);
  take_in_weights(*loaded, options);
  return loaded;
}

const Entry& find_entry(const Module& module, const char* name) {
  std::string names;
  for (const Entry& entry : std::span(module.entries, module.entry_count)) {
    if (std::strcmp(entry.name, name) == 0) {
      return entry;
    }
    names.append(names.empty() ? "" : ", ").append(entry.name);
  }
  throw Failure(SYMTRACE_INVALID_ARGUMENT,
                {"the model has no entry point '", name, "'; it has ", names.c_str()});
}

}  // namespace symtrace::rt
