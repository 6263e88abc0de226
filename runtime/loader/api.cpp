// The C interface: checks handles and pointers, and keeps exceptions in.
#include <symtrace/symtrace.h>

#include <algorithm>
#include <cstring>

#include "runtime/loader/context.h"
#include "runtime/loader/hooks.h"
#include "runtime/loader/integrity.h"
#include "runtime/loader/last_error.h"
#include "runtime/loader/library.h"
#include "runtime/platform/cpu_count.h"

namespace rt = symtrace::rt;

struct symtrace_model {
  std::shared_ptr<const rt::LoadedModule> module;
  const rt::Entry* entry = module->entries;
};

struct symtrace_context : rt::Context {
  using Context::Context;
};

namespace {

using rt::guarded;

symtrace_status invalid(rt::Pieces pieces) {
  return rt::fail(SYMTRACE_INVALID_ARGUMENT, pieces);
}

/// Either struct of options starts with its size, and then the number of threads.
symtrace_status copy_options(const void* given, void* options, size_t size, int32_t& threads,
                             const char* type) {
  using rt::kMostThreads;
  if (given != nullptr) {
    const size_t given_size = *static_cast<const size_t*>(given);
    if (given_size < sizeof given_size) {
      return invalid({"set struct_size to sizeof(", type, ")"});
    }
    const auto* bytes = static_cast<const char*>(given);
    for (size_t at = size; at < given_size; ++at) {
      if (bytes[at] != 0) {
        return invalid({"the options set a field that this runtime lacks; upgrade symtrace"});
      }
    }
    std::memcpy(options, given, std::min(given_size, size));
  }
  if (threads < 0 || threads > kMostThreads) {
    return invalid({"threads: got ", threads, ", expected 0 to ", kMostThreads});
  }
  threads = threads == 0 ? rt::available_cpus() : threads;
  return SYMTRACE_OK;
}

symtrace_status complete_options(const symtrace_context_options* given,
                                 symtrace_context_options& options) {
  if (const symtrace_status status = copy_options(given, &options, sizeof options, options.threads,
                                                  "symtrace_context_options")) {
    return status;
  }
  if (options.workspace_limit < 0) {
    return invalid({"workspace_limit: got ", options.workspace_limit, ", expected at least 0"});
  }
  if ((options.allocate == nullptr) != (options.deallocate == nullptr)) {
    return invalid({"set both allocate and deallocate, or neither"});
  }
  return SYMTRACE_OK;
}

/// Of a `path`, or else of a `linked` model.
symtrace_status load(const char* path, const void* linked, const symtrace_load_options* given,
                     symtrace_model** model) {
  if ((path == nullptr && linked == nullptr) || model == nullptr) {
    return invalid({"the path, the linked model or the place for the model is null"});
  }
  *model = nullptr;
  return guarded([&] {
    symtrace_load_options options{};
    const symtrace_status status =
        copy_options(given, &options, sizeof options, options.threads, "symtrace_load_options");
    if (status == SYMTRACE_OK) {
      *model = new symtrace_model{
          path != nullptr ? rt::open_library(path, options)
                          : rt::open_linked(*static_cast<const rt::Module*>(linked), options)};
    }
    return status;
  });
}

symtrace_status call(symtrace_context* context, rt::Context::Mode mode,
                     const symtrace_value* inputs, size_t input_count, symtrace_value* outputs,
                     size_t output_count, int64_t* workspace_bytes = nullptr) {
  if (context == nullptr || (inputs == nullptr && input_count > 0) ||
      (outputs == nullptr && output_count > 0)) {
    return invalid({"the context, the inputs or the outputs are null"});
  }
  return context->call(mode, inputs, input_count, outputs, output_count, workspace_bytes);
}

}  // namespace

const char* symtrace_last_error() {
  return rt::last_error();
}

void symtrace_hook_fail(symtrace_status status, const char* message) {
  if (message != rt::last_error()) {
    rt::fail(status, {message != nullptr ? message : "a hook failed"});
  }
  rt::set_hook_status(status);
}

symtrace_status symtrace_model_load(const char* path, symtrace_model** model) {
  return load(path, nullptr, nullptr, model);
}

symtrace_status symtrace_model_load_with(const char* path, const symtrace_load_options* options,
                                         symtrace_model** model) {
  return load(path, nullptr, options, model);
}

symtrace_status symtrace_model_load_linked(const void* linked, symtrace_model** model) {
  return load(nullptr, linked, nullptr, model);
}

symtrace_status symtrace_model_load_linked_with(const void* linked,
                                                const symtrace_load_options* options,
                                                symtrace_model** model) {
  return load(nullptr, linked, options, model);
}

symtrace_status symtrace_model_check(const symtrace_model* model) {
  if (model == nullptr) {
    return invalid({"the model is null"});
  }
  const rt::LoadedModule& module = *model->module;
  if (module.sealed.empty()) {
    return rt::fail(SYMTRACE_INVALID_MODEL,
                    {"the weights of '", module.library.path.c_str(),
                     "' have no checksum, since an older symtracec wrote them; compile it again"});
  }
  return guarded([&] {
    symtrace_status status = rt::check_unchanged(module);
    status = status != SYMTRACE_OK ? status : rt::check_code(module);
    return status != SYMTRACE_OK ? status : rt::check_weights(module, rt::available_cpus());
  });
}

symtrace_status symtrace_model_files(const symtrace_model* model, int descriptors[2]) {
  descriptors[0] = model->module->library.number;
  descriptors[1] = model->module->weights_file.number;
  return rt::check_unchanged(*model->module);
}

const char* symtrace_model_target(const symtrace_model* model) {
  return model != nullptr ? rt::name_of(model->module->target) : nullptr;
}

const char* symtrace_model_entry_name(const symtrace_model* model, size_t index) {
  return model != nullptr && index < model->module->entry_count ? model->module->entries[index].name
                                                                : nullptr;
}

symtrace_status symtrace_model_entry(const symtrace_model* model, const char* name,
                                     symtrace_model** entry) {
  if (model == nullptr || name == nullptr || entry == nullptr) {
    return invalid({"the model, the name or the place for the entry point is null"});
  }
  *entry = nullptr;
  return guarded([&] {
    *entry = new symtrace_model{model->module, &rt::find_entry(*model->module, name)};
  });
}

void symtrace_model_free(symtrace_model* model) {
  delete model;
}

const char* symtrace_model_manifest(const symtrace_model* model) {
  return model != nullptr ? model->module->manifest : nullptr;
}

size_t symtrace_model_input_count(const symtrace_model* model) {
  return model != nullptr ? model->entry->input_count : 0;
}

size_t symtrace_model_output_count(const symtrace_model* model) {
  return model != nullptr ? model->entry->output_count : 0;
}

const char* symtrace_model_input_name(const symtrace_model* model, size_t index) {
  return index < symtrace_model_input_count(model) ? model->entry->input_names[index] : nullptr;
}

const char* symtrace_model_output_name(const symtrace_model* model, size_t index) {
  return index < symtrace_model_output_count(model) ? model->entry->output_names[index] : nullptr;
}

symtrace_status symtrace_context_create(const symtrace_model* model,
                                        const symtrace_context_options* options,
                                        symtrace_context** context) {
  if (context != nullptr) {
    *context = nullptr;
  }
  if (model == nullptr || context == nullptr) {
    return invalid({"the model or the place for the context is null"});
  }
  return guarded([&] {
    symtrace_context_options complete{};
    if (const symtrace_status status = complete_options(options, complete)) {
      return status;
    }
    auto created = std::make_unique<symtrace_context>(model->module, *model->entry, complete);
    const symtrace_status status = created->reset_state();
    *context = status == SYMTRACE_OK ? created.release() : nullptr;
    return status;
  });
}

void symtrace_context_free(symtrace_context* context) {
  delete context;
}

symtrace_status symtrace_context_reset(symtrace_context* context) {
  return context != nullptr ? context->reset_state() : invalid({"the context is null"});
}

symtrace_status symtrace_context_select(symtrace_context* context, const char* name) {
  return context != nullptr && name != nullptr ? context->select(name)
                                               : invalid({"the context or the name is null"});
}

void* symtrace_context_state(symtrace_context* context, size_t* bytes) {
  if (bytes != nullptr) {
    *bytes = context != nullptr ? static_cast<size_t>(context->state_bytes()) : 0;
  }
  return context != nullptr ? context->state() : nullptr;
}

symtrace_status symtrace_context_seed(symtrace_context* context, uint64_t seed) {
  return context != nullptr ? context->seed(seed) : invalid({"the context is null"});
}

symtrace_status symtrace_context_set_stream(symtrace_context* context, void* stream) {
  return context != nullptr ? context->set_stream(stream) : invalid({"the context is null"});
}

symtrace_status symtrace_context_trim(symtrace_context* context) {
  return context != nullptr ? context->trim() : invalid({"the context is null"});
}

void symtrace_context_inspect(symtrace_context* context, rt::Inspector inspector, void* user) {
  if (context != nullptr) {
    context->inspect(inspector, user);
  }
}

int symtrace_context_cancel(symtrace_context* context) {
  return static_cast<int>(context != nullptr && context->cancel());
}

symtrace_status symtrace_context_set_timeout(symtrace_context* context, double seconds) {
  constexpr double kCentury = 3.2e9;  // in nanoseconds it still fits
  if (context == nullptr) {
    return invalid({"the context is null"});
  }
  if (!(seconds >= 0)) {
    return invalid({"timeout: got ", seconds, ", expected at least 0 seconds"});
  }
  context->set_timeout(seconds == 0 ? 0
                                    : static_cast<int64_t>(std::min(seconds, kCentury) * 1e9) + 1);
  return SYMTRACE_OK;
}

symtrace_status symtrace_run(symtrace_context* context, const symtrace_value* inputs,
                             size_t input_count, symtrace_value* outputs, size_t output_count) {
  return call(context, rt::Context::Mode::Run, inputs, input_count, outputs, output_count);
}

symtrace_status symtrace_run_into(symtrace_context* context, const symtrace_value* inputs,
                                  size_t input_count, symtrace_value* outputs,
                                  size_t output_count) {
  return call(context, rt::Context::Mode::RunInto, inputs, input_count, outputs, output_count);
}

symtrace_status symtrace_query(symtrace_context* context, const symtrace_value* inputs,
                               size_t input_count, symtrace_value* outputs, size_t output_count,
                               int64_t* workspace_bytes) {
  return call(context, rt::Context::Mode::Query, inputs, input_count, outputs, output_count,
              workspace_bytes);
}

size_t symtrace_model_variant_count(const symtrace_model* model) {
  return model != nullptr ? model->entry->variant_count : 0;
}

uint64_t symtrace_context_variant_hits(const symtrace_context* context, size_t variant) {
  return context != nullptr ? context->hits(variant) : 0;
}

symtrace_status symtrace_explain(symtrace_context* context, const symtrace_value* inputs,
                                 size_t input_count, size_t* variant, const char** why) {
  if (context == nullptr || (inputs == nullptr && input_count > 0) || variant == nullptr ||
      why == nullptr) {
    return invalid({"the context, the inputs or the place for an answer is null"});
  }
  *why = rt::last_error();
  return guarded([&] { return context->explain(inputs, input_count, variant); });
}

void symtrace_value_release(symtrace_value* value) {
  if (value == nullptr) {
    return;
  }
  rt::release_output(value->owner);
  *value = {};
}
