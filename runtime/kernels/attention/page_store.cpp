// Writes new keys and values into their pages.
#include "runtime/kernels/attention/page_rounding.h"
#include "runtime/kernels/attention/paged.h"
#include "runtime/kernels/scratch.h"

namespace symtrace::rt {
namespace {

/// What multiplies a row to give its elements. The inverse goes to `scale`.
template <class Element>
float factor_of(const float* row, int64_t width, bool is_key, uint8_t* scale) {
  if constexpr (std::is_same_v<Element, float>) {
    return 1;
  }
  const float size =
      is_key && sizeof(Element) == 2 ? length_of(row, width) : largest_of(row, width);
  const float unit = size / (sizeof(Element) == 2 ? kLongest16 : kLargest8);
  __builtin_memcpy(scale, &unit, sizeof unit);
  return 1 / unit;
}

template <class Element>
Vector<Element> elements_of(const float* from, int64_t count, float factor) {
  if constexpr (std::is_same_v<Element, float>) {
    return load(from, count);
  } else {
    return rounded_lanes<Element>(load(from, count), factor);
  }
}

template <class Element>
void store_key(const PageLayout& layout, uint8_t* head, int64_t token, const float* key) {
  constexpr int64_t kBytes = sizeof(Element);
  constexpr int64_t kDepth = kBytes == 4 ? 1 : 2;
  const int64_t width = layout.key_width;
  const float factor =
      factor_of<Element>(key, width, true, head + PageLayout::kKeyScales + 4 * token);
  uint8_t* to = head + PageLayout::kKeys + layout.key_at(token, 0) * kBytes;
  for (int64_t column = 0; column < width; column += kLanes) {
    Element elements[kLanes];
    store_register(elements, elements_of<Element>(key + column, width - column, factor),
                   AllLanes());
    for (int64_t lane = 0; lane < smaller(kLanes, width - column); lane += kDepth) {
      __builtin_memcpy(to + (column + lane) * kPagePanel * kBytes, elements + lane,
                       kDepth * kBytes);
    }
  }
}

/// Its neighbour's elements lie between its own, and another thread may be writing those.
template <class Element>
void store_value(const PageLayout& layout, uint8_t* head, int64_t token, const float* value) {
  constexpr int64_t kBytes = sizeof(Element);
  constexpr int64_t kDepth = kBytes == 4 ? 1 : 2;
  const int64_t width = layout.value_width;
  const float factor =
      factor_of<Element>(value, width, false, head + PageLayout::kValueScales + 4 * token);
  for (int64_t column = 0; column < width; column += kLanes) {
    Element elements[kLanes];
    store_register(elements, elements_of<Element>(value + column, width - column, factor),
                   AllLanes());
    uint8_t* to = head + layout.values() + layout.value_at(token, column) * kBytes;
#pragma GCC unroll 16
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      __builtin_memcpy(to + lane * kDepth * kBytes, elements + lane, kBytes);
    }
  }
}

template <class Element>
void store_rows(const StoreInPagesArguments& a, Range rows) {
  const PageLayout layout{a.layout.key_width, a.layout.value_width, 8 * sizeof(Element)};
  for (int64_t row = rows.first; row < rows.first + rows.count; ++row) {
    const int64_t slot = clamped_index(a.slots[row], a.page_count * kPageTokens);
    for (int64_t head = 0; head < a.key_heads; ++head) {
      uint8_t* to = a.result + (slot / kPageTokens * a.key_heads + head) * layout.head_bytes();
      store_key<Element>(layout, to, slot % kPageTokens, a.key.at(row, head));
      store_value<Element>(layout, to, slot % kPageTokens, a.value.at(row, head));
    }
  }
}

}  // namespace

void store_in_pages(const Workers& workers, const StoreInPagesArguments& a) {
  if (a.result != a.cache) {
    __builtin_memcpy(a.result, a.cache,
                     static_cast<size_t>(a.page_count * a.key_heads * a.layout.head_bytes()));
  }
  const auto store = a.layout.bits == 32   ? store_rows<float>
                     : a.layout.bits == 16 ? store_rows<int16_t>
                                           : store_rows<int8_t>;
  constexpr double kWorkOfElement = 16;  // each is written alone
  const int64_t elements = a.rows * a.key_heads * (a.layout.key_width + a.layout.value_width);
  for_each_range(workers, a.rows, kWorkOfElement * static_cast<double>(elements),
                 [&](Range rows, void* /*scratch*/) { store(a, rows); });
}

}  // namespace symtrace::rt
