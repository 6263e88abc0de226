// The entry to every call, and the driver's devices and contexts.
#include "tests/emulator/emulator.h"

#include <unistd.h>

#include <cstdio>

namespace emulator {

void insist(bool condition, const char* rule, CUresult status) {
  if (!condition) {
    std::fprintf(stderr, "emulator: %s\n", rule);
    ++value("violations");
    throw Refusal{status};
  }
}

int64_t& value(const std::string& name) {
  static auto& values = *new std::map<std::string, int64_t>{
      {"architecture", 80},     {"driver_version", 13000}, {"devices", 2},
      {"cudnn_version", 91900}, {"has_dnn_engines", 1},    {"free_bytes", int64_t{8} << 30}};
  return values[name];
}

int& context_depth() {
  thread_local int depth = 0;
  return depth;
}

CUresult enter(const char* name, const std::function<void()>& body, bool needs_context) {
  static auto& mutex = *new std::mutex;
  const std::lock_guard turn(mutex);
  ++value(name);
  try {
    // What cleans up has nobody to report to, so it is not made to fail.
    const std::string call = name;
    const bool cleans_up = call.find("Destroy") != std::string::npos ||
                           call.find("Free") != std::string::npos || call.starts_with("cuCtx") ||
                           call == "cuModuleUnload" || call == "cuStreamEndCapture" ||
                           call.find("Release") != std::string::npos;
    if (!cleans_up && --value("calls_until_failure") == 0) {
      return CUDA_ERROR_UNKNOWN;
    }
    if (value("process") != 0 && value("process") != getpid()) {
      insist(call == "cuInit", "a forked child calls CUDA", CUDA_ERROR_NOT_INITIALIZED);
      return CUDA_ERROR_NOT_INITIALIZED;
    }
    insist(!needs_context || context_depth() > 0, "no context is current",
           CUDA_ERROR_INVALID_CONTEXT);
    body();
    return CUDA_SUCCESS;
  } catch (const Refusal& refusal) {
    return refusal.status;
  }
}

}  // namespace emulator

using namespace emulator;

extern "C" int64_t* emulator_value(const char* name) {
  return &value(name);
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_UNKNOWN ? "unknown error" : "the emulator refused the call";
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
  const auto start = [&] {
    insist(flags == 0, "cuInit takes no flags");
    value("process") = getpid();
  };
  return enter(__func__, start, false);
}

CUresult cuDriverGetVersion(int* version) {
  return enter(
      __func__, [&] { *version = static_cast<int>(value("driver_version")); }, false);
}

CUresult cuDeviceGetCount(int* count) {
  return enter(
      __func__, [&] { *count = static_cast<int>(value("devices")); }, false);
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return enter(
      __func__, [&] { insist((*device = ordinal) < value("devices"), "no such device"); }, false);
}

CUresult cuDeviceGetAttribute(int* answer, CUdevice_attribute attribute, CUdevice /*device*/) {
  const auto read = [&] {
    const bool is_major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    insist(is_major || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
           "an attribute that is not emulated");
    *answer = static_cast<int>(is_major ? value("architecture") / 10 : value("architecture") % 10);
  };
  return enter(__func__, read, false);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  return enter(
      __func__, [&] { *context = reinterpret_cast<CUcontext>(&++value("live")); }, false);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice /*device*/) {
  return enter(
      __func__, [] { --value("live"); }, false);
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return enter(
      __func__, [&] { context_depth() += context != nullptr ? 1 : 0; }, false);
}

CUresult cuCtxPopCurrent(CUcontext* /*context*/) {
  return enter(__func__, [] { --context_depth(); });
}
