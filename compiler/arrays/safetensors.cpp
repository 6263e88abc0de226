// The safetensors format: the length of a JSON header, the header, then the elements.
#include <algorithm>
#include <cstring>

#include "compiler/arrays/arrays.h"
#include "compiler/support/json.h"
#include "compiler/support/text.h"
#include "compiler/trace/types.h"

namespace symtrace {
namespace {

using Json = nlohmann::ordered_json;

constexpr DLDataType kComplex64 = rt::outer_type(DType::F32, true);

std::string type_name(DLDataType dtype) {
  if (rt::same_type(dtype, kComplex64)) {
    return "C64";
  }
  if (rt::find_dtype(dtype) == nullptr) {
    throw BadInput("--output: a .safetensors file cannot hold c128; use .npz");
  }
  const rt::DTypeInfo& info = *rt::find_dtype(dtype);
  return info.dtype == DType::B8 ? "BOOL" : info.enumerator;
}

Array decode_entry(const std::string& name, const Json& entry, std::string_view data) {
  const auto type = entry.at("dtype").get<std::string>();
  const std::optional<DType> dtype = parse_dtype(type == "BOOL" ? "b8" : lowercase(type));
  const auto begin = entry.at("data_offsets").at(0).get<size_t>();
  const auto end = entry.at("data_offsets").at(1).get<size_t>();
  if (begin > end || end > data.size()) {
    throw BadInput("it is truncated");
  }
  if (!dtype && type != "C64") {
    return {.name = name, .foreign_type = type.empty() ? "''" : type};
  }
  Array array{name,
              dtype ? rt::info(*dtype).dlpack : kComplex64,
              entry.at("shape").get<std::vector<int64_t>>(),
              {},
              std::string(data.substr(begin, end - begin))};
  array.check_size();
  return array;
}

}  // namespace

std::vector<Array> decode_safetensors(std::string_view bytes) {
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), sizeof length);
  bytes.remove_prefix(sizeof length);
  if (length > bytes.size()) {
    throw BadInput("it is truncated");
  }
  std::vector<Array> arrays;
  try {
    const Json header = parse_json<Json>(bytes.substr(0, length));
    for (const auto& item : header.items()) {
      if (item.key() != "__metadata__") {
        arrays.push_back(decode_entry(item.key(), item.value(), bytes.substr(length)));
      }
    }
  } catch (const Json::exception& error) {
    throw BadInput("its header is damaged: {}", one_line(error.what()));
  }
  return arrays;
}

std::string encode_safetensors(const std::vector<Array>& arrays) {
  // Wide elements go first, so that every array is aligned with no gaps.
  std::vector<const Array*> order;
  order.reserve(arrays.size());
  for (const Array& array : arrays) {
    order.push_back(&array);
  }
  std::stable_sort(order.begin(), order.end(),
                   [](const Array* a, const Array* b) { return a->dtype.bits > b->dtype.bits; });
  Json header = Json::object();
  std::string data;
  for (const Array* array : order) {
    header[array->name] = {{"dtype", type_name(array->dtype)},
                           {"shape", array->shape},
                           {"data_offsets", {data.size(), data.size() + array->bytes.size()}}};
    data += array->bytes;
  }
  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.append(-text.size() % sizeof(uint64_t), ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text + data;
}

}  // namespace symtrace
