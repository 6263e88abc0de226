#include "compiler/arrays/arrays.h"

#include <optional>

#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "compiler/support/zip_archive.h"

namespace symtrace {
namespace {

namespace fs = std::filesystem;

std::vector<Array> read_npz(ZipArchive zip) {
  std::vector<Array> arrays;
  for (const std::string& name : zip.names()) {
    // An archive that was made again on macOS has a file of attributes for each entry.
    const bool is_attributes = fs::path(name).filename().string().starts_with("._") &&
                               !zip.read(name).starts_with("\x93NUMPY");
    if (name.ends_with(".npy") && !name.starts_with("__MACOSX/") && !is_attributes) {
      arrays.push_back(decode_npy(zip.read(name)));
      arrays.back().name = name.substr(0, name.rfind('.'));
    }
  }
  return arrays;
}

std::string encode_npz(const std::vector<Array>& arrays) {
  std::vector<ZipEntry> entries;
  entries.reserve(arrays.size());
  for (const Array& array : arrays) {
    entries.push_back({array.name + ".npy", encode_npy(array)});
  }
  return zipped(std::move(entries));
}

}  // namespace

DLTensor Array::tensor() {
  return {bytes.data(),
          {kDLCPU, 0},
          static_cast<int>(shape.size()),
          dtype,
          shape.data(),
          strides.empty() ? nullptr : strides.data(),
          0};
}

void Array::check_type() const {
  if (!foreign_type.empty()) {
    throw BadInput("{} has elements of type {}, which no model takes",
                   name.empty() ? "the array" : "'" + one_line(name) + "'", one_line(foreign_type));
  }
}

void Array::check_size() const {
  int64_t needed = dtype.bits / 8;
  for (const int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(needed, extent, &needed)) {
      throw BadInput("its shape is not valid");
    }
  }
  if (needed != std::ssize(bytes)) {
    throw BadInput("it has {} bytes of data, and its shape needs {}", bytes.size(), needed);
  }
}

std::vector<Array> read_arrays(const fs::path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  const std::string_view bytes = file->bytes();
  std::optional<ZipArchive> zip;
  if (ZipArchive::has_signature(bytes)) {
    zip.emplace(file);
  }
  try {
    if (zip) {
      return read_npz(std::move(*zip));
    }
    if (bytes.starts_with("\x93NUMPY")) {
      return {decode_npy(bytes)};
    }
    if (bytes.size() > 8 && bytes[8] == '{') {
      return decode_safetensors(bytes);
    }
    throw BadInput("it is not a .npy, .npz or .safetensors file");
  } catch (const BadInput& error) {
    throw BadInput("cannot read '{}': {}", path.string(), error.what());
  }
}

void write_arrays(const fs::path& path, const std::vector<Array>& arrays) {
  const std::string extension = lowercase(path.extension().string());
  if (extension != ".npy" && extension != ".npz" && extension != ".safetensors") {
    throw BadInput("--output '{}': expected a name that ends in .npy, .npz or .safetensors",
                   path.string());
  }
  if (extension == ".npy" && arrays.size() != 1) {
    throw BadInput("--output '{}': a .npy file holds one array, and the model has {}; use .npz",
                   path.string(), counted(arrays.size(), "output"));
  }
  if (extension == ".npy") {
    replace_file(path, encode_npy(arrays[0]));
  } else {
    replace_file(path, extension == ".npz" ? encode_npz(arrays) : encode_safetensors(arrays));
  }
}

}  // namespace symtrace
