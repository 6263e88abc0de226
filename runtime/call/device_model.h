// The one header that the generated host code of a CUDA model includes.
#pragma once

#include "runtime/call/arena.h"
#include "runtime/call/device_call.h"
#include "runtime/call/linkage.h"
