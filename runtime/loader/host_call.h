// The loader's side of one call: the Host that the model gets, with its threads and its hooks.
#pragma once

#include "runtime/common/inspection.h"
#include "runtime/loader/outputs.h"
#include "runtime/loader/stop.h"
#include "runtime/loader/thread_pool.h"
#include "runtime/loader/workspace.h"

namespace symtrace::rt {

struct Inspection {
  Inspector inspector = nullptr;
  void* user = nullptr;
};

struct HostCall {
  /// Fills in all the functions of `host`, and what they need.
  void serve(Host& host);

  const symtrace_context_options& options;
  const Inspection& inspection;
  cuda::Session* gpu;
  Workspace& workspace;
  Outputs& outputs;
  Team& team;
  Stopper stopper;
  /// A library of version 1 does not say when it starts to write.
  bool reports_progress;
  bool is_in_tasks = false;
};

}  // namespace symtrace::rt
