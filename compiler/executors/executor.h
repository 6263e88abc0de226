// All that an executor outside the compiler needs.
#pragma once

#include "compiler/backends/executors.h"
