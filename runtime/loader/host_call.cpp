#include "runtime/loader/host_call.h"

#include "runtime/loader/hooks.h"
#include "runtime/loader/last_error.h"

namespace symtrace::rt {
namespace {

HostCall& call_of(void* self) {
  return *static_cast<HostCall*>(self);
}

void run_job(void* self, int32_t threads, int64_t count, symtrace_task task, void* closure) {
  HostCall& call = call_of(self);
  if (call.is_in_tasks) {
    for (int64_t index = 0; index < count; ++index) {
      task(closure, index, 0);
    }
    return;
  }
  const symtrace_context_options& options = call.options;
  StoppableTasks tasks{call.stopper.sign(), task, closure};
  symtrace_status status = SYMTRACE_OK;
  call.is_in_tasks = true;
  if (options.parallel_for != nullptr) {
    status = call_hook("parallel_for", [&] {
      options.parallel_for(options.user, count, StoppableTasks::run, &tasks);
    });
  } else {
    call.team.run(threads, count, StoppableTasks::run, &tasks, &tasks.sign);
  }
  call.is_in_tasks = false;
  if (status != SYMTRACE_OK) {
    call.stopper.stop(status);
  }
  call.stopper.stop_if_due();  // tasks may have been left out, or left half done
}

[[gnu::cold]] void on_step(void* self, const symtrace_step* step) {
  HostCall& call = call_of(self);
  const symtrace_context_options& options = call.options;
  const bool is_result = step != nullptr && step->operations == StepResult::kIsResult;
  if (is_result && call.inspection.inspector != nullptr) {
    call.inspection.inspector(call.inspection.user, reinterpret_cast<const StepResult*>(step));
  }
  if (is_result || options.on_step == nullptr) {
    return;
  }
  if (call.gpu != nullptr) {
    call.gpu->drain();
  }
  if (const symtrace_status status =
          call_hook("on_step", [&] { options.on_step(options.user, step); })) {
    call.stopper.stop(status);
  }
}

symtrace_status reserve(void* self, int64_t bytes, void** memory) {
  HostCall& call = call_of(self);
  const symtrace_status status = call.workspace.reserve(bytes, memory);
  if (!call.reports_progress && status == SYMTRACE_OK) {
    call.stopper.progress()->has_written = 1;
  }
  return status;
}

}  // namespace

void HostCall::serve(Host& host) {
  host.self = this;
  host.parallel_for = [](void* self, int64_t count, symtrace_task task, void* closure) {
    run_job(self, call_of(self).options.threads, count, task, closure);
  };
  host.run_job = run_job;
  host.workspace = reserve;
  host.allocate = [](void* self, int64_t bytes, void** memory) {
    return call_of(self).workspace.allocate(bytes, memory);
  };
  host.release = [](void* self, void* memory) { call_of(self).workspace.release(memory); };
  host.output = [](void* self, size_t index, DLDataType dtype, int32_t rank, const int64_t* shape) {
    return call_of(self).outputs.make(index, dtype, rank, shape);
  };
  host.on_step = options.on_step != nullptr || inspection.inspector != nullptr ? on_step : nullptr;
  host.message = last_error();
  host.message_capacity = kMessageCapacity;
  host.workers = options.threads;
  host.device = gpu != nullptr ? &gpu->device() : nullptr;
  host.may_stop = may_stop;
  host.progress = stopper.progress();
}

}  // namespace symtrace::rt
