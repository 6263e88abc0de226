// A libFuzzer target for each parser. FUZZ_TARGET names the one to run.
//
// A refusal is a pass. A crash, a hang, a sanitizer's report or any other exception is a finding.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "compiler/arrays/arrays.h"
#include "compiler/frontend/frontend.h"
#include "compiler/frontend/pt2/pickle.h"
#include "compiler/support/text.h"
#include "compiler/support/zip_archive.h"
#include "compiler/symbolic/parser.h"
#include "compiler/trace/text.h"

namespace symtrace {
namespace {

const std::string& scratch_file() {
  static const std::string path = fmt::format("/proc/self/fd/{}", memfd_create("input", 0));
  return path;
}

void import_file(std::string_view bytes) {
  write_file(scratch_file(), bytes);
  open_model(scratch_file(), {})({});
}

ZipArchive& host_export() {
  static ZipArchive archive(std::make_shared<const MappedFile>(environment("FUZZ_EXPORT")));
  return archive;
}

bool is_graph(const std::string& name) {
  return name.ends_with("models/model.json");
}

/// The rest of the archive, and valid checksums, come from FUZZ_EXPORT.
void import_graph(std::string_view graph) {
  std::vector<ZipEntry> entries;
  for (const std::string& name : host_export().names()) {
    entries.push_back({name, std::string(is_graph(name) ? graph : host_export().read(name))});
  }
  import_file(zipped(std::move(entries)));
}

void import_guards(std::string_view lines) {
  static nlohmann::json program = [] {
    const std::vector<std::string> names = host_export().names();
    return nlohmann::json::parse(
        host_export().read(*std::find_if(names.begin(), names.end(), is_graph)));
  }();
  program["guards_code"] = split(lines, '\n');
  import_graph(program.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

void read_expression(std::string_view text) {
  try {
    to_string(parse_expression(text, [](const std::string& name) {
      return name.starts_with('z') ? Expr::real_symbol(name) : Expr::symbol(name);
    }));
  } catch (const ArithmeticError&) {
    return;
  }
}

void read_array(std::string_view bytes) {
  write_file(scratch_file(), bytes);
  read_arrays(scratch_file());
}

}  // namespace
}  // namespace symtrace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace symtrace;
  static const std::map<std::string, void (*)(std::string_view)> kTargets = {
      {"graph", import_graph},
      {"guards", import_guards},
      {"expression", read_expression},
      {"pickle", [](std::string_view code) { describe_pickled_tensors(code); }},
      {"trace", import_file},
      {"onnx", import_file},
      {"arrays", read_array}};
  static const auto target = kTargets.at(environment("FUZZ_TARGET"));
  try {
    target({reinterpret_cast<const char*>(data), size});
  } catch (const BadInput&) {
    return 0;
  } catch (const Unsupported&) {
    return 0;
  }
  return 0;
}
