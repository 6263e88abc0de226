#include <symtrace/tasks.h>

#include "runtime/tasks/api/handle.h"
#include "runtime/tasks/base/failure.h"

using namespace symtrace::tasks;

symtrace_status symtrace_pretrained_open(const char* folder,
                                         const symtrace_pretrained_options* options,
                                         symtrace_pretrained** model) {
  return guarded([&] {
    FolderOptions chosen;
    if (options != nullptr) {
      chosen = {options->threads, options->skips_check == 0, options->cache_bytes,
                options->library != nullptr ? options->library : "",
                options->description != nullptr ? options->description : ""};
    }
    *model = new symtrace_pretrained{std::make_shared<Folder>(folder, chosen)};
  });
}

void symtrace_pretrained_free(symtrace_pretrained* model) {
  delete model;
}
