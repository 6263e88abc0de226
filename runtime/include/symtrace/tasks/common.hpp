// What the tasks share. Include <symtrace/tasks.hpp>.
#pragma once

#include <symtrace/tasks.h>

#include <algorithm>
#include <exception>
#include <initializer_list>
#include <iterator>
#include <mutex>
#include <optional>
#include <ranges>
#include <symtrace/symtrace.hpp>

namespace symtrace {
inline namespace v2 {

using Token = int32_t;

/// Borrows its pixels: {data, width, height}, with a byte of red, green and blue for each.
using Image = symtrace_image;

/// Borrows one channel of samples from -1 to 1. The rate, in hertz, must be the model's.
struct Recording {
  std::span<const float> samples;
  int32_t rate = 0;
};

/// Dense and row-major.
struct Matrix {
  size_t rows = 0;
  size_t columns = 0;
  std::vector<float> values{};

  std::span<const float> operator[](size_t row) const {
    return std::span(values).subspan(row * columns, columns);
  }
};

/// Stops the calls that have it in their options, also later ones. Copies are the same canceller.
class Canceller {
 public:
  Canceller() {
    symtrace_canceller* made = nullptr;
    detail::check(symtrace_canceller_create(&made));
    handle_.reset(made, symtrace_canceller_free);
  }

  /// For any thread, or a signal handler.
  void cancel() const noexcept { symtrace_canceller_cancel(handle()); }
  symtrace_canceller* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<symtrace_canceller> handle_;
};

namespace detail {

/// A braced list never deduces this, so {"a", "b"} is not taken for two ends of one string.
template <class T>
concept OneText = std::convertible_to<const T&, std::string_view>;

/// A text is no list of tokens, and a view of a string that a range makes on the fly would dangle.
template <class Element, class Item>
concept Lends = std::convertible_to<Element, Item> &&
    (!std::is_arithmetic_v<Item> || std::is_same_v<std::decay_t<Element>, Item>)&&(
        !std::is_same_v<Item, std::string_view> || std::is_lvalue_reference_v<Element> ||
        std::is_trivially_destructible_v<std::decay_t<Element>>);

template <class Range, class Item>
concept RangeOf =
    std::ranges::input_range<Range> && Lends<std::ranges::range_reference_t<Range>, Item>;

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

inline symtrace_text text_of(std::string_view text) {
  return {text.data(), text.size()};
}

inline symtrace_text optional_text(const std::optional<std::string>& text) {
  return text ? text_of(*text) : symtrace_text{};
}

inline std::string string_of(symtrace_text text) {
  return std::string(std::string_view(text.data, text.size));
}

inline const char* c_string(const std::string& text, const char* name) {
  if (text.find('\0') != text.npos) {
    throw InputError(std::string(name) + ": got a text with a zero byte");
  }
  return text.c_str();
}

inline const char* optional_c_string(const std::optional<std::string>& text, const char* name) {
  return text ? c_string(*text, name) : nullptr;
}

inline int32_t switch_of(std::optional<bool> value) {
  return !value ? SYMTRACE_DEFAULT : *value ? SYMTRACE_YES : SYMTRACE_NO;
}

template <class Number>
Number number_of(std::optional<Number> value) {
  return value == Number{0} ? static_cast<Number>(SYMTRACE_ZERO) : value.value_or(0);
}

inline symtrace_recording recording_of(const Recording& recording) {
  return {recording.samples.data(), recording.samples.size(), recording.rate};
}

template <class Items, class Convert>
auto converted(const Items& items, const Convert& convert) {
  std::vector<decltype(convert(*items.begin()))> made;
  made.reserve(items.size());
  std::transform(items.begin(), items.end(), std::back_inserter(made), convert);
  return made;
}

/// Carries the first exception of a caller's hooks around the C interface.
class Thrown {
 public:
  template <class Body>
  symtrace_status guard(const Body& body) noexcept {
    try {
      body();
      return SYMTRACE_OK;
    } catch (...) {
      const std::lock_guard turn(mutex_);
      first_ = first_ ? first_ : std::current_exception();
      return SYMTRACE_SYSTEM_ERROR;
    }
  }

  void check(symtrace_status status) {
    if (const std::lock_guard turn(mutex_); status != SYMTRACE_OK && first_) {
      std::rethrow_exception(first_);
    }
    detail::check(status);
  }

 private:
  std::mutex mutex_;
  std::exception_ptr first_;
};

}  // namespace detail

/// The inputs of a call: a braced list, or any range of them.
template <class Item>
class Inputs {
 public:
  Inputs(std::initializer_list<Item> items) : items_(items) {}
  template <detail::RangeOf<Item> Range>
  Inputs(Range&& range) {  // NOLINT(google-explicit-constructor)
    for (auto&& item : range) {
      items_.push_back(item);
    }
  }

  const std::vector<Item>& items() const { return items_; }

 private:
  std::vector<Item> items_;
};

using Texts = Inputs<std::string_view>;

}  // namespace v2
}  // namespace symtrace
