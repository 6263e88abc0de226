// Decides which variants of a model to compile, and lowers each.
#pragma once

#include "compiler/driver/pipeline.h"

namespace symtrace {

/// One variant for each specialization, and then the general one. Where an executor's claims come
/// with checks, a further variant does without that executor, if the others can.
EntryPoint lower_variants(const Importer& importer, const Executors& executors,
                          const CompileOptions& options, Calibration* calibration);

}  // namespace symtrace
