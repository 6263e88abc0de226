#include "runtime/common/message.h"

#include <cinttypes>
#include <cstdio>
#include <cstdlib>

#include "runtime/common/dtype.h"

namespace symtrace::rt {
namespace {

int print_type(DLDataType type, char* buffer, size_t capacity) {
  constexpr const char* kPrefixes[] = {"i", "u", "f", "handle", "bf", "c", "b"};
  if (type.code > SYMTRACE_DL_BOOL || type.lanes != 1) {
    return std::snprintf(buffer, capacity, "(code %d, %d bits, %d lanes)", type.code, type.bits,
                         type.lanes);
  }
  return std::snprintf(buffer, capacity, "%s%d", kPrefixes[type.code], type.bits);
}

int print_real(double real, char* buffer, size_t capacity) {
  const int length = std::snprintf(buffer, capacity, "%.15g", real);
  return std::strtod(buffer, nullptr) == real ? length
                                              : std::snprintf(buffer, capacity, "%.17g", real);
}

}  // namespace

int MessagePiece::print(char* buffer, size_t capacity) const {
  switch (kind_) {
    case Kind::Text:
      return std::snprintf(buffer, capacity, "%s", text_ != nullptr ? text_ : "null");
    case Kind::Integer:
      return std::snprintf(buffer, capacity, "%" PRId64, integer_);
    case Kind::Real:
      return print_real(real_, buffer, capacity);
    case Kind::Type:
      return print_type(type_, buffer, capacity);
  }
  return 0;
}

Message& Message::append(Pieces pieces) {
  for (const MessagePiece& piece : pieces) {
    const auto wanted = static_cast<size_t>(piece.print(next_, left_));
    const size_t written = wanted < left_ ? wanted : left_ - 1;
    next_ += written;
    left_ -= written;
  }
  return *this;
}

Message& Message::append_shape(const int64_t* shape, int rank) {
  append({"["});
  for (int axis = 0; axis < rank; ++axis) {
    append({axis == 0 ? "" : ", ", shape[axis]});
  }
  return append({"]"});
}

}  // namespace symtrace::rt
