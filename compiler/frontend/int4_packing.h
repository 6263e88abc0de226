// Decides for which kind of CPU PyTorch packed a model's 4-bit weights.
#pragma once

#include <cstdlib>

#include "compiler/frontend/frontend.h"
#include "compiler/support/text.h"

namespace symtrace {

/// The flag comes first, then what `symtrace.save` has `recorded`, then PyTorch's own variable.
/// The compiling machine proves nothing, so without those the packing stays empty.
inline ImportRequest with_int4_packing(ImportRequest request, const ImportOptions& options,
                                       const std::string& recorded = "") {
  const char* const variable = std::getenv("ATEN_CPU_CAPABILITY");
  for (const std::string& source :
       {options.int4_packing, recorded, std::string(variable != nullptr ? variable : "")}) {
    if (const std::string name = lowercase(trim(source)); !name.empty()) {
      request.int4_packing = name == "avx512" || name == "avx2" ? name : "default";
      break;
    }
  }
  return request;
}

}  // namespace symtrace
