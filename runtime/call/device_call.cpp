#include "runtime/call/device_call.h"

namespace symtrace::rt {
namespace {

/// About as many threads as keep a GPU busy.
constexpr int64_t kManyThreads = 1 << 15;

int64_t blocks_for(int64_t threads) {
  return ceil_div(threads, device::kLoopThreads);
}

/// Where units are many, each member takes several elements, since a small team reduces quicker.
int64_t team_size(int64_t units, int64_t length) {
  int64_t size = 1;
  while (size < device::kLoopThreads && size < length &&
         (size < device::kWarp || 8 * size < length || units < kManyThreads / size)) {
    size *= 2;
  }
  return size;
}

bool is_on_gpu(const DLTensor& tensor) {
  return tensor.device.device_type == kDLCUDA;
}

bool is_usable(const DLTensor& tensor) {
  return is_on_gpu(tensor) && tensor.data != nullptr && is_dense(tensor) &&
         reinterpret_cast<uintptr_t>(first_element(tensor)) % device::kWideAlignment == 0;
}

/// The widest load that two addresses and a length allow.
int64_t unit_for(const void* to, const void* from, int64_t bytes) {
  const int64_t bits = reinterpret_cast<intptr_t>(to) | reinterpret_cast<intptr_t>(from) | bytes |
                       device::kWideAlignment;
  return bits & -bits;
}

int64_t first_radix(int64_t length) {
  if (length % 4 == 0) {
    return 4;
  }
  for (int64_t factor = 2; factor <= length / factor; ++factor) {
    if (length % factor == 0) {
      return factor;
    }
  }
  return length;
}

}  // namespace

int64_t DeviceCall::staging_bytes(size_t input) const {
  return is_usable(tensor(input)) ? 0 : bytes_of(tensor(input));
}

const void* DeviceCall::dense_input(size_t input, void* staging) const {
  const DLTensor& given = tensor(input);
  if (is_usable(given)) {
    return first_element(given);
  }
  if (is_on_gpu(given)) {
    copy_tensor(staging, nullptr, first_element(given), given.strides, given);
  } else {
    device_.upload(device_.self, staging, &given);
  }
  return staging;
}

bool DeviceCall::make_output(size_t output, DLDataType dtype,
                             std::initializer_list<int64_t> shape) {
  if (!Call::make_output(output, dtype, shape)) {
    return false;
  }
  const DLTensor& made = outputs_[output].as.tensor;
  buffers_[output] = first_element(made);
  return host_.is_query != 0 || is_usable(made) || allocate(bytes_of(made), &buffers_[output]);
}

symtrace_status DeviceCall::finish() const {
  for (size_t output = 0; output < entry_.output_count; ++output) {
    if (outputs_[output].kind == SYMTRACE_TENSOR && buffers_[output] != nullptr) {
      copy_out(outputs_[output].as.tensor, buffers_[output]);
    }
  }
  return SYMTRACE_OK;
}

void DeviceCall::copy_out(const DLTensor& to, const void* dense) const {
  if (!is_on_gpu(to)) {
    device_.download(device_.self, &to, dense);
  } else if (dense != first_element(to)) {
    copy_tensor(first_element(to), to.strides, dense, nullptr, to);
  }
}

void DeviceCall::copy(void* to, const void* from, int64_t bytes) const {
  const int64_t unit = unit_for(to, from, bytes);
  const device::Copy all{static_cast<char*>(to),
                         static_cast<const char*>(from),
                         unit,
                         bytes / unit,
                         1,
                         {},
                         {unit},
                         {unit}};
  launch(kCopyKernel, to == from ? 0 : blocks_for(all.count), all);
}

void DeviceCall::copy_tensor(void* to, const int64_t* to_strides, const void* from,
                             const int64_t* from_strides, const DLTensor& like) const {
  const int64_t element = like.dtype.bits / 8;
  const int64_t unit = unit_for(to, from, element);
  int64_t dense[kMaxRank];
  dense_strides(like.shape, like.ndim, dense);
  device::Copy all{static_cast<char*>(to), static_cast<const char*>(from), unit,
                   bytes_of(like) / unit};
  for (; all.rank < like.ndim; ++all.rank) {
    all.shape[all.rank] = like.shape[all.rank];
    all.to_strides[all.rank] = (to_strides != nullptr ? to_strides : dense)[all.rank] * element;
    all.from_strides[all.rank] =
        (from_strides != nullptr ? from_strides : dense)[all.rank] * element;
  }
  if (unit < element) {  // a misaligned element moves in pieces
    all.shape[all.rank] = element / unit;
    all.to_strides[all.rank] = all.from_strides[all.rank] = unit;
    ++all.rank;
  }
  launch(kCopyKernel, blocks_for(all.count), all);
}

bool DeviceCall::fetch(void* to, const void* from, int64_t bytes) {
  const DLTensor place{to, {kDLCPU, 0}, 1, {kDLUInt, 8, 1}, &bytes, nullptr, 0};
  device_.download(device_.self, &place, from);
  device_.mark(device_.self);
  return wait();
}

void DeviceCall::expect(size_t slot, const void* data, int64_t count, int64_t low, int64_t high) {
  device_.faults[slot] = {};
  head_.expectations[unchecked_++] = {data, count, low, high, device_.faults + slot};
}

bool DeviceCall::wait() {
  status_ = device_.wait(device_.self);
  return status_ == SYMTRACE_OK;
}

bool DeviceCall::has_failed(size_t slot, int64_t* found) const {
  *found = device_.faults[slot].found;
  return device_.faults[slot].has_failed != 0;
}

void DeviceCall::run_loops(uint32_t kernel, device::Work work, int64_t threads, Words words) {
  for (size_t index = 0; index < unchecked_; ++index) {
    threads = larger(threads, smaller(head_.expectations[index].count, 8 * kManyThreads));
  }
  head_.work = work;
  launch(kernel, blocks_for(threads), head_, words,
         sizeof work + unchecked_ * sizeof(device::Expectation));
  if (unchecked_ > 0) {
    device_.mark(device_.self);
  }
  unchecked_ = 0;
}

void DeviceCall::run_threads(ChosenLoops loops, int64_t elements, Words words) {
  run_loops(loops.kernel, {elements, 1}, ceil_div(elements, loops.width), words);
}

void DeviceCall::run_teams(ChosenLoops loops, int64_t units, int64_t length, Words words) {
  const int64_t team = team_size(units, ceil_div(length, loops.width));
  run_loops(loops.kernel, {units, team}, smaller(units, INT32_MAX) * team, words);
}

int64_t DeviceCall::tiles_of(const device::Product& product) {
  return element_count(product.batch, device::kBatchAxes) * ceil_div(product.rows, device::kTile) *
         ceil_div(product.columns, device::kTile);
}

void DeviceCall::look_up(uint32_t kernel, const device::PackedLookup& lookup) const {
  launch(kernel, blocks_for(lookup.count * lookup.depth), lookup);
}

void DeviceCall::multiply(const gpu::Gemm& gemm) const {
  if (gemm.batch > 0 && gemm.rows > 0 && gemm.columns > 0) {
    device_.multiply(device_.self, &gemm);
  }
}

void DeviceCall::scan(uint32_t kernel, void* result, const void* source,
                      device::Lines lines) const {
  const int64_t units = lines.extent == 0 ? 0 : lines.outer * lines.inner;
  const int64_t team =
      lines.inner > 1 && units >= kManyThreads / 8 ? 1 : team_size(units, lines.extent);
  launch(kernel, blocks_for(units * team), device::Scan{result, source, lines, team});
}

bool DeviceCall::sort(uint32_t kernel, device::SortPass last) {
  const int64_t count = last.kept == 0 ? 0 : last.rows * last.length;
  int64_t* spare = nullptr;
  if (last.length > device::kSortedRun && !allocate(2 * count * int64_t{sizeof *spare}, &spare)) {
    return false;
  }
  last.run = device::kSortedRun;
  for (int64_t sorted = last.run; sorted < last.length; sorted *= 2) {
    device::SortPass pass = last;
    pass.to = last.from == spare ? spare + count : spare;
    pass.kept = last.length;
    launch(kernel, blocks_for(count), pass);
    last.from = pass.to;
    last.run = sorted;
  }
  launch(kernel, blocks_for(count), last);
  release(spare);
  return true;
}

bool DeviceCall::scatter(uint32_t kernel, device::Scatter scatter, bool replaces) {
  using Method = device::Scatter::Method;
  constexpr int64_t kFewPicks = 32;
  const int64_t lines = scatter.picks == 0 || scatter.lines.extent == 0
                            ? 0
                            : scatter.lines.outer * scatter.lines.inner;
  if (lines == 0 || lines >= kManyThreads || scatter.picks <= kFewPicks) {
    scatter.method = Method::InOrder;
    launch(kernel, blocks_for(lines), scatter);
    return true;
  }
  if (replaces) {
    const int64_t bytes = scatter.lines.extent * int64_t{sizeof *scatter.winners};
    if (!allocate(bytes, &scatter.winners)) {
      return false;
    }
    copy(scatter.winners, nullptr, bytes);
    scatter.method = Method::FindWinners;
    launch(kernel, blocks_for(scatter.picks), scatter);
  }
  scatter.method = replaces ? Method::StoreWinners : Method::Atomically;
  launch(kernel, blocks_for(lines * scatter.picks), scatter);
  release(scatter.winners);
  return true;
}

bool DeviceCall::find_true(uint32_t kernel, device::TruePositions search) {
  constexpr int64_t kShare = 4096;
  constexpr int64_t kMostShares = 1024;
  const int64_t blocks = smaller(search.length / kShare + 1, kMostShares);
  if (blocks > 1) {
    if (!allocate(blocks * int64_t{sizeof *search.counts}, &search.counts)) {
      return false;
    }
    search.is_counting = 1;
    launch(kernel, blocks, search);
  }
  search.is_counting = 0;
  launch(kernel, blocks, search);
  release(search.counts);
  return true;
}

bool DeviceCall::transform(uint32_t kernel, device::FourierPass whole, int64_t bytes) {
  int passes = 0;
  for (int64_t rest = whole.length; rest > 1; rest /= first_radix(rest)) {
    ++passes;
  }
  void* spare = nullptr;
  if (passes > 1 && !allocate(bytes, &spare)) {
    return false;
  }
  copy(whole.to, whole.from, passes == 0 ? bytes : 0);
  device::FourierPass pass = whole;
  for (pass.done = 1; passes-- > 0; pass.done *= pass.radix, pass.from = pass.to) {
    pass.radix = first_radix(whole.length / pass.done);
    pass.to = passes % 2 == 0 ? whole.to : spare;
    launch(kernel, blocks_for(whole.rows * whole.length), pass);
  }
  release(spare);
  return true;
}

}  // namespace symtrace::rt
