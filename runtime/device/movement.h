// The kernels that generated loops cannot be: copies, scans, sorts, scatters and transforms.
#pragma once

#include "runtime/device/threads.h"

namespace symtrace::rt::device {

template <int kBytes>
void copy_unit(char* to, const char* from) {
  store_pack(to, from != nullptr ? load_pack<kBytes>(from) : Pack<char, kBytes>{});
}

inline void copy(const Copy& a) {
  for (int64_t unit = first_thread(); unit < a.count; unit += all_threads()) {
    int64_t to = 0;
    int64_t from = 0;
    int64_t rest = unit;
    for (int64_t axis = a.rank - 1; axis >= 0; --axis) {
      const int64_t coordinate = axis == 0 ? rest : peel(rest, a.shape[axis]);
      to += coordinate * a.to_strides[axis];
      from += coordinate * a.from_strides[axis];
    }
    const char* source = a.from != nullptr ? a.from + from : nullptr;
    switch (a.unit_bytes) {
      case 16:
        copy_unit<16>(a.to + to, source);
        break;
      case 8:
        copy_unit<8>(a.to + to, source);
        break;
      case 4:
        copy_unit<4>(a.to + to, source);
        break;
      case 2:
        copy_unit<2>(a.to + to, source);
        break;
      default:
        copy_unit<1>(a.to + to, source);
    }
  }
}

template <class Storage, Combiner kHow>
void scan(const Scan& a) {
  const auto [outer, extent, inner] = a.lines;
  for (Team<int64_t> team(a.team, outer * inner); team.has_work(); team.advance()) {
    const int64_t start = team.unit() / inner * extent * inner + team.unit() % inner;
    Total<Storage> carried{};
    for (int64_t first = 0; first < extent; first += team.size()) {
      const int64_t place = first + team.member();
      const int64_t at = start + smaller(place, extent - 1) * inner;
      Total<Storage> value = widen(static_cast<const Storage*>(a.source)[at]);
      if (first > 0 && team.member() == 0) {
        value = fn::combine<kHow>(carried, value);
      }
      value = team.template scan<kHow>(value, carried);
      if (place < extent && team.stores()) {
        static_cast<Storage*>(a.result)[at] = from_total<Storage>(value);
      }
    }
  }
}

/// Each element finds its own place: by counting in the first pass, and by bisection after it.
template <class Storage>
void sort_pass(const SortPass& a) {
  for (int64_t unit = first_thread(); unit < a.rows * a.length; unit += all_threads()) {
    int64_t row = unit;
    const int64_t at = peel(row, a.length);
    const Storage* keys = static_cast<const Storage*>(a.keys) + row * a.length;
    const int64_t own = a.from != nullptr ? a.from[unit] : at;
    const auto own_key = widen(keys[own]);
    const auto precedes = [&](int64_t other) {
      const auto key = widen(keys[other]);
      const bool is_less = sorts_before(key, own_key);
      return is_less || sorts_before(own_key, key) ? is_less != (a.descending != 0) : other < own;
    };
    const int64_t start = at - at % a.run;
    int64_t place = start;
    if (a.from == nullptr) {
      for (int64_t other = start; other < smaller(start + a.run, a.length); ++other) {
        place += precedes(other) ? 1 : 0;
      }
    } else {
      const int64_t partner = start ^ a.run;
      int64_t low = partner;
      for (int64_t high = smaller(partner + a.run, a.length); low < high;) {
        const int64_t middle = low + (high - low) / 2;
        if (precedes(a.from[row * a.length + middle])) {
          low = middle + 1;
        } else {
          high = middle;
        }
      }
      place = smaller(start, partner) + (at - start) + (low - partner);
    }
    if (place < a.kept) {
      a.to[row * a.kept + place] = own;
    }
  }
}

template <Combiner kHow, class Storage>
Storage combined(Storage total, Storage next) {
  return narrow<Storage>(fn::combine<kHow>(widen(total), widen(next)));
}

/// An element of one or two bytes is swapped with the rest of its aligned word.
template <Combiner kHow, class Storage>
void combine_atomically(Storage* target, Storage next) {
  using Word = std::conditional_t<sizeof(Storage) == 8, unsigned long long, unsigned>;
  using Elements = Pack<Storage, sizeof(Word) / sizeof(Storage)>;
  if constexpr (kHow == Combiner::Sum && std::is_same_v<Storage, int64_t>) {
    atomicAdd(reinterpret_cast<Word*>(target), static_cast<Word>(next));
  } else {
    const uintptr_t lane = reinterpret_cast<uintptr_t>(target) % sizeof(Word) / sizeof(Storage);
    auto* word = reinterpret_cast<Word*>(target - lane);
    for (Word seen = *word, assumed = ~seen; seen != assumed;) {
      auto elements = __builtin_bit_cast(Elements, assumed = seen);
      elements.lanes[lane] = combined<kHow>(elements.lanes[lane], next);
      seen = atomicCAS(word, assumed, __builtin_bit_cast(Word, elements));
    }
  }
}

inline int64_t scatter_position(const Scatter& a, int64_t pick) {
  int64_t position = 0;
  for (int64_t axis = 0; axis < a.axes; ++axis) {
    const int64_t extent = a.extents[axis];
    const int64_t index = a.indices[axis][pick];
    position = position * extent + wrapped_index(index, extent);
  }
  return position;
}

template <class Storage, Combiner kHow>
void scatter(const Scatter& a) {
  using Method = Scatter::Method;
  const auto [outer, extent, inner] = a.lines;
  if (a.method == Method::FindWinners) {
    for (int64_t pick = first_thread(); pick < a.picks; pick += all_threads()) {
      atomicMax(a.winners + scatter_position(a, pick), static_cast<unsigned long long>(pick + 1));
    }
    return;
  }
  const int64_t picks_each = a.method == Method::InOrder ? a.picks : 1;
  const int64_t shares = a.picks / picks_each;
  for (int64_t unit = first_thread(); unit < outer * shares * inner; unit += all_threads()) {
    int64_t line = unit;
    const int64_t lane = peel(line, inner);
    const int64_t first = peel(line, shares);
    for (int64_t pick = first; pick < first + picks_each; ++pick) {
      const int64_t position = scatter_position(a, pick);
      Storage* target = static_cast<Storage*>(a.result) + (line * extent + position) * inner + lane;
      const Storage next =
          static_cast<const Storage*>(a.values)[(line * a.picks + pick) * inner + lane];
      if constexpr (kHow == Combiner::Replace) {
        if (a.method == Method::InOrder || static_cast<int64_t>(a.winners[position]) == pick + 1) {
          *target = next;
        }
      } else if (a.method == Method::InOrder) {
        *target = combined<kHow>(*target, next);
      } else {
        combine_atomically<kHow>(target, next);
      }
    }
  }
}

inline void true_positions(const TruePositions& a) {
  const Team<int64_t> block(kLoopThreads, gridDim.x);
  const int64_t share = (a.length + gridDim.x - 1) / gridDim.x;
  const int64_t begin = blockIdx.x * share;
  const int64_t end = smaller(begin + share, a.length);
  int64_t found = 0;
  if (a.is_counting != 0) {
    for (int64_t at = begin + block.member(); at < end; at += kLoopThreads) {
      found += widen(a.mask[at]) ? 1 : 0;
    }
    found = block.reduce<Combiner::Sum>(found);
    if (block.member() == 0) {
      a.counts[blockIdx.x] = found;
    }
    return;
  }
  for (int64_t earlier = block.member(); earlier < blockIdx.x; earlier += kLoopThreads) {
    found += a.counts[earlier];
  }
  found = block.reduce<Combiner::Sum>(found);
  for (int64_t first = begin; first < end; first += kLoopThreads) {
    const int64_t at = first + block.member();
    const bool is_true = at < end && widen(a.mask[at]);
    int total = 0;
    const int64_t place = found + block.scan<Combiner::Sum>(is_true ? 1 : 0, total) - 1;
    if (is_true && place < a.wanted) {
      a.positions[place] = at;
    }
    found += total;
  }
  for (int64_t place = found + block.member(); blockIdx.x + 1 == gridDim.x && place < a.wanted;
       place += kLoopThreads) {
    a.positions[place] = 0;
  }
}

template <class T>
void fourier_pass(const FourierPass& a) {
  const int64_t span = a.done * a.radix;
  for (int64_t unit = first_thread(); unit < a.rows * a.length; unit += all_threads()) {
    int64_t row = unit;
    int64_t group = peel(row, a.length);
    const int64_t frequency = peel(group, span);
    const T* from =
        static_cast<const T*>(a.from) + 2 * (row * a.length + group * a.done + frequency % a.done);
    const int64_t turn = frequency * (a.length / span);
    T real = 0;
    T imaginary = 0;
    for (int64_t term = 0, power = 0; term < a.radix; ++term) {
      const Pack<T, 2> element = load_pack<2>(from + 2 * term * (a.length / a.radix));
      const Pack<T, 2> root = load_pack<2>(static_cast<const T*>(a.roots) + 2 * power);
      const auto [x, y] = element.lanes;
      const auto [cosine, sine] = root.lanes;
      real += term == 0 ? x : x * cosine - y * sine;
      imaginary += term == 0 ? y : x * sine + y * cosine;
      power += power + turn < a.length ? turn : turn - a.length;
    }
    store_pack(static_cast<T*>(a.to) + 2 * unit, Pack<T, 2>{{real, imaginary}});
  }
}

}  // namespace symtrace::rt::device
