// Where the prepared weights lie in the library, and where the state lies in a context.
#pragma once

#include <filesystem>
#include <map>

#include "compiler/trace/trace.h"
#include "compiler/weights/weight_names.h"

namespace symtrace {

/// The image starts with the initial state, which each context copies, and goes on with the
/// folded values that the computation reads. State that starts as zeros, such as a cache, comes
/// last in a context and is not in the image. Every offset is a multiple of 64 bytes. What variants
/// and entry points prepare in the same way is there once.
class WeightLayout {
 public:
  explicit WeightLayout(const std::vector<Program>& programs);

  /// Of one variant's State and folded values; reshapes of one may share theirs.
  using Offsets = std::map<Value, int64_t>;
  const Offsets& offsets(size_t entry, size_t variant) const { return offsets_[entry][variant]; }
  int64_t state_bytes() const { return state_bytes_; }
  int64_t zero_state_bytes() const { return zero_state_bytes_; }
  /// For the key of each weight that starts that part of the state, its offset in the part.
  const std::map<std::string, int64_t>& zero_state() const { return zero_state_; }
  /// Of the image.
  int64_t total_bytes() const { return total_bytes_; }

  /// Makes the image from the model's weights. Each output is named for its offset, as "at_4096".
  const Trace& recipe() const { return recipe_; }
  /// Of all the weights of the exports, also those that nothing reads.
  const WeightNames& names() const { return names_; }

 private:
  int64_t reserve(Value contents);

  WeightNames names_;
  Trace recipe_;
  std::vector<std::vector<Offsets>> offsets_;
  std::map<std::string, int64_t> zero_state_;
  int64_t state_bytes_ = 0;
  int64_t zero_state_bytes_ = 0;
  int64_t total_bytes_ = 0;
};

/// The offset of an output of a recipe, or -1.
int64_t place_of(const Port& output);

/// Runs a recipe, and writes a new file that has its image of `bytes` from `start` on.
void write_image(const Trace& recipe, int64_t bytes, const std::filesystem::path& path,
                 int64_t start = 0);

bool is_all_zeros(const WeightData& weight);

uint64_t checksum_of(const std::filesystem::path& path);
/// Appends a file's checksum to it.
void seal(const std::filesystem::path& path);

}  // namespace symtrace
