#include "runtime/common/pages.h"

#include "runtime/reference/access.h"

namespace symtrace::rt::reference {
namespace {

/// The key or the value of one head at one position.
class Entry {
 public:
  Entry(const Tensor& cache, const PageLayout& layout, int64_t slot, int64_t head, bool is_key)
      : layout_(layout),
        head_(elements<char>(cache) + slot / kPageTokens * cache.shape[1] +
              head * layout.head_bytes()),
        token_(slot % kPageTokens),
        is_key_(is_key) {}

  double operator[](int64_t column) const {
    if (layout_.bits == 32) {
      return read<float>(element(column));
    }
    const double scale = read<float>(scale_place());
    return scale *
           (layout_.bits == 16 ? read<int16_t>(element(column)) : read<int8_t>(element(column)));
  }

  void assign(const float* from) const {
    const int64_t width = is_key_ ? layout_.key_width : layout_.value_width;
    const double scale = scale_of(from, width);
    if (layout_.bits != 32) {
      write(scale_place(), static_cast<float>(scale));
    }
    for (int64_t column = 0; column < width; ++column) {
      const double whole = __builtin_isfinite(scale) ? __builtin_rint(from[column] / scale) : 0;
      if (layout_.bits == 32) {
        write(element(column), from[column]);
      } else if (layout_.bits == 16) {
        write(element(column), static_cast<int16_t>(whole));
      } else {
        write(element(column), static_cast<int8_t>(whole));
      }
    }
  }

 private:
  template <class T>
  static T read(const char* place) {
    T value;
    __builtin_memcpy(&value, place, sizeof value);
    return value;
  }

  template <class T>
  static void write(char* place, T value) {
    __builtin_memcpy(place, &value, sizeof value);
  }

  double scale_of(const float* from, int64_t width) const {
    double squares = 0;
    double size = kLeastSize;
    for (int64_t column = 0; column < width; ++column) {
      squares += double{from[column]} * from[column];
      size = std::max(size, __builtin_fabs(from[column]));
    }
    if (squares != squares || (is_key_ && layout_.bits == 16)) {
      size = std::max(__builtin_sqrt(squares), size);  // which keeps a NaN
    }
    return size / (layout_.bits == 16 ? kLongest16 : kLargest8);
  }

  char* scale_place() const {
    return head_ + (is_key_ ? PageLayout::kKeyScales : PageLayout::kValueScales) + 4 * token_;
  }

  char* element(int64_t column) const {
    const int64_t bytes = layout_.bits / 8;
    return head_ + (is_key_ ? PageLayout::kKeys + layout_.key_at(token_, column) * bytes
                            : layout_.values() + layout_.value_at(token_, column) * bytes);
  }

  PageLayout layout_;
  char* head_;
  int64_t token_;
  bool is_key_;
};

/// One head of one row of a PagedAttention.
class Query {
 public:
  Query(const Arguments& arguments, int64_t row, int64_t head)
      : query_(arguments.tensors[1]),
        cache_(arguments.tensors[2]),
        pages_(arguments.tensors[3]),
        layout_{query_.shape[2], arguments.tensors[0].shape[2], arguments.attributes[0]},
        index_(row * query_.shape[1] + head),
        key_head_(head / (query_.shape[1] / arguments.attributes[1])),
        sequence_(clamped_index(elements<int64_t>(arguments.tensors[4])[row], pages_.shape[0])),
        last_(clamped_index(elements<int64_t>(arguments.tensors[6])[row],
                            pages_.shape[1] * kPageTokens)),
        first_(clamped_index(elements<int64_t>(arguments.tensors[5])[row], last_ + 1)),
        scale_(arguments.real),
        cap_(__builtin_bit_cast(double, arguments.attributes[2])),
        sink_(arguments.tensor_count > 7 ? elements<float>(arguments.tensors[7])[head]
                                         : -__builtin_inf()) {}

  void attend(float* results) const {
    double most = sink_;
    for (int64_t position = first_; position <= last_; ++position) {
      most = std::max(most, score(position));
    }
    constexpr int64_t kColumns = 128;  // at a time, since there is no memory to be had
    for (int64_t start = 0; start < layout_.value_width; start += kColumns) {
      const int64_t columns = std::min(kColumns, layout_.value_width - start);
      double sums[kColumns] = {};
      double total = __builtin_exp(sink_ - most);
      for (int64_t position = first_; position <= last_; ++position) {
        const double weight = __builtin_exp(score(position) - most);
        const Entry value = entry(position, false);
        total += weight;
        for (int64_t column = 0; column < columns; ++column) {
          sums[column] += weight * value[start + column];
        }
      }
      for (int64_t column = 0; column < columns; ++column) {
        results[index_ * layout_.value_width + start + column] =
            static_cast<float>(sums[column] / total);
      }
    }
  }

 private:
  Entry entry(int64_t position, bool is_key) const {
    const int64_t page =
        elements<int64_t>(pages_)[sequence_ * pages_.shape[1] + position / kPageTokens];
    const int64_t slot = clamped_index(page, cache_.shape[0]) * kPageTokens;
    return {cache_, layout_, slot + position % kPageTokens, key_head_, is_key};
  }

  double score(int64_t position) const {
    const Entry key = entry(position, true);
    double sum = 0;
    for (int64_t column = 0; column < layout_.key_width; ++column) {
      sum += elements<float>(query_)[index_ * layout_.key_width + column] * key[column];
    }
    return cap_ > 0 ? cap_ * __builtin_tanh(scale_ * sum / cap_) : scale_ * sum;
  }

  const Tensor& query_;
  const Tensor& cache_;
  const Tensor& pages_;
  PageLayout layout_;
  int64_t index_;
  int64_t key_head_;
  int64_t sequence_;
  int64_t last_;
  int64_t first_;
  double scale_;
  double cap_;
  double sink_;
};

}  // namespace

void store_in_pages(const Arguments& arguments) {
  const Tensor& cache = arguments.tensors[0];
  const Tensor& keys = arguments.tensors[2];
  const Tensor& values = arguments.tensors[3];
  const PageLayout layout{keys.shape[2], values.shape[2], arguments.attributes[0]};
  if (cache.data != arguments.tensors[1].data) {
    copy_all(cache, arguments.tensors[1]);
  }
  for (int64_t index = 0; index < keys.shape[0] * keys.shape[1]; ++index) {
    const int64_t head = index % keys.shape[1];
    const int64_t slot =
        clamped_index(elements<int64_t>(arguments.tensors[4])[index / keys.shape[1]],
                      cache.shape[0] * kPageTokens);
    Entry(cache, layout, slot, head, true).assign(elements<float>(keys) + index * keys.shape[2]);
    Entry(cache, layout, slot, head, false)
        .assign(elements<float>(values) + index * values.shape[2]);
  }
}

void paged_attention(const Arguments& arguments) {
  const Tensor& result = arguments.tensors[0];
  for (int64_t row = 0; row < result.shape[0]; ++row) {
    for (int64_t head = 0; head < result.shape[1]; ++head) {
      Query(arguments, row, head).attend(elements<float>(result));
    }
  }
}

}  // namespace symtrace::rt::reference
