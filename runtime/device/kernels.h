// The one header that generated CUDA includes. NVRTC compiles every function here for the GPU.
#pragma once

#include "runtime/device/attention.h"
#include "runtime/device/movement.h"
#include "runtime/device/pages.h"
#include "runtime/device/product.h"
