// Arrays in files: .npy, .npz and .safetensors.
#pragma once

#include <symtrace/symtrace.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace symtrace {

struct Array {
  std::string name;
  DLDataType dtype{};
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // empty if dense and row-major
  std::string bytes;
  /// If its elements are of a type that no model takes, that type. It then has only its name.
  std::string foreign_type;

  /// Throws BadInput if it has a foreign type. An array that nothing uses may have any.
  void check_type() const;
  /// A view, valid for as long as the array is unchanged.
  DLTensor tensor();
  /// Throws BadInput unless the bytes are as many as the shape needs.
  void check_size() const;
};

/// Tells the format by content. The one array of a .npy file has no name.
std::vector<Array> read_arrays(const std::filesystem::path& path);

/// The extension decides the format.
void write_arrays(const std::filesystem::path& path, const std::vector<Array>& arrays);

// The formats, each in the file of its name. Their errors leave the file's name to the caller.
Array decode_npy(std::string_view bytes);
std::string encode_npy(const Array& array);
std::vector<Array> decode_safetensors(std::string_view bytes);
std::string encode_safetensors(const std::vector<Array>& arrays);

}  // namespace symtrace
