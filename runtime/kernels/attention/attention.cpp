// Cuts attention into tasks.
#include <initializer_list>

#include "runtime/kernels/attention/decoding.h"
#include "runtime/kernels/attention/dot_scores.h"
#include "runtime/kernels/attention/tiled.h"

namespace symtrace::rt {
namespace {

/// One sequence of those that lie one after another. Whatever the bounds, it is within the buffers.
AttentionArguments sequence_of(const AttentionArguments& all, int64_t index) {
  const auto within = [](int64_t value, int64_t most) { return larger(0, smaller(value, most)); };
  const auto advanced = [](const void* data, DType dtype, int64_t elements) {
    return const_cast<char*>(static_cast<const char*>(data)) + elements * size_of(dtype);
  };
  const int64_t start = within(all.starts[index], all.rows);
  const int64_t first = within(all.firsts[index], all.keys);
  AttentionArguments one = all;
  one.queries = one.keys =
      within(within(all.starts[index + 1], all.rows) - start, all.keys - first);
  for (Strided* operand : {&one.query, &one.key, &one.value}) {
    operand->data = advanced(operand->data, operand->dtype, start * operand->strides[2]);
  }
  const int64_t* steps = all.mask.strides;
  one.mask.data =
      advanced(all.mask.data, all.mask.dtype, index * steps[0] + first * (steps[2] + steps[3]));
  one.result = advanced(all.result, all.query.dtype, start * all.heads * all.value_width);
  return one;
}

/// Each task copies all the keys and values, so it takes as many queries as leave enough tasks.
int64_t queries_per_task(const Workers& workers, int64_t threads, const AttentionArguments& a) {
  constexpr int64_t kEnoughToRepayCopying = 128;
  constexpr int64_t kEvenEnough = 8;
  if (a.dot_scores != nullptr && a.dot_scores->values != nullptr) {
    return kEnoughToRepayCopying;  // these meet hidden values too, as far as the task copies them
  }
  const auto tasks = [&](int64_t size) { return a.batch * a.heads * ceil_div(a.queries, size); };
  const auto is_even = [&](int64_t count) {
    const bool are_alike = !a.causal && a.starts == nullptr && count % threads == 0;
    return count >= (are_alike ? kEvenEnough / 2 : kEvenEnough) * threads;
  };
  int64_t size = kQueryBlock;
  while (size > kEnoughToRepayCopying &&
         (8 * size * (a.key_width + a.value_width) > workers.l2_bytes() ||
          (threads > 1 && !is_even(tasks(size))))) {
    size /= 2;
  }
  while (size > larger(kQueryStrip, 2 * kPanel) && tasks(size) < 2 * threads &&
         tasks(size) % threads != 0) {
    size /= 2;
  }
  return round_up(ceil_div(a.queries, ceil_div(a.queries, size)), kQueryStrip);
}

}  // namespace

void attention(const Workers& workers, const AttentionArguments& arguments) {
  const int64_t heads = arguments.batch * arguments.heads;
  if (heads == 0 || arguments.queries == 0 || arguments.value_width == 0) {
    return;
  }
  if (has_few_queries(arguments)) {
    return attend_by_query(workers, arguments);
  }
  const double work = static_cast<double>(heads * round_up(arguments.queries, kPanel)) *
                      static_cast<double>(arguments.keys + kPanel) *
                      static_cast<double>(arguments.key_width + arguments.value_width) / 2;
  const int64_t threads = workers.useful(work);
  const int64_t size = queries_per_task(workers, threads, arguments);
  const int64_t blocks = ceil_div(arguments.queries, size);
  const auto queries_of = [&](int64_t task, int64_t queries) {
    const int64_t head = task / blocks;
    // Under a causal mask the last queries take longest, so they go first.
    const int64_t first = (blocks - 1 - task % blocks) * size;
    return Queries{head / arguments.heads, head % arguments.heads, first,
                   head < heads ? smaller(size, queries - first) : 0};
  };
  workers.run(threads, heads * blocks, [&](int64_t task, void* scratch) {
    const auto attend = [&](const AttentionArguments& some) {
      Queries own = queries_of(task, some.queries);
      Queries next = queries_of(task + 1, some.queries);
      if (some.starts != nullptr) {
        next.count = next.batch == own.batch ? next.count : 0;
        own.batch = next.batch = 0;
      }
      if (own.count > 0) {
        attend_tiled(some, own, next, scratch);
      }
    };
    arguments.starts == nullptr ? attend(arguments)
                                : attend(sequence_of(arguments, task / blocks / arguments.heads));
  });
}

}  // namespace symtrace::rt
