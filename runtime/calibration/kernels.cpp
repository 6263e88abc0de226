#include "runtime/calibration/kernels.h"

namespace symtrace::rt::calibration {

extern "C" SYMTRACE_API const Kernels symtrace_calibration_kernels = {
    strided_product<float>, attention,  store_in_pages,
    paged_attention,        recurrence, round_with_feedback};

}  // namespace symtrace::rt::calibration
