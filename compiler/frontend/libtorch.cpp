#include "compiler/frontend/libtorch.h"

#include <dlfcn.h>

#include <nlohmann/json.hpp>

#include "compiler/support/error.h"
#include "compiler/support/files.h"
#include "runtime/common/aten.h"

namespace symtrace {

LibTorch::LibTorch(std::string_view feature) {
  const std::filesystem::path path = support_folder() / rt::aten::kModuleFile;
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) {
    throw SystemError(
        "{} needs LibTorch, and symtrace's module for it cannot be loaded ({}). Build it with "
        "'make dev', or give CMake -DSYMTRACE_LIBTORCH=FOLDER, the folder that holds LibTorch's "
        "lib and include",
        feature, dlerror());
  }
  ask_ = reinterpret_cast<decltype(ask_)>(dlsym(module, "symtrace_torch_ask"));
  if (ask_ == nullptr) {
    throw SystemError("'{}' is not symtrace's module; build it again", path.string());
  }
}

const LibTorch& LibTorch::instance(std::string_view feature) {
  static const LibTorch loaded(feature);
  return loaded;
}

nlohmann::json LibTorch::ask(const nlohmann::json& question) const {
  return nlohmann::json::parse(
      ask_(question.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace).c_str()));
}

void LibTorch::load_library(const std::filesystem::path& path) const {
  // The dynamic linker has no escape for these, here or when it loads the compiled model.
  for (const std::string_view token :
       {"$LIB", "${LIB}", "$ORIGIN", "${ORIGIN}", "$PLATFORM", "${PLATFORM}"}) {
    if (std::filesystem::absolute(path).string().find(token) != std::string::npos) {
      throw BadInput(
          "--load-library '{}': the dynamic linker would replace {} in its path; move it",
          path.string(), token);
    }
  }
  if (dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL) == nullptr) {
    throw BadInput("--load-library: {}", dlerror());
  }
}

}  // namespace symtrace
