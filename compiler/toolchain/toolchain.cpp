#include "compiler/toolchain/toolchain.h"

#include <algorithm>

#include "compiler/support/digest.h"
#include "compiler/support/files.h"
#include "compiler/support/parallel.h"
#include "compiler/support/text.h"
#include "compiler/toolchain/append_weights.h"
#include "compiler/trace/types.h"
#include "runtime/common/library_file.h"
#include "runtime/common/module.h"

namespace symtrace {
namespace {

namespace fs = std::filesystem;

Words words(std::string_view text) {
  return split(text, ' ');
}

std::vector<fs::path> list_support(const fs::path& folder) {
  if (!fs::is_directory(folder / "include")) {
    throw SystemError("this symtrace is incomplete: '{}' is missing",
                      (folder / "include").string());
  }
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file() &&
        entry.path().filename().string().find(".so") == std::string::npos) {
      files.push_back(entry.path());
    }
  }
  std::sort(files.begin(), files.end());
  return files;
}

std::string weights_assembly(std::string_view section, std::string_view contents) {
  return fmt::format(
      ".section {}, \"a\"\n.balign 4096\n.globl symtrace_weights\n.hidden "
      "symtrace_weights\nsymtrace_weights:\n{}\n"
      ".section .note.GNU-stack, \"\", %progbits\n",
      section, contents);
}

std::string included(const fs::path& file) {
  return ".incbin " + quote(file.filename().string());
}

}  // namespace

Toolchain::Toolchain(ToolchainOptions options, const Machine& machine, const fs::path& folder)
    : options_(std::move(options)),
      machine_(machine),
      folder_(folder),
      support_(support_folder()),
      cxx_(options_.cxx, machine.targets[0].level, folder),
      cache_(options_.uses_cache),
      support_files_(list_support(support_)),
      identity_(cxx_.identity()) {
  for (const fs::path& file : support_files_) {
    identity_ += digest(MappedFile(file).bytes());
  }
  for (const Target& target : machine.targets) {
    objects_.push_back(fmt::format("{}.o", rt::name_of(target.level)));
  }
}

std::vector<fs::path> Toolchain::dependencies() const {
  return joined(support_files_, {cxx_.program()});
}

Words Toolchain::flags_for(const Target& target) const {
  // cmake/ModelFlags.cmake defines the flags that the prebuilt runtime has too.
  const Words flags = words(
      "-std=c++20 -fPIC -w -Wno-psabi -fvisibility=hidden -pipe " SYMTRACE_FLAGS_ANY_COMPILER);
  return joined(
      flags,
      words(fmt::format(
          "-march={}{}{}", target.architecture, cxx_.is_clang() ? "" : " " SYMTRACE_FLAGS_GNU_ONLY,
          machine_.is_sanitized ? " -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
                                : "")));
}

void Toolchain::make(const std::string& output, const std::string& key,
                     const std::function<void()>& work) const {
  write_file(folder_ / output, cache_.get(identity_ + key, [&] {
    work();
    if (!fs::exists(folder_ / output)) {
      throw SystemError("the C++ compiler '{}' wrote nothing", cxx_.program().string());
    }
    return read_file(folder_ / output);
  }));
}

Words Toolchain::runtime_for(const Target& target) const {
  const fs::path kernels =
      support_ / fmt::format("libsymtrace_kernels_{}.a", rt::name_of(target.level));
  if (fs::exists(kernels) && !machine_.is_sanitized) {
    return {kernels,
            support_ / "libsymtrace_routines.a",
            support_ / "libsymtrace_call.a",
            support_ / "libsymtrace_threads.a",
            support_ / "libsymtrace_reference.a",
            support_ / "libsymtrace_common.a"};
  }
  std::vector<fs::path> sources = support_files_;
  std::erase_if(sources, [](const fs::path& file) { return file.extension() != ".cpp"; });
  const Words flags = joined(joined(flags_for(target), {"-isystem", SYMTRACE_EIGEN}),
                             words("-c -fno-threadsafe-statics " SYMTRACE_FLAGS_RUNTIME_ONLY));
  // The routines take long to compile, and few models call them. They go last, so that the cache
  // knows each of the others by the same number either way.
  const auto routines = std::stable_partition(
      sources.begin(), sources.end(),
      [](const fs::path& file) { return file.parent_path().filename() != "routines"; });
  sources.erase(calls_routines_ ? sources.end() : routines, sources.end());
  Words objects(sources.size());
  in_parallel(sources.size(), [&](size_t index) {
    objects[index] = fmt::format("{}.{}.o", rt::name_of(target.level), index);
    make(objects[index], join(flags, " ") + objects[index], [&] {
      cxx_.run(joined(flags, {"-I", support_ / "include", sources[index], "-o", objects[index]}));
    });
  });
  return objects;
}

void Toolchain::compile_for(size_t index, const std::string& key) const {
  const auto symbol = [&](size_t each) {
    return each + 1 == objects_.size() ? rt::kModuleSymbol
                                       : fmt::format("{}_{}", rt::kModuleSymbol, each);
  };
  const Target& target = machine_.targets[index];
  Words flags = joined(flags_for(target), {"-DSYMTRACE_MODULE=" + symbol(index)});
  Words kept = {symbol(index)};
  if (index > 0) {
    flags.push_back("-DSYMTRACE_FALLBACK=" + symbol(index - 1));
  }
  if (index + 1 == objects_.size() && !options_.linked_symbol.empty()) {
    flags.push_back("-DSYMTRACE_LINKED_MODEL=" + kept.emplace_back(options_.linked_symbol));
  }
  const std::string& object = objects_[index];
  make(object, join(flags, " ") + key, [&] {
    cxx_.run(joined(flags, {"-c", "-I", support_ / "include", object + ".cpp", "-o", object}));
    Words join_runtime = {"-r", "-nostdlib", "-o", "joined." + object, object};
    // gold and lld can drop unused code only in the last link.
    if (cxx_.linker() == Linker::Gnu) {
      join_runtime.emplace_back("-Wl,--gc-sections,--force-group-allocation");
    }
    // Without their groups, the inline functions of two objects are not taken for one another.
    Words hide = {"--remove-section=.group", "joined." + object, object};
    for (const std::string& name : kept) {
      join_runtime.push_back("-Wl,-u," + name);
      hide.push_back("--keep-global-symbol=" + name);
    }
    cxx_.run(joined(joined(join_runtime, runtime_for(target)), {"-lgcc"}));
    cxx_.objcopy(hide);
  });
}

void Toolchain::compile(const std::vector<std::string>& sources) {
  calls_routines_ = sources[0].find("routines/routines.h") != std::string::npos;
  std::string key;
  for (const int architecture : machine_.gpus) {
    key += digest(read_file(folder_ / image_file(architecture, false)));
  }
  in_parallel(objects_.size(), [&](size_t index) {
    write_file(folder_ / (objects_[index] + ".cpp"), sources[index]);
    compile_for(index, digest(sources[index]) + key);
  });
}

/// A symbol gets the version that it has in the library linked to, so that one is named outright.
Words Toolchain::c_library() const {
  if (options_.sysroot.empty()) {
    return {"-lm", "-lc"};
  }
  const fs::path root = fs::absolute(options_.sysroot);
  const std::string family = rt::family_of(machine_.targets[0].level);
  for (const std::string& folder : words(fmt::format(
           "lib/{0}-linux-gnu usr/lib/{0}-linux-gnu lib64 usr/lib64 lib usr/lib", family))) {
    if (fs::exists(root / folder / "libc.so.6")) {
      return {"--sysroot=" + root.string(), root / folder / "libm.so.6",
              root / folder / "libc.so.6"};
    }
  }
  throw BadInput("--sysroot '{}': there is no libc.so.6 in its lib64 or lib",
                 options_.sysroot.string());
}

void Toolchain::link_library(const fs::path& output, const fs::path& image,
                             const std::vector<fs::path>& libraries) const {
  Words command = joined(words("-shared -nostdlib "
                               "-Wl,-Bsymbolic,--version-script,exports.map,-z,relro,-z,now"),
                         joined(objects_, {"-o", output}));
  write_file(folder_ / "exports.map",
             fmt::format("{{ global: {}; {}{} local: *; }};\n", rt::kModuleSymbol,
                         options_.linked_symbol, options_.linked_symbol.empty() ? "" : ";"));
  if (!options_.linked_symbol.empty()) {
    command = joined(command, {"-Xlinker", "-soname", "-Xlinker", options_.soname});
  }
  for (const fs::path& library : libraries) {
    // By name, so that it is also found elsewhere. It may be needed only for what it registers.
    command = joined(command, {"-Wl,--no-as-needed,--allow-shlib-undefined", "-L",
                               library.parent_path(), "-l:" + library.filename().string(),
                               "-Xlinker", "-rpath", "-Xlinker", library.parent_path()});
  }
  // This adds to the linker's own script, so that the weights come last and can grow. gold cannot
  // do that, so it links them whatever their size.
  const bool has_script = cxx_.linker() != Linker::Gold;
  if (has_script) {
    write_file(
        folder_ / "weights.ld",
        fmt::format("SECTIONS {{ {0} {1:#x} : {{ KEEP(*({0})) }} }} INSERT AFTER .comment;\n",
                    rt::kWeightsSection, kWeightsAddress));
    command.emplace_back("-Wl,-z,noseparate-code,-T,weights.ld");
  }
  if (cxx_.linker() != Linker::Gnu) {
    command.emplace_back("-Wl,--gc-sections");
  }
  const bool is_appended = has_script && fs::file_size(image) > kMostLinkedBytes;
  write_file(folder_ / "weights.s",
             weights_assembly(has_script ? rt::kWeightsSection : rt::kLargeDataSection,
                              is_appended ? ".byte 0" : included(image)) +
                 fmt::format(".section {}, \"\", %progbits\n.quad 0\n", rt::kCodeSealSection));
  command.emplace_back("weights.s");
  // The sanitizers' functions come from the process.
  command.emplace_back(machine_.is_sanitized ? "-Wl,--as-needed" : "-Wl,--as-needed,-z,defs");
  cxx_.run(joined(command, c_library()));
  if (is_appended) {
    embed_weights(output, image);
  }
  seal_code(output);
}

void Toolchain::link_object(const fs::path& output, const fs::path& image) const {
  // On x86-64 this section lies after all else, so the program's own code still reaches its data.
  write_file(folder_ / "weights.s", weights_assembly(rt::kLargeDataSection, included(image)));
  cxx_.run(joined(words("-r -nostdlib weights.s -o joined.o"), objects_));
  cxx_.objcopy({"--keep-global-symbol=" + options_.linked_symbol, "joined.o", output});
}

}  // namespace symtrace
