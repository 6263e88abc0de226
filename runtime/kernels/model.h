// The one header that the generated code of a CPU model includes.
#pragma once

#include "runtime/kernels/kernels.h"
#include "runtime/model/aten.h"
#include "runtime/model/call.h"
#include "runtime/model/linkage.h"
#include "runtime/model/loops.h"
#include "runtime/model/memory.h"
#include "runtime/model/sequential.h"
#include "runtime/model/workers.h"
#include "runtime/reference/reference.h"
