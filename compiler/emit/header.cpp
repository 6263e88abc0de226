#include "compiler/emit/header.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>

#include <algorithm>

#include "compiler/support/code_writer.h"
#include "compiler/support/text.h"
#include "compiler/trace/text.h"

namespace symtrace {
namespace {

/// The keywords, the macros in lower case that a program is likely to have, and our own names.
constexpr std::string_view kReserved =
    "alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char char16_t "
    "char32_t char8_t "
    "class co_await co_return co_yield compl complex concept const const_cast consteval constexpr "
    "constinit continue "
    "decltype default delete do double dynamic_cast else enum errno explicit export extern false "
    "float for friend "
    "goto if inline int linux load long main mutable namespace new noexcept not not_eq nullptr "
    "operator or or_eq private "
    "protected public register reinterpret_cast requires return short signed sizeof static "
    "static_assert static_cast "
    "std stderr stdin stdout struct switch symtrace template this thread_local throw true try "
    "typedef typeid typename typeof union "
    "unix unsigned using virtual void volatile wchar_t while xor xor_eq";

/// The types in lower case that the C library's headers declare for any program.
constexpr std::string_view kGlobalTypes =
    "clock_t div_t double_t fd_set float_t id_t int16_t int32_t int64_t int8_t intptr_t itimerspec "
    "key_t lconv mode_t off_t pid_t ptrdiff_t random_data sched_param size_t ssize_t time_t "
    "timespec "
    "timeval timex timezone tm uint uint16_t uint32_t uint64_t uint8_t uintptr_t ulong ushort";

/// Such as `log`. A namespace cannot share a function's name, but a struct can, and `log::load()`
/// still finds it.
bool is_in_c_library(const std::string& name) {
  static void* const library = dlopen(LIBM_SO, RTLD_LAZY);  // which needs the rest
  return library != nullptr && dlsym(library, name.c_str()) != nullptr;
}

/// Hands out identifiers in lower case, each once.
class Identifiers {
 public:
  Identifiers() {
    const std::vector<std::string> words = split(kReserved, ' ');
    taken_.insert(words.begin(), words.end());
  }

  std::string take(std::string_view wanted) {
    std::string name = lowercase(identifier(wanted));
    while (!taken_.insert(name).second) {
      name += "_";
    }
    return name;
  }

 private:
  std::set<std::string> taken_;
};

std::string outer_name(const std::string& name) {
  const std::string plain = Identifiers().take(name);
  const bool is_type = std::ranges::count(split(kGlobalTypes, ' '), plain) != 0;
  return is_type ? plain + "_" : plain;
}

std::string uppercase(std::string text) {
  std::transform(text.begin(), text.end(), text.begin(),
                 [](unsigned char letter) { return std::toupper(letter); });
  return text;
}

std::vector<std::string> names_of(const std::vector<Port>& ports) {
  Identifiers pool;
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Port& port : ports) {
    names.push_back(pool.take(port.name));
  }
  return names;
}

void write_positions(CodeWriter& out, const std::string& prefix, const std::vector<Port>& ports) {
  out.open("enum");
  for (const std::string& name : names_of(ports)) {
    out.line("{}_{},", prefix, uppercase(name));
  }
  out.line("{}S", prefix);
  out.close("};");
}

void write_struct(CodeWriter& out, std::string_view kind, const Trace& trace,
                  const std::vector<Port>& ports) {
  out.open("struct {}s", kind);
  const std::vector<std::string> names = names_of(ports);
  for (size_t index = 0; index < ports.size(); ++index) {
    out.line("::symtrace::{} {};  // {}", kind, names[index],
             one_line(describe_port(trace, ports[index])));
  }
  out.close("};");
  out.blank();
}

void write_call(CodeWriter& out, const Program& program, bool must_select,
                std::string_view linkage) {
  const Trace& trace = program.general;
  write_struct(out, "Input", trace, trace.inputs);
  write_struct(out, "Output", trace, trace.outputs);
  out.open("{} Outputs run(::symtrace::Context& context, [[maybe_unused]] const Inputs& inputs)",
           linkage);
  if (must_select) {
    out.line("context.select({});", quote(program.name));
  }
  out.line(
      "auto outputs = context.run(std::vector<::symtrace::Input>{{{}}});",
      join(names_of(trace.inputs), ", ", [](const std::string& name) { return "inputs." + name; }));
  size_t index = 0;
  out.line("return {{{}}};", join(trace.outputs, ", ", [&](const Port&) {
             return fmt::format("std::move(outputs.at({}))", index++);
           }));
  out.close();
  out.blank();
}

}  // namespace

std::string write_header(const std::vector<Program>& programs, const std::string& name) {
  const bool has_several = programs.size() > 1;
  const std::string outer = outer_name(name);
  const bool is_struct = is_in_c_library(outer);
  const std::string_view scope = is_struct ? "struct" : "namespace";
  const std::string_view linkage = is_struct ? "static" : "inline";
  const std::string end = is_struct ? "};" : "}";
  Identifiers pool;
  if (is_struct) {  // no member may have the name of its struct
    pool.take(outer);
    pool.take("run");
  }
  std::vector<std::string> entries;
  entries.reserve(programs.size());
  for (const Program& program : programs) {
    entries.push_back(pool.take(program.name));
  }
  CodeWriter out;
  out.line("/* Generated by symtracec, for the model {}. */", name);
  out.line("#ifndef SYMTRACE_MODEL_{0}_H_\n#define SYMTRACE_MODEL_{0}_H_", name);
  out.lines("\n#include <symtrace/symtrace.h>\n\n#ifdef __cplusplus\nextern \"C\"\n#endif");
  out.line("SYMTRACE_API const void* {}(void);", linked_symbol(name));
  out.blank();
  out.open("static inline symtrace_status {}_load(symtrace_model** model)", name);
  out.line("return symtrace_model_load_linked({}(), model);", linked_symbol(name));
  out.close();
  out.lines("\n/* The places of the inputs and of the outputs, each followed by their count. */");
  for (size_t entry = 0; entry < programs.size(); ++entry) {
    const std::string prefix = uppercase(has_several ? name + "_" + entries[entry] : name);
    write_positions(out, prefix + "_INPUT", programs[entry].general.inputs);
    write_positions(out, prefix + "_OUTPUT", programs[entry].general.outputs);
  }
  out.lines(
      "\n#if defined(__cplusplus) && __cplusplus >= 202002L\n#include <symtrace/symtrace.hpp>\n");
  out.blank();
  out.line("{} {} {{", scope, outer);
  out.blank();
  out.open("{} ::symtrace::Model load(::symtrace::LoadOptions options = {{}})", linkage);
  out.line("return ::symtrace::Model::linked({}(), options);", linked_symbol(name));
  out.close();
  out.blank();
  for (size_t entry = 0; entry < programs.size(); ++entry) {
    out.lines(has_several ? fmt::format("{} {} {{", scope, entries[entry]) : "");
    write_call(out, programs[entry], has_several, linkage);
    out.lines(has_several ? end + "\n" : "");
  }
  out.lines(end + "\n#endif\n#endif");
  return out.text();
}

}  // namespace symtrace
