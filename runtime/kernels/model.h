// What the generated code of every CPU model includes. Each kernel that it calls adds its header.
#pragma once

#include "runtime/call/arena.h"
#include "runtime/call/call.h"
#include "runtime/call/linkage.h"
#include "runtime/common/aten.h"
#include "runtime/common/inspection.h"
#include "runtime/kernels/checks/range.h"
#include "runtime/kernels/operands.h"
#include "runtime/reference/reference.h"
#include "runtime/simd/loops.h"
#include "runtime/threads/workers.h"
