#include "runtime/tasks/folder/tensor_file.h"

#include <cstring>

#include "runtime/common/element.h"
#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/folder/description.h"

namespace symtrace::tasks {
namespace {

template <class Stored>
std::vector<float> widened(std::string_view bytes) {
  std::vector<float> values(bytes.size() / sizeof(Stored));
  for (size_t at = 0; at < values.size(); ++at) {
    Stored stored{};
    std::memcpy(&stored, &bytes[at * sizeof stored], sizeof stored);
    values[at] = rt::widen(stored);
  }
  return values;
}

}  // namespace

TensorFile::TensorFile(const std::filesystem::path& path)
    : name_(path.filename()), bytes_(read_file(path, uintmax_t{1} << 33)) {
  uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, bytes_.data(), std::min(bytes_.size(), sizeof header_bytes));
  if (bytes_.size() < sizeof header_bytes || header_bytes > bytes_.size() - sizeof header_bytes) {
    fail(SYMTRACE_INVALID_MODEL, "{} is cut short, or is no safetensors file", name_);
  }
  const std::string_view rest = std::string_view(bytes_).substr(sizeof header_bytes);
  header_ = parse_json(name_, rest.substr(0, header_bytes));
  data_ = rest.substr(header_bytes);
  header_.erase("__metadata__");
}

std::optional<StoredTensor> TensorFile::take(const std::string& name) {
  if (!header_.contains(name)) {
    return std::nullopt;
  }
  const Json entry = std::move(header_[name]);
  header_.erase(name);
  const std::string type = entry.at("dtype");
  if (type != "F32" && type != "F16" && type != "BF16") {
    fail(SYMTRACE_INVALID_MODEL, "{} is of {}, expected F32, F16 or BF16", name, type);
  }
  StoredTensor tensor{entry.at("shape").get<std::vector<int64_t>>()};
  const auto [first, end] = entry.at("data_offsets").get<std::array<uint64_t, 2>>();
  double size = type == "F32" ? 4 : 2;
  for (const int64_t extent : tensor.shape) {
    size *= static_cast<double>(extent);
  }
  if (first > end || end > data_.size() || size != static_cast<double>(end - first)) {
    fail(SYMTRACE_INVALID_MODEL, "{} does not hold all of {}", name_, name);
  }
  const std::string_view bytes = data_.substr(first, end - first);
  tensor.values = type == "F32"   ? widened<float>(bytes)
                  : type == "F16" ? widened<rt::Float16>(bytes)
                                  : widened<rt::BFloat16>(bytes);
  return tensor;
}

std::optional<std::string> TensorFile::any_left() const {
  return header_.empty() ? std::nullopt : std::optional(header_.begin().key());
}

}  // namespace symtrace::tasks
