#include "runtime/loader/cuda/program.h"

#include <cstdio>
#include <cstring>
#include <forward_list>
#include <mutex>
#include <span>

#include "runtime/common/fork_safe_mutex.h"

namespace symtrace::rt::cuda {
namespace {

/// Machine code runs on later chips of its own generation. Any is better than PTX.
const gpu::Image& choose_image(const gpu::Code& code, const Gpu& gpu) {
  const int own = gpu.architecture();
  const auto merit = [](const gpu::Image& image) {
    return std::pair(-image.is_ptx, image.architecture);
  };
  const gpu::Image* best = nullptr;
  char offered[256];
  Message list(offered, sizeof offered);
  for (const gpu::Image& image : std::span(code.images, code.image_count)) {
    if (image.is_ptx == 0) {
      list.append({*offered == '\0' ? "sm_" : ", sm_", image.architecture});
    }
    if (image.architecture <= own && (image.is_ptx != 0 || image.architecture / 10 == own / 10) &&
        (best == nullptr || merit(*best) < merit(image))) {
      best = &image;
    }
  }
  if (best == nullptr) {
    constexpr int kOldest = 80;
    throw Failure(SYMTRACE_INVALID_MODEL,
                  {"CUDA device ", gpu.ordinal(), " is sm_", own,
                   ", which is too old for a model compiled for ", offered,
                   own < kOldest ? "; symtrace needs sm_80 or later" : "; add it to --cuda-arch"});
  }
  return *best;
}

/// Machine code needs a driver of the major version of the NVRTC that made it, and PTX one of the
/// minor version too. NVRTC heads the PTX, which is the last image, with its release.
void check_driver(const gpu::Code& code, const gpu::Image& image) {
  const char* release =
      std::strstr(static_cast<const char*>(code.images[code.image_count - 1].data), "release ");
  int major = 0;
  int minor = 0;
  if (release != nullptr) {
    std::sscanf(release, "release %d.%d", &major, &minor);
  }
  minor = image.is_ptx != 0 ? minor : 0;
  if (const int version = driver_version(); version < 1000 * major + 10 * minor) {
    throw Failure(SYMTRACE_INVALID_MODEL,
                  {"NVIDIA's driver supports CUDA ", version / 1000, ".", version % 1000 / 10,
                   ", and the model's kernels need ", major, ".", minor,
                   "; update the driver, or compile with an older NVRTC",
                   image.is_ptx != 0 ? ", or add this GPU to --cuda-arch" : ""});
  }
}

}  // namespace

Gpu::Gpu(int ordinal) : ordinal_(ordinal) {
  int count = 0;
  driver().count_devices(&count);
  if (ordinal < 0 || ordinal >= count) {
    throw Failure(SYMTRACE_INVALID_ARGUMENT,
                  {"device: got ", ordinal, ", expected 0 to ", count - 1});
  }
  driver().get_device(&device_, ordinal);
  driver().retain_context(&context_, device_);
}

Gpu::~Gpu() {
  if (!is_forked()) {
    driver().release_context.unchecked(device_);
  }
}

Gpu::Current::Current(const Gpu& gpu)
    : status_(is_forked() ? kNotInitialized : driver().push_context.unchecked(gpu.context_)) {}

Gpu::Current::~Current() {
  if (Handle popped = nullptr; status_ == 0) {
    driver().pop_context.unchecked(&popped);
  }
}

void Gpu::Current::check() const {
  refuse_if_forked();
  const auto& push = driver().push_context;
  check_status(status_, push.symbol, push.describe);
}

int Gpu::architecture() const {
  int major = 0;
  int minor = 0;
  driver().get_attribute(&major, kMajorVersion, device_);
  driver().get_attribute(&minor, kMinorVersion, device_);
  return 10 * major + minor;
}

void* Gpu::try_allocate(size_t bytes) const {
  const auto& allocate = driver().allocate;
  uint64_t address = 0;
  const int status = allocate.unchecked(&address, bytes);
  check_status(status == kOutOfMemory ? 0 : status, allocate.symbol, allocate.describe);
  return status == 0 ? reinterpret_cast<void*>(address) : nullptr;
}

void Gpu::free(void* memory) const {
  if (const Current current(*this); !is_forked()) {
    driver().wait_for_context.unchecked();
    driver().free.unchecked(address_of(memory));
  }
}

void throw_out_of_memory(int64_t bytes, const char* purpose) {
  throw Failure(SYMTRACE_OUT_OF_MEMORY,
                {"cannot allocate ", bytes, " bytes of ", purpose, " on the GPU"});
}

std::shared_ptr<void> Gpu::allocate(int64_t bytes, const char* purpose) const {
  void* memory = try_allocate(static_cast<size_t>(std::max(bytes, kAlignment)));
  if (memory == nullptr) {
    throw_out_of_memory(bytes, purpose);
  }
  return {memory, [gpu = shared_from_this()](void* each) { gpu->free(each); }};
}

Program::Program(const Module& module, int ordinal) : gpu_(std::make_shared<Gpu>(ordinal)) {
  const gpu::Code& code = *module.gpu;
  const Gpu::Current current(*gpu_);
  current.check();
  const gpu::Image& image = choose_image(code, *gpu_);
  check_driver(code, image);
  Owned loaded = create(driver().load_module, driver().unload_module, image.data);
  for (const gpu::Kernel& kernel : std::span(code.kernels, code.kernel_count)) {
    Handle function = nullptr;
    driver().get_function(&function, loaded.get(), kernel.name);
    if (kernel.shared_bytes > 0) {
      driver().set_attribute(function, kDynamicSharedBytes, static_cast<int>(kernel.shared_bytes));
    }
    kernels_.push_back({function, kernel.threads, kernel.shared_bytes});
  }
  weights_ = gpu_->allocate(module.weight_bytes, "weights");
  if (module.weight_bytes > 0) {
    driver().copy(address_of(weights_.get()), address_of(module.weights), module.weight_bytes,
                  nullptr);
    driver().wait_for_stream(nullptr);
  }
  module_ = std::move(loaded);
}

Program::~Program() {
  const Gpu::Current current(*gpu_);
  weights_.reset();  // which waits for the kernels
  module_.reset();
}

void Program::launch(size_t kernel, int64_t blocks, const void* arguments, Handle stream) const {
  const auto& [function, threads, shared_bytes] = kernels_[kernel];
  void* parameters[] = {const_cast<void*>(arguments)};
  driver().launch(function, static_cast<unsigned>(blocks), 1, 1, threads, 1, 1, shared_bytes,
                  stream, parameters, nullptr);
}

std::shared_ptr<const Program> share_program(const Module& module, int ordinal) {
  // A context that holds a program keeps its library loaded, so no live key is ever reused.
  struct Shared {
    const gpu::Code* code;
    const void* weights;
    int ordinal;
    std::weak_ptr<const Program> program;
  };
  static std::forward_list<Shared> all;
  static Mutex mutex;
  refuse_if_forked();  // and so the lock may be one that a thread of the parent held
  const std::lock_guard lock(mutex);
  all.remove_if([](const Shared& each) { return each.program.expired(); });
  for (const Shared& each : all) {
    if (each.code == module.gpu && each.weights == module.weights && each.ordinal == ordinal) {
      if (std::shared_ptr<const Program> program = each.program.lock()) {
        return program;
      }
    }
  }
  std::shared_ptr<const Program> program = std::make_shared<Program>(module, ordinal);
  all.push_front({module.gpu, module.weights, ordinal, program});
  return program;
}

}  // namespace symtrace::rt::cuda
