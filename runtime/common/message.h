// Builds error messages in a fixed buffer. There is no format string for a model's text to subvert.
#pragma once

#include <symtrace/symtrace.h>

#include <cstdint>
#include <initializer_list>
#include <type_traits>

namespace symtrace::rt {

class MessagePiece {
 public:
  // NOLINTBEGIN(google-explicit-constructor): a message is written as a braced list
  MessagePiece(const char* text) : kind_(Kind::Text), text_(text) {}
  MessagePiece(double real) : kind_(Kind::Real), real_(real) {}
  MessagePiece(DLDataType type) : kind_(Kind::Type), type_(type) {}
  template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
  MessagePiece(T integer) : kind_(Kind::Integer), integer_(static_cast<int64_t>(integer)) {}
  // NOLINTEND(google-explicit-constructor)

  /// Like snprintf.
  int print(char* buffer, size_t capacity) const;

 private:
  enum class Kind : uint8_t { Text, Integer, Real, Type } kind_;
  union {
    const char* text_;
    int64_t integer_;
    double real_;
    DLDataType type_;
  };
};

using Pieces = std::initializer_list<MessagePiece>;

class Message {
 public:
  /// Starts empty. What does not fit is cut off.
  Message(char* buffer, size_t capacity) : next_(buffer), left_(capacity) { *buffer = '\0'; }

  Message& append(Pieces pieces);
  /// "[2, 3]"
  Message& append_shape(const int64_t* shape, int rank);

 private:
  char* next_;
  size_t left_;
};

}  // namespace symtrace::rt
