// Apart from the rest of the library's code, which is built for size and not for speed.
#include "runtime/common/checksum.h"

#include "runtime/loader/last_error.h"
#include "runtime/loader/library.h"

namespace symtrace::rt {

symtrace_status check_weights(const LoadedModule& module) {
  if (!module.sealed.empty() && is_intact(module.sealed)) {
    return SYMTRACE_OK;
  }
  return fail(
      SYMTRACE_INVALID_MODEL,
      {"the weights in '", module.weights_path,
       module.sealed.empty()
           ? "' have no checksum, since an older symtracec wrote them; compile the model again"
           : "' are damaged: they do not match their checksum; copy the file again"});
}

}  // namespace symtrace::rt
