// The container that torch.export.save writes: the program's JSON, and its weights.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <set>

#include "compiler/support/zip_archive.h"
#include "compiler/trace/trace.h"

namespace symtrace {

using Json = nlohmann::json;

class Pt2Archive {
 public:
  /// Throws BadInput if the zip archive holds something else, and says what.
  /// `name` picks one of several programs. `symtrace export` leaves weights in the checkpoint,
  /// and says where. Only `checkpoint_files` are read, so an archive can name no other file.
  explicit Pt2Archive(const std::shared_ptr<const MappedFile>& file, const std::string& name = "",
                      const std::vector<std::filesystem::path>& checkpoint_files = {});

  const Json& program() const { return *program_; }

  /// The names that `symtrace.save` kept, by the exporter's symbol.
  const std::map<std::string, std::string>& size_names() const { return size_names_; }
  /// The symbols whose ranges the user wrote, if symtrace.save made the file.
  const std::set<std::string>& declared_sizes() const { return declared_sizes_; }

  /// What PyTorch called the exporting CPU, if `symtrace.save` kept that.
  const std::string& cpu_capability() const { return cpu_capability_; }
  /// A number for each tensor of the example's arguments, the same where the object is. Empty if
  /// the file has no example that can be read.
  std::vector<size_t> example_tensors() const;

  /// A parameter, buffer or constant. Its data stays in the mapped file.
  WeightData weight(const std::string& key) const;
  /// The attributes of a tensor subclass that hold tensors. Each is the weight "key.attribute".
  std::vector<std::string> parts_of(const std::string& key) const;
  /// Those that symtrace can compute with.
  std::map<std::string, WeightData> all_weights() const;

 private:
  struct Stored {
    std::shared_ptr<ZipArchive> zip;
    std::string folder;
    std::shared_ptr<const Json> description;
    bool is_in_state_dict = false;
  };

  std::shared_ptr<const Json> read_json(const std::string& name) const;
  void index_raw(const std::string& folder, const std::string& config, bool is_state_dict);
  /// Without a key, the pickle is a dict of weights.
  void index_pickled(const std::string& name, bool is_state_dict, const std::string& key = "");
  void index(const std::string& key, const Stored& stored);
  WeightData weight_in_checkpoint(const std::string& key, const Json& place) const;
  void check_byte_order(ZipArchive& zip, const std::filesystem::path& root) const;

  std::filesystem::path path_;
  std::shared_ptr<ZipArchive> zip_;
  std::shared_ptr<const Json> program_;
  std::map<std::string, Stored> weights_;
  std::shared_ptr<const Json> places_;  // of the weights that are in the checkpoint, if any
  std::map<std::string, std::shared_ptr<const MappedFile>> checkpoint_;
  std::map<std::string, std::string> size_names_;
  std::set<std::string> declared_sizes_;
  std::string cpu_capability_;
  std::string example_;  // the entry's name
};

/// The entries that hold programs, in archives from PyTorch 2.8 on.
std::vector<std::filesystem::path> programs_in(const ZipArchive& zip);

/// The error for a file that is `what` instead.
BadInput not_a_model(const std::filesystem::path& path, std::string_view what);

/// From the archive's code for a scalar type. Throws Unsupported for one that symtrace lacks.
DType dtype_from_code(int64_t code);
/// If so, `dtype_from_code` gives the type of the parts.
inline bool is_complex_code(int64_t code) {
  return code == 10 || code == 11;
}

}  // namespace symtrace
