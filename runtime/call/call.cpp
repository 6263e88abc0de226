#include "runtime/call/call.h"

#include <cstring>
#include <iterator>

namespace symtrace::rt {
namespace {

const char* kind_name(int32_t kind) {
  constexpr const char* kNames[] = {"None", "a tensor", "an int", "a float", "a bool", "a string"};
  return kind >= 0 && kind <= SYMTRACE_STRING ? kNames[kind] : "a value of unknown kind";
}

/// What PyTorch and NumPy call one of a model's types.
const char* python_name(DLDataType dtype) {
  constexpr const char* kNames[] = {"float64", "float32", "float16", "bfloat16", "int64",
                                    "int32",   "int16",   "int8",    "uint8",    "bool"};
  static_assert(std::size(kNames) == std::size(kDTypes));
  if (const DTypeInfo* real = find_dtype(dtype)) {
    return kNames[real - kDTypes];
  }
  return dtype.bits == 64 ? "complex64" : "complex128";
}

int64_t magnitude(int64_t value) {
  return value < 0 ? -value : value;
}

/// True if the axes nest: each stride steps over everything that the smaller strides reach.
bool has_distinct_elements(const DLTensor& tensor) {
  if (is_dense(tensor) || tensor.strides == nullptr) {
    return true;
  }
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    int64_t reach = 0;
    for (int other = 0; other < tensor.ndim; ++other) {
      if (other != axis && magnitude(tensor.strides[other]) <= magnitude(tensor.strides[axis])) {
        reach += (tensor.shape[other] - 1) * magnitude(tensor.strides[other]);
      }
    }
    if (tensor.shape[axis] > 1 && reach >= magnitude(tensor.strides[axis])) {
      return false;
    }
  }
  return true;
}

}  // namespace

Message Call::fail() {
  status_ = SYMTRACE_INVALID_INPUT;
  return {host_.message, host_.message_capacity};
}

bool Call::fail(size_t input, Pieces pieces) {
  fail().append({"input '", entry_.input_names[input], "'"}).append(pieces);
  return false;
}

symtrace_status Call::refuse(Pieces pieces) {
  fail().append(pieces);
  return status_;
}

symtrace_status Call::refuse_sizes() {
  Message message = fail();
  for (size_t input = 0; input < input_count_; ++input) {
    if (inputs_[input].kind == SYMTRACE_TENSOR) {
      message.append({"input '", entry_.input_names[input], "': got shape "});
      message.append_shape(tensor(input).shape, tensor(input).ndim).append({"; "});
    } else if (inputs_[input].kind == SYMTRACE_INT) {
      message.append({"input '", entry_.input_names[input], "': got ", integer(input), "; "});
    }
  }
  message.append({"a size that the model computes overflows 64 bits or divides by zero"});
  return status_;
}

bool Call::refuse_count() {
  Message message = fail();
  message.append({"got ", input_count_, input_count_ == 1 ? " input" : " inputs", ", expected ",
                  entry_.input_count});
  for (size_t input = 0; input < entry_.input_count; ++input) {
    message.append({input == 0 ? ": '" : ", '", entry_.input_names[input], "'"});
  }
  return false;
}

bool Call::start_explaining(size_t variant) {
  *host_.message = '\0';
  if (variant == entry_.variant_count) {
    refuse({"no variant of the model takes these inputs:"});
  }
  return true;
}

void Call::add_line(Pieces pieces) const {
  const size_t used = std::strlen(host_.message);
  Message(host_.message + used, host_.message_capacity - used)
      .append({used == 0 ? "" : "\n"})
      .append(pieces);
}

bool Call::has_kind(size_t input, symtrace_kind kind) {
  return inputs_[input].kind == kind ||
         fail(input, {": got ", kind_name(inputs_[input].kind), ", expected ", kind_name(kind)});
}

bool Call::check_tensor(size_t input, DLDataType dtype, int rank) {
  if (!has_kind(input, SYMTRACE_TENSOR)) {
    return false;
  }
  const DLTensor& given = tensor(input);
  const auto device = static_cast<int>(given.device.device_type);
  if (host_.device != nullptr && device == kDLCUDA) {
    if (given.device.device_id != host_.device->ordinal) {
      return fail(input, {": got a tensor on CUDA device ", given.device.device_id,
                          ", expected one on device ", host_.device->ordinal, " or on the CPU"});
    }
  } else if (device != kDLCPU && device != kDLCUDAHost) {
    return device == kDLCUDA
               ? fail(input, {": got a tensor on a CUDA device, expected one on the CPU"})
               : fail(input,
                      {": got a tensor on DLPack device type ", device, ", expected one on the CPU",
                       host_.device != nullptr ? " or a CUDA device" : ""});
  }
  if (!same_type(given.dtype, dtype)) {
    const char* name = python_name(dtype);
    return fail(input, {": got dtype ", given.dtype, ", expected ", dtype,
                        "; convert it before the call, with .to(torch.", name, ") or .astype('",
                        name, "')"});
  }
  if (given.ndim != rank) {
    return fail(input, {": got ", given.ndim, given.ndim == 1 ? " dimension" : " dimensions",
                        ", expected ", rank});
  }
  if (rank > 0 && given.shape == nullptr) {
    return fail(input, {": got a null shape"});
  }
  CheckedSizes sizes;
  int64_t bytes = dtype.bits / 8;
  bool empty = false;
  for (int axis = 0; axis < rank; ++axis) {
    if (given.shape[axis] < 0) {
      return fail(input,
                  {", dimension ", axis, ": got ", given.shape[axis], ", expected at least 0"});
    }
    empty = empty || given.shape[axis] == 0;
    bytes = sizes.mul(bytes, larger(given.shape[axis], 1));
  }
  if (sizes.failed()) {
    fail()
        .append({"input '", entry_.input_names[input], "': got shape "})
        .append_shape(given.shape, rank)
        .append({", whose size overflows 64 bits"});
    return false;
  }
  return given.data != nullptr || empty || host_.is_query != 0 ||
         fail(input, {": got a null data pointer"});
}

bool Call::is_scalar(size_t input, symtrace_kind kind) {
  if (kind == SYMTRACE_FLOAT && inputs_[input].kind == SYMTRACE_INT) {
    return true;
  }
  return has_kind(input, kind) &&
         (kind != SYMTRACE_BOOL || integer(input) == 0 || integer(input) == 1 ||
          fail(input, {": got ", integer(input), ", expected a bool, 0 or 1"}));
}

bool Call::is_string(size_t input, const char* expected) {
  if (!has_kind(input, SYMTRACE_STRING)) {
    return false;
  }
  const char* given = inputs_[input].as.string;
  return (given != nullptr && std::strcmp(given, expected) == 0) ||
         fail(input, {": got '", given, "', expected '", expected, "' (fixed at export)"});
}

bool Call::is_writable(size_t input) {
  if (!has_distinct_elements(tensor(input))) {
    return fail(input, {": the model writes to it, but its elements share memory; pass a copy"});
  }
  for (size_t other = 0; other < input_count_ && host_.is_query == 0; ++other) {
    if (other != input && inputs_[other].kind == SYMTRACE_TENSOR &&
        spans_overlap(tensor(input), tensor(other))) {
      return fail(input, {": the model writes to it, but it overlaps or interleaves with input '",
                          entry_.input_names[other], "'; pass a copy"});
    }
  }
  return true;
}

const void* Call::stage(size_t input, void* staging) const {
  const DLTensor& given = tensor(input);
  copy_strided(staging, nullptr, first_element(given), given.strides, given.shape, given.ndim,
               given.dtype.bits / 8);
  return staging;
}

void Call::write_input(size_t input, const void* dense) const {
  const DLTensor& given = tensor(input);
  if (dense == first_element(given)) {
    return;  // it was changed in place
  }
  copy_strided(first_element(given), given.strides, dense, nullptr, given.shape, given.ndim,
               given.dtype.bits / 8);
}

bool Call::workspace(int64_t bytes, char** arena) {
  void* memory = nullptr;
  status_ = host_.workspace(host_.self, bytes, &memory);
  *arena = static_cast<char*>(memory);
  return status_ == SYMTRACE_OK;
}

bool Call::make_output(size_t output, DLDataType dtype, std::initializer_list<int64_t> shape) {
  status_ =
      host_.output(host_.self, output, dtype, static_cast<int32_t>(shape.size()), shape.begin());
  return status_ == SYMTRACE_OK;
}

void Call::step(const char* description, double operations, double bytes) const {
  const symtrace_step step{description, operations, bytes};
  host_.on_step(host_.self, description != nullptr ? &step : nullptr);
}

void Call::set_output(size_t output, symtrace_kind kind, int64_t integer) {
  outputs_[output].kind = kind;
  outputs_[output].as.integer = integer;
}

void Call::set_output(size_t output, double real) {
  outputs_[output].kind = SYMTRACE_FLOAT;
  outputs_[output].as.real = real;
}

void Call::set_output(size_t output, const char* string) {
  outputs_[output].kind = SYMTRACE_STRING;
  outputs_[output].as.string = string;
}

}  // namespace symtrace::rt
