// NumPy's .npy format: a header that is a Python dict, then the elements.
#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

#include "compiler/arrays/arrays.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "runtime/common/dtype.h"

namespace symtrace {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
/// By DLPack's type codes.
constexpr std::string_view kKindLetters = "iuf  cb";

/// What follows `key` in the header.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) {
    throw BadInput("its header has no '{}'", key);
  }
  return trim(header.substr(colon + 1));
}

int64_t leading_number(std::string_view text) {
  int64_t number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

/// NumPy has no bf16, so it is written as the f32 of the same value.
Array widened(const Array& array) {
  Array wide{array.name,
             rt::info(rt::DType::F32).dlpack,
             array.shape,
             {},
             std::string(2 * array.bytes.size(), '\0')};
  for (size_t at = 0; at < array.bytes.size(); at += 2) {
    std::memcpy(&wide.bytes[2 * at + 2], &array.bytes[at], 2);
  }
  return wide;
}

}  // namespace

Array decode_npy(std::string_view bytes) {
  constexpr size_t kLengthAt = 8;
  if (!bytes.starts_with(kMagic) || bytes.size() < kLengthAt + 4) {
    throw BadInput("it is not a whole .npy file");
  }
  const size_t width = bytes[kMagic.size()] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, bytes.data() + kLengthAt, width);
  bytes.remove_prefix(kLengthAt + width);
  if (length > bytes.size()) {
    throw BadInput("it is truncated");
  }
  const std::string_view header = bytes.substr(0, length);

  const std::string_view type = value_of(header, "descr");  // such as '<f4'
  const size_t code =
      type.size() > 4 && type[2] != ' ' ? kKindLetters.find(type[2]) : std::string_view::npos;
  const int64_t size = code != std::string_view::npos ? leading_number(type.substr(3)) : 0;
  if (size < 1 || size > 16) {
    const std::string_view spelled = type.substr(0, type.find('\'', 1) + 1);
    return {.foreign_type =
                type.starts_with('\'') && !spelled.empty() ? std::string(spelled) : "record"};
  }
  Array array{"",
              {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size), 1},
              {},
              {},
              std::string(bytes.substr(length))};
  const std::string_view shape = value_of(header, "shape");
  if (!shape.starts_with('(')) {
    throw BadInput("its shape is not a tuple");
  }
  for (const std::string& extent : split(shape.substr(1, shape.find(')') - 1), ',')) {
    if (!trim(extent).empty()) {
      array.shape.push_back(leading_number(trim(extent)));
    }
  }
  array.check_size();
  const int64_t part = code == kDLComplex ? size / 2 : size;
  if (part * (code == kDLComplex ? 2 : 1) != size) {
    throw BadInput("its elements are not numbers or bools");
  }
  for (auto at = array.bytes.begin(); type[1] == '>' && at != array.bytes.end(); at += part) {
    std::reverse(at, at + part);
  }
  if (value_of(header, "fortran_order").starts_with("True")) {
    int64_t stride = 1;
    for (const int64_t extent : array.shape) {
      array.strides.push_back(std::exchange(stride, stride * extent));
    }
  }
  return array;
}

std::string encode_npy(const Array& array) {
  constexpr size_t kAlignment = 64;
  constexpr size_t kPreamble = 10;
  if (array.dtype.code == kDLBfloat) {
    return encode_npy(widened(array));
  }
  std::string header = fmt::format(
      "{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({}), }}",
      kKindLetters[array.dtype.code], array.dtype.bits / 8,
      join(array.shape, " ", [](int64_t extent) { return fmt::format("{},", extent); }));
  header.append(kAlignment - 1 - (kPreamble + header.size()) % kAlignment, ' ').append("\n");
  const std::string version_and_length = {1, 0, static_cast<char>(header.size() % 256),
                                          static_cast<char>(header.size() / 256)};
  return std::string(kMagic) + version_and_length + header + array.bytes;
}

}  // namespace symtrace
