#include "compiler/toolchain/nvrtc.h"

#include <algorithm>
#include <array>
#include <future>

#include "compiler/support/files.h"
#include "compiler/support/text.h"
#include "runtime/common/cuda_libraries.h"

namespace symtrace {
namespace {

class Nvrtc {
 public:
  Nvrtc() {
    std::string why;
    library_ = rt::open_cuda_library(std::array{"libnvrtc.so.13", "libnvrtc.so.12"}, why);
    if (library_ == nullptr) {
      throw SystemError(
          "--target cuda needs NVRTC, which cannot be opened: {}. Install it from the CUDA Toolkit "
          "12 or 13 or with `pip install nvidia-cuda-nvrtc`, or {}",
          why, rt::kWhereCudaIsSought);
    }
    // NVRTC opens its builtins by name alone, which finds them only if they are open already, or
    // if the system knows their folder.
    if (Dl_info found{}; dladdr(dlsym(library_, "nvrtcVersion"), &found) != 0) {
      rt::open_matching(std::filesystem::path(found.dli_fname).parent_path().string(), "/",
                        ("libnvrtc-builtins.so." + version()).c_str());
    }
  }

  /// The arguments must have the parameters' own types.
  template <class Result = int, class... Arguments>
  Result attempt(const std::string& name, Arguments... arguments) const {
    void* function = dlsym(library_, ("nvrtc" + name).c_str());
    if (function == nullptr) {
      throw SystemError("this version of NVRTC lacks nvrtc{}", name);
    }
    return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
  }

  void call(const std::string& name, auto... arguments) const {
    if (const int status = attempt(name, arguments...)) {
      throw SystemError("nvrtc{} failed: {}", name, attempt<const char*>("GetErrorString", status));
    }
  }

  /// `what` is "CUBIN", "PTX" or "ProgramLog". The last two end with a null byte.
  std::string get(const std::string& what, void* program) const {
    size_t size = 0;
    call("Get" + what + "Size", program, &size);
    std::string bytes(size, '\0');
    call("Get" + what, program, bytes.data());
    return bytes;
  }

  std::string version() const {
    int major = 0;
    int minor = 0;
    call("Version", &major, &minor);
    return fmt::format("{}.{}", major, minor);
  }

  std::vector<int> architectures() const {
    int count = 0;
    call("GetNumSupportedArchs", &count);
    std::vector<int> known(count);
    call("GetSupportedArchs", known.data());
    return known;
  }

 private:
  void* library_;
};

/// From the assembler's report, in which a line that ends with each kernel's name precedes its own.
std::vector<std::string> spilling_kernels(const std::string& log) {
  const std::vector<std::string> lines = split(log, '\n');
  std::vector<std::string> names;
  for (size_t index = 1; index < lines.size(); ++index) {
    if (lines[index].find("spill stores") != std::string::npos &&
        lines[index].find(" 0 bytes spill stores") == std::string::npos) {
      names.push_back(split(trim(lines[index - 1]), ' ').back());
    }
  }
  return names;
}

/// Gives a line with the note, one with the length of the PTX, the PTX, and the machine code.
std::string compile_for(const Nvrtc& nvrtc, const std::string& source, int architecture) {
  const std::string headers = support_folder() / "include";
  // As on the CPU, nothing is contracted, so a value rounds the same wherever it is inlined.
  const std::vector<std::string> flags = {
      "-std=c++20",         "-default-device",
      "--fmad=false",       "-w",
      "--ptxas-options=-v", fmt::format("-arch=sm_{}", architecture),
      "-I" + headers,       "-I" + headers + "/runtime/device/standard"};
  std::vector<const char*> words;
  words.reserve(flags.size());
  for (const std::string& flag : flags) {
    words.push_back(flag.c_str());
  }
  void* program = nullptr;
  nvrtc.call("CreateProgram", &program, source.c_str(), "kernels.cu", 0,
             static_cast<void*>(nullptr), static_cast<void*>(nullptr));
  const std::shared_ptr<void> owner(program,
                                    [&](void* made) { nvrtc.attempt("DestroyProgram", &made); });
  const int status =
      nvrtc.attempt("CompileProgram", program, static_cast<int>(words.size()), words.data());
  const std::string log = nvrtc.get("ProgramLog", program).c_str();
  if (status != 0) {
    constexpr size_t kMostShown = 4000;
    throw SystemError("NVRTC could not compile the kernels for sm_{}: {}. It said:\n{}",
                      architecture, nvrtc.attempt<const char*>("GetErrorString", status),
                      trim(log.substr(0, kMostShown)));
  }
  const std::vector<std::string> spilling = spilling_kernels(log);
  const std::string note = spilling.empty() ? ""
                                            : fmt::format("registers spill on sm_{} in {}",
                                                          architecture, join(spilling, ", "));
  const std::string ptx = nvrtc.get("PTX", program);
  return fmt::format("{}\n{}\n{}{}", note, ptx.size(), ptx, nvrtc.get("CUBIN", program));
}

}  // namespace

std::vector<std::string> compile_kernels(const std::string& source, const Machine& machine,
                                         const std::filesystem::path& folder, const Cache& cache,
                                         const std::string& headers_digest) {
  const Nvrtc nvrtc;
  const std::vector<int> known = nvrtc.architectures();
  for (const int architecture : machine.gpus) {
    if (std::find(known.begin(), known.end(), architecture) == known.end()) {
      throw BadInput("--cuda-arch: this NVRTC does not know sm_{}; it has {}", architecture,
                     join(known, ", ", [](int each) { return fmt::format("sm_{}", each); }));
    }
  }
  std::vector<std::future<std::string>> compiles;
  for (const int architecture : machine.gpus) {
    compiles.push_back(std::async(std::launch::async, [&, architecture] {
      const std::string made =
          cache.get(fmt::format("{} {} {} {} {}", SYMTRACE_VERSION, nvrtc.version(), architecture,
                                headers_digest, source),
                    [&] { return compile_for(nvrtc, source, architecture); });
      const size_t note_end = made.find('\n');
      const size_t start = made.find('\n', note_end + 1) + 1;
      const size_t length = std::stoul(made.substr(note_end + 1, start - note_end));
      write_file(folder / image_file(architecture, true), made.substr(start, length));
      write_file(folder / image_file(architecture, false), made.substr(start + length));
      return made.substr(0, note_end);
    }));
  }
  std::vector<std::string> notes;
  notes.reserve(compiles.size());
  for (std::future<std::string>& compile : compiles) {
    notes.push_back(compile.get());
  }
  std::erase(notes, "");
  return notes;
}

}  // namespace symtrace
