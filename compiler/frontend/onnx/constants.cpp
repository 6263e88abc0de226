#include "compiler/frontend/onnx/constants.h"

#include <onnx.pb.h>

#include <charconv>
#include <cstring>

#include "compiler/support/text.h"

namespace symtrace::from_onnx {
namespace {

namespace fs = std::filesystem;
using Proto = onnx::TensorProto;

constexpr int64_t kMostElements = int64_t{1} << 40;
constexpr int64_t kMostSparseElements = int64_t{1} << 28;

template <class Sizes>
int64_t count_of(const Sizes& sizes, int64_t most) {
  int64_t nonzero = 1;
  for (const int64_t size : sizes) {
    if (size < 0 || __builtin_mul_overflow(nonzero, std::max<int64_t>(size, 1), &nonzero) ||
        nonzero > most || std::ssize(sizes) > rt::kMaxRank) {
      throw BadInput("its shape is negative, or past {} elements or {} dimensions", most,
                     rt::kMaxRank);
    }
  }
  return std::find(sizes.begin(), sizes.end(), 0) == sizes.end() ? nonzero : 0;
}

WeightData weight_at(const void* data, std::shared_ptr<const void> owner, DType dtype,
                     const std::vector<int64_t>& sizes) {
  WeightData weight{.owner = std::move(owner), .storage = data, .data = data};
  weight.type = {dtype, Shape(sizes.begin(), sizes.end())};
  for (const Expr stride : dense_strides(weight.type.shape)) {
    weight.strides.push_back(*stride.constant());
  }
  return weight;
}

/// The lists of numbers, as raw_data would hold them. A narrow type uses the low bytes of an int32.
std::string listed_bytes(const Proto& tensor, int64_t width) {
  std::string bytes;
  const auto append = [&](const auto& list) {
    for (const auto& value : list) {
      bytes.append(reinterpret_cast<const char*>(&value), std::min<size_t>(sizeof value, width));
    }
  };
  append(tensor.float_data());
  append(tensor.double_data());
  append(tensor.int32_data());
  append(tensor.int64_data());
  return bytes;
}

std::string widened_bytes(std::string_view packed, const ElementType& type, int64_t count) {
  const int bits = type.narrow_bits;
  const int64_t width = rt::size_of(type.dtype);
  std::string bytes(count * width, '\0');
  for (int64_t index = 0; index < count; ++index) {
    uint32_t word = 0;
    std::memcpy(&word, packed.data() + index * bits / 8, (bits + 7) / 8);
    word = word >> (index * bits % 8) << (32 - bits);
    word = type.is_signed ? static_cast<int32_t>(word) >> (32 - bits) : word >> (32 - bits);
    std::memcpy(&bytes[index * width], &word, width);
  }
  return bytes;
}

int64_t byte_count_in(const std::string& text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number < 0) {
    throw BadInput("'{}' is no offset or length", one_line(text));
  }
  return number;
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
         folder.end();
}

/// A hub's cache links the model and its data into one other folder, so that one counts too.
fs::path data_path(const fs::path& model, const std::string& location) {
  const fs::path folder = fs::absolute(model).parent_path();
  const fs::path relative = fs::path(location).lexically_normal();
  std::error_code error;
  const fs::path real = fs::weakly_canonical(folder / relative, error);
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." || error ||
      location.find('\0') != std::string::npos ||
      !(is_inside(real, fs::canonical(folder)) ||
        is_inside(real, fs::canonical(model).parent_path()))) {
    throw BadInput("its data in '{}' would lie outside the model's folder", one_line(location));
  }
  if (!fs::is_regular_file(real, error)) {
    throw BadInput("its data should be in the file '{}' beside the model, which is missing",
                   one_line(location));
  }
  return model.parent_path() / relative;
}

}  // namespace

std::pair<int64_t, int64_t> ElementType::limits() const {
  const int64_t count =
      int64_t{1} << (narrow_bits != 0 ? narrow_bits : std::min<int64_t>(8 * size_of(dtype), 32));
  const int64_t least = is_signed && dtype != DType::U8 ? -count / 2 : 0;
  return {least, least + count - 1};
}

ElementType element_type(int64_t code) {
  using enum DType;
  static const std::map<int64_t, ElementType> kTypes = {{1, {F32}},    {2, {U8}},
                                                        {3, {I8}},     {4, {I32, 16, false}},
                                                        {5, {I16}},    {6, {I32}},
                                                        {7, {I64}},    {9, {B8}},
                                                        {10, {F16}},   {11, {F64}},
                                                        {16, {BF16}},  {21, {U8, 4, false}},
                                                        {22, {I8, 4}}, {25, {U8, 2, false}},
                                                        {26, {I8, 2}}};
  static const std::map<int64_t, std::string_view> kOthers = {
      {8, "string"},  {12, "uint32"}, {13, "uint64"}, {14, "complex64"}, {15, "complex128"},
      {17, "float8"}, {18, "float8"}, {19, "float8"}, {20, "float8"},    {23, "float4"},
      {24, "float8"}, {27, "float6"}, {28, "float6"}};
  if (const auto found = kTypes.find(code); found != kTypes.end()) {
    return found->second;
  }
  if (code <= 0) {
    throw BadInput("it has no element type");
  }
  throw Unsupported("tensors of {} are not supported", kOthers.contains(code)
                                                           ? std::string(kOthers.at(code))
                                                           : fmt::format("type {}", code));
}

WeightData dense_weight(DType dtype, const std::vector<int64_t>& sizes, std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return weight_at(owner->data(), owner, dtype, sizes);
}

Expr element_at(const WeightData& weight, int64_t index) {
  Expr element;
  rt::with_storage_type(weight.type.dtype, [&]<class Storage>(Storage) {
    const auto value = rt::widen(static_cast<const Storage*>(weight.data)[index]);
    if constexpr (std::is_floating_point_v<decltype(value)>) {
      element = Expr::real(value);
    } else {
      element = Expr(value);
    }
  });
  return element;
}

ConstantReader::Stored ConstantReader::external_bytes(const Proto& tensor, int64_t wanted) {
  std::map<std::string, std::string> entries = {{"offset", "0"}};
  for (const auto& entry : tensor.external_data()) {
    entries[entry.key()] = entry.value();
  }
  const std::string& location = entries["location"];
  if (!files_.contains(location)) {
    files_[location] = std::make_shared<const MappedFile>(data_path(model_, location));
  }
  const std::string_view all = files_[location]->bytes();
  const int64_t offset = byte_count_in(entries["offset"]);
  const int64_t length = entries.contains("length") ? byte_count_in(entries["length"]) : 0;
  if (std::max(length, wanted) > std::ssize(all) - offset) {
    throw BadInput("its data lies past the end of '{}', which has only {}", one_line(location),
                   counted(all.size(), "byte"));
  }
  return {all.substr(offset, length != 0 ? length : wanted), files_[location]};
}

WeightData ConstantReader::read(const Proto& tensor) {
  const ElementType type = element_type(tensor.data_type());
  const int64_t count = count_of(tensor.dims(), kMostElements);
  const std::vector<int64_t> sizes(tensor.dims().begin(), tensor.dims().end());
  const int64_t bits = type.narrow_bits != 0 ? type.narrow_bits : 8 * rt::size_of(type.dtype);
  const int64_t wanted = (count * bits + 7) / 8;
  Stored stored{tensor.raw_data(), owner_};
  if (tensor.data_location() == Proto::EXTERNAL) {
    stored = external_bytes(tensor, wanted);
  } else if (!tensor.has_raw_data()) {
    const auto listed = std::make_shared<const std::string>(listed_bytes(tensor, (bits + 7) / 8));
    stored = {*listed, listed};
  }
  if (std::ssize(stored.bytes) != wanted) {
    throw BadInput("it has {}, and its shape needs {}", counted(stored.bytes.size(), "byte"),
                   wanted);
  }
  if (type.narrow_bits != 0) {
    return dense_weight(type.dtype, sizes, widened_bytes(stored.bytes, type, count));
  }
  if (type.dtype == DType::B8) {
    std::string flags(stored.bytes);
    std::replace_if(
        flags.begin(), flags.end(), [](char byte) { return byte != 0; }, 1);
    return dense_weight(type.dtype, sizes, std::move(flags));
  }
  return reinterpret_cast<uintptr_t>(stored.bytes.data()) % (bits / 8) == 0 && count > 0
             ? weight_at(stored.bytes.data(), stored.owner, type.dtype, sizes)
             : dense_weight(type.dtype, sizes, std::string(stored.bytes));
}

WeightData ConstantReader::read(const onnx::SparseTensorProto& sparse) {
  const WeightData values = read(sparse.values());
  const WeightData places = read(sparse.indices());
  const std::vector<int64_t> sizes(sparse.dims().begin(), sparse.dims().end());
  const int64_t count = count_of(sizes, kMostSparseElements);
  const std::vector<int64_t> extents = places.type.rank() == 2 ? sizes : std::vector{count};
  const int64_t listed = *values.type.count().constant();
  if (places.type.dtype != DType::I64 || places.type.count() != listed * std::ssize(extents)) {
    throw BadInput("its indices do not match its values");
  }
  const int64_t width = rt::size_of(values.type.dtype);
  std::string bytes(count * width, '\0');
  const auto* coordinate = static_cast<const int64_t*>(places.data);
  for (int64_t index = 0; index < listed; ++index) {
    int64_t place = 0;
    for (const int64_t extent : extents) {
      if (*coordinate < 0 || *coordinate >= extent) {
        throw BadInput("its index {} is out of range", *coordinate);
      }
      place = place * extent + *coordinate++;
    }
    std::memcpy(&bytes[place * width], static_cast<const char*>(values.data) + index * width,
                width);
  }
  return dense_weight(values.type.dtype, sizes, std::move(bytes));
}

std::vector<std::string> ConstantReader::files() const {
  std::vector<std::string> paths;
  for (const auto& [location, file] : files_) {
    paths.push_back(file->path());
  }
  return paths;
}

}  // namespace symtrace::from_onnx
