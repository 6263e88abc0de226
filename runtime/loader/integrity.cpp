#include "runtime/loader/integrity.h"

#include "runtime/common/checksum.h"
#include "runtime/common/library_file.h"
#include "runtime/loader/last_error.h"
#include "runtime/loader/thread_pool.h"

namespace symtrace::rt {
namespace {

symtrace_status damaged(const char* what, const OpenFile& file) {
  return fail(SYMTRACE_INVALID_MODEL,
              {"the ", what, " in '", file.path.c_str(),
               "' are damaged: they do not match their checksum; copy the file again"});
}

/// Both files still have their size.
bool is_as_loaded(const LoadedModule& module) {
  // Emptying a library undoes its relocations, even if the same bytes are then written to it.
  return !module.sealed.empty() && module.original->manifest == module.manifest &&
         std::memcmp(module.sealed.end() - kSealBytes, &module.seal, kSealBytes) == 0 &&
         check_code(module) == SYMTRACE_OK && check_weights(module, 1) == SYMTRACE_OK;
}

}  // namespace

uint64_t code_seal_of(std::string_view library) {
  const LibraryFile file{library};
  uint64_t seal = 0;
  const uint64_t offset = file.code_seal_offset();
  return offset != 0 && file.read(offset, seal) ? seal : 0;
}

symtrace_status check_code(const LoadedModule& module) {
  if (module.code_seal == 0) {
    return SYMTRACE_OK;
  }
  const std::string_view bytes = map_file(module.library.number, module.library.opened.size);
  const bool is_whole = checksum_of_code(bytes) == module.code_seal;
  unmap_file(bytes);
  if (bytes.empty()) {
    return fail(SYMTRACE_OUT_OF_MEMORY, {"out of memory"});
  }
  return is_whole ? SYMTRACE_OK : damaged("code and constants", module.library);
}

symtrace_status check_weights(const LoadedModule& module, int32_t threads) {
  const Sharing sharing{threads, pool_parallel_for};
  return module.sealed.empty() || is_intact(module.sealed, module.seal_version, sharing)
             ? SYMTRACE_OK
             : damaged("weights",
                       module.weights_layout != nullptr ? module.weights_file : module.library);
}

symtrace_status check_unchanged(const LoadedModule& module) {
  const OpenFile* files[] = {&module.library, &module.weights_file};
  const OpenFile* changed = nullptr;
  int64_t times[2];
  bool has_sizes = true;
  for (int index = 0; index < 2; ++index) {
    const FileStamp now = files[index]->now();
    times[index] = now.modified;
    if (now.size != files[index]->opened.size || now.modified != files[index]->accepted) {
      changed = files[index];
      has_sizes = has_sizes && now.size == changed->opened.size;
    }
  }
  if (changed == nullptr) {
    return SYMTRACE_OK;
  }
  if (!has_sizes || !is_as_loaded(module)) {
    return fail(SYMTRACE_INVALID_MODEL,
                {"'", changed->path.c_str(),
                 "' was overwritten while it was loaded; free the model and load it again. To "
                 "replace a file that is in use, rename a new one over it"});
  }
  files[0]->accepted = times[0];
  files[1]->accepted = times[1];
  return SYMTRACE_OK;
}

}  // namespace symtrace::rt
