// Turns a model file into a trace.
#pragma once

#include <filesystem>
#include <set>

#include "compiler/trace/custom_operators.h"
#include "compiler/trace/specialization.h"

namespace symtrace {

struct ImportOptions {
  /// Signatures such as "ids: i64[batch, seq]". They name the dimensions of an export, and give the
  /// types of TorchScript's inputs.
  std::vector<std::string> inputs;
  /// Enforces minimum sizes of 1 and 2, which PyTorch records but does not enforce.
  bool strict_ranges = false;
  /// The numbers of the export's guards to leave out, or "all".
  std::vector<std::string> dropped_guards;
  /// Which of an archive's programs to read. Empty if it has one.
  std::string program;
  /// Each is "OLD=NEW" for a size of an export, or a list of those with commas.
  std::vector<std::string> renames;
  /// Whether a size that they name may be missing, as from one of several entry points.
  bool renames_may_miss = false;
  /// The CPU that PyTorch packed 4-bit weights for: avx512, avx2 or default. Empty if not given.
  std::string int4_packing;
  /// The files in which an export may say that its weights lie.
  std::vector<std::filesystem::path> checkpoint_files;
};

/// What differs between the imports of one file.
struct ImportRequest {
  Specialization specialization;
  /// Whether an operator may be left to LibTorch. One with no native form then is; so are all, or
  /// those whose origins have these names.
  bool uses_libtorch = false;
  bool keeps_all_whole = false;
  std::set<std::string> whole_nodes;
  /// They take precedence over symtrace's own rules.
  CustomOperators custom_operators;
  /// As in ImportOptions. The importer fills it in.
  std::string int4_packing;
};

struct ImportedModel {
  Trace trace;
  /// What the user should know about the file's assumptions, a line each.
  std::vector<std::string> notes;
  /// The lower bounds that the export traced under, and that the prologue does not enforce.
  std::vector<Expr> relaxed_bounds;
  /// Of a text with several traces, all but the last.
  std::vector<Trace> earlier_variants;
  /// What is probably a mistake, a line each.
  std::vector<std::string> warnings;
};

using Importer = std::function<ImportedModel(const ImportRequest&)>;

/// Of an export, their names. Empty for any other kind of file.
std::vector<std::string> list_programs(const std::filesystem::path& path);

/// Tells the format by content. This and the importer throw BadInput, saying what the file is
/// instead, or Unsupported.
Importer open_model(const std::filesystem::path& path, const ImportOptions& options);

}  // namespace symtrace
