// NVRTC, modules and launches. An image is a shared library that g++ made from the CUDA source.
#include <dlfcn.h>
#include <nvrtc.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "tests/emulator/emulator.h"

namespace {

namespace fs = std::filesystem;

struct ImageHeader {
  char magic[48] = "// Emulated tools, release 12.4, V12.4";
  int64_t architecture = 0;
  int64_t is_ptx = 0;
  size_t bytes = 0;
};

constexpr int kArchitectures[] = {80, 86, 89, 90, 100, 120};

struct Folder {
  Folder() {
    std::string name = fs::temp_directory_path() / "emulator.XXXXXX";
    path = mkdtemp(name.data());
  }
  ~Folder() { fs::remove_all(path); }
  fs::path path;
};

std::string read_file(const fs::path& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

std::string shell_word(const std::string& text) {
  std::string word = "'";
  for (const char letter : text) {
    word += letter == '\'' ? "'\\''" : std::string(1, letter);
  }
  return word + "'";
}

}  // namespace

struct _nvrtcProgram {
  std::string source;
  std::string log;
  std::string library;
  int architecture = 0;

  nvrtcResult size(size_t* bytes) const {
    *bytes = sizeof(ImageHeader) + library.size();
    return NVRTC_SUCCESS;
  }
  nvrtcResult copy(char* image, bool is_ptx) const {
    const ImageHeader header{
        .architecture = architecture, .is_ptx = is_ptx ? 1 : 0, .bytes = library.size()};
    std::memcpy(image, &header, sizeof header);
    library.copy(image + sizeof header, library.size());
    return NVRTC_SUCCESS;
  }
};

struct CUfunc_st {
  const emulator::Kernel* kernel;
  int most_shared_bytes = 48 << 10;
};

struct CUmod_st : emulator::Object {
  void* library = nullptr;
  std::map<std::string, CUfunc_st> functions;
};

const char* nvrtcGetErrorString(nvrtcResult /*result*/) {
  return "NVRTC_ERROR_COMPILATION";
}

/// Never the same twice, so that symtracec's cache serves nothing that other flags or headers made.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = -getpid();
  *minor = static_cast<int>(std::time(nullptr));
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count = std::size(kArchitectures);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* architectures) {
  std::copy(std::begin(kArchitectures), std::end(kArchitectures), architectures);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* /*name*/,
                               int /*header_count*/, const char* const* /*headers*/,
                               const char* const* /*header_names*/) {
  *program = new _nvrtcProgram{source};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  return NVRTC_SUCCESS;
}

/// A misaligned access or a signed overflow stops the process. EMULATOR_FLAGS adds to the flags.
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  const Folder folder;
  std::ofstream(folder.path / "kernels.cpp") << program->source;
  std::string command =
      "cd " + shell_word(folder.path) +
      " && g++ -std=c++20 -O1 -march=native -w -shared -fPIC -fvisibility=hidden -fno-gnu-unique "
      "-ffp-contract=off -fno-strict-aliasing -fsanitize=alignment,signed-integer-overflow,bounds "
      "-fno-sanitize-recover=all $EMULATOR_FLAGS -I" +
      shell_word(EMULATOR_HEADERS);
  for (const std::string option : std::vector(options, options + count)) {
    if (option.starts_with("-I") && !option.ends_with("/standard")) {
      command += " " + shell_word(option);
    }
    std::sscanf(option.c_str(), "-arch=sm_%d", &program->architecture);
  }
  const int status = std::system((command + " kernels.cpp -o kernels.so >log 2>&1").c_str());
  program->log = read_file(folder.path / "log");
  program->library = read_file(folder.path / "kernels.so");
  return status == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* bytes) {
  *bytes = program->log.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  std::memcpy(log, program->log.c_str(), program->log.size() + 1);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* bytes) {
  return program->size(bytes);
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* image) {
  return program->copy(image, false);
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* bytes) {
  return program->size(bytes);
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* image) {
  return program->copy(image, true);
}

using namespace emulator;

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return enter(__func__, [&] {
    const auto& header = *static_cast<const ImageHeader*>(image);
    insist(std::strcmp(header.magic, ImageHeader().magic) == 0, "the image is for a real GPU",
           CUDA_ERROR_INVALID_IMAGE);
    const int64_t own = value("architecture");
    insist(
        header.architecture <= own && (header.is_ptx != 0 || header.architecture / 10 == own / 10),
        "the image is for another GPU", CUDA_ERROR_NO_BINARY_FOR_GPU);
    insist(value("driver_version") >= (header.is_ptx != 0 ? 12040 : 12000),
           "the image is for a newer driver", CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    value("loaded_image") = header.is_ptx != 0 ? -header.architecture : header.architecture;
    const Folder folder;
    std::ofstream(folder.path / "kernels.so")
        .write(reinterpret_cast<const char*>(&header + 1),
               static_cast<std::streamsize>(header.bytes));
    void* library = dlopen((folder.path / "kernels.so").c_str(), RTLD_NOW);
    insist(library != nullptr, dlerror(), CUDA_ERROR_INVALID_IMAGE);
    *static_cast<Machine**>(dlsym(library, "machine")) = &machine();
    (*module = new CUmod_st)->library = library;
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return enter(__func__, [&] {
    dlclose(module->library);
    delete module;
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return enter(__func__, [&] {
    *function =
        &(module->functions[name] = {static_cast<const Kernel*>(dlsym(module->library, name))});
    insist((*function)->kernel != nullptr, "no such kernel", CUDA_ERROR_NOT_FOUND);
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int bytes) {
  return enter(__func__, [&] {
    insist(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && bytes <= 99 << 10,
           "more shared memory than sm_86 has");
    function->most_shared_bytes = bytes;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  return enter(__func__, [&] {
    const Kernel& kernel = *function->kernel;
    insist(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1 && extra == nullptr &&
               std::has_single_bit(threads / 32),
           "a launch that is not emulated");
    insist(blocks >= 1 && blocks <= INT32_MAX && threads <= std::min(kernel.most_threads, 1024U),
           "a grid or a block is out of range");
    insist(shared_bytes <= static_cast<unsigned>(function->most_shared_bytes) &&
               kernel.argument_bytes <= 4096,
           "too much shared memory, or too many arguments");
    const auto* first = static_cast<const uint64_t*>(parameters[0]);
    const std::vector<uint64_t> words(first, first + kernel.argument_bytes / sizeof *first);
    insist(std::none_of(words.begin(), words.end(), is_host_pointer),
           "a kernel is given host memory");
    value("blocks_of_launch_" + std::to_string(value("cuLaunchKernel") % 64)) = blocks;
    enqueue(stream, [=] {
      ++value("kernels_run");
      run_grid(kernel, blocks, threads, shared_bytes, words.data());
    });
  });
}
