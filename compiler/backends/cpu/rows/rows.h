// The CPU's rows of the kernel table, a file for each family.
#pragma once

#include "compiler/plan/kernel_table.h"

namespace symtrace {

KernelRows product_rows();
KernelRows convolution_rows();
KernelRows attention_rows();
KernelRows resampling_rows();
KernelRows ordering_rows();
KernelRows scatter_rows();
KernelRows transform_rows();

}  // namespace symtrace
