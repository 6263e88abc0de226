#include "runtime/loader/cuda/queue.h"

#include <algorithm>
#include <cstring>

namespace symtrace::rt::cuda {
namespace {

constexpr size_t kShortestGraph = 4;
constexpr size_t kMostGraphs = 256;

template <class T>
T read(const int64_t* words) {
  T object;
  std::memcpy(&object, words, sizeof object);
  return object;
}

}  // namespace

Queue::Queue(const Program& program, const gpu::Code& code)
    : program_(program),
      libraries_(code, *program.gpu()),
      mark_(create(driver().create_event, driver().destroy_event, kUntimed)),
      capturing_(create(driver().create_stream, driver().destroy_stream, kNonBlocking)) {}

void Queue::add(Kind kind, std::initializer_list<Bytes> parts) {
  starts_.push_back(words_.size());
  words_.push_back(static_cast<int64_t>(kind));
  for (const Bytes part : parts) {
    const size_t start = words_.size();
    words_.resize(start + part.size() / sizeof(int64_t));
    std::copy(part.begin(), part.end(), reinterpret_cast<char*>(words_.data() + start));
  }
}

void Queue::clear() {
  words_.clear();
  starts_.clear();
  marked_.reset();
}

std::span<const int64_t> Queue::words(size_t first, size_t end) const {
  return {words_.data() + starts_[first],
          words_.data() + (end < size() ? starts_[end] : words_.size())};
}

bool Queue::fits_graph(size_t command, const Ranges& callers) const {
  const std::span<const int64_t> own = words(command, command + 1);
  return static_cast<Kind>(own[0]) != Kind::Transfer &&
         std::none_of(own.begin(), own.end(), [&](uint64_t word) {
           const auto after =
               std::upper_bound(callers.begin(), callers.end(), std::pair(word, UINT64_MAX));
           return after != callers.begin() && word < std::prev(after)->second;
         });
}

void Queue::submit(Handle stream, const Ranges& callers) {
  for (size_t first = 0;;) {
    if (marked_ == first) {
      driver().record_event(mark_.get(), stream);
    }
    if (first == size()) {
      break;
    }
    size_t end = first + 1;
    if (fits_graph(first, callers)) {
      while (end < size() && marked_ != end && fits_graph(end, callers)) {
        ++end;
      }
    }
    run_or_replay(first, end, stream);
    first = end;
  }
  clear();
}

void Queue::run_or_replay(size_t first, size_t end, Handle stream) {
  if (end - first < kShortestGraph) {
    return run(first, end, stream);
  }
  const std::span<const int64_t> key = words(first, end);
  const std::string_view commands(reinterpret_cast<const char*>(key.data()), key.size_bytes());
  const auto found = std::find_if(graphs_.begin(), graphs_.end(),
                                  [&](const Graph& each) { return each.commands == commands; });
  if (found == graphs_.end()) {
    graphs_.push_front({std::string(commands)});
    if (graphs_.size() > kMostGraphs) {
      graphs_.pop_back();
    }
    return run(first, end, stream);  // which lets the libraries do what they may not in a capture
  }
  graphs_.splice(graphs_.begin(), graphs_, found);
  Graph& graph = *found;
  if (!graph.instance) {
    graph.instance = capture(first, end);
  }
  driver().replay(graph.instance.get(), stream);
}

void Queue::run(size_t first, size_t end, Handle stream) {
  for (; first < end; ++first) {
    const int64_t* parts = words_.data() + starts_[first] + 1;
    switch (static_cast<Kind>(parts[-1])) {
      case Kind::Launch:
        program_.launch(read<Launch>(parts).kernel, read<Launch>(parts).blocks,
                        parts + sizeof(Launch) / sizeof *parts, stream);
        break;
      case Kind::Gemm:
        libraries_.multiply(read<gpu::Gemm>(parts), stream);
        break;
      case Kind::Filtering:
        libraries_.convolve(read<gpu::Filtering>(parts), stream);
        break;
      case Kind::Planned:
        libraries_.run(read<gpu::Planned>(parts), stream);
        break;
      case Kind::Transfer: {
        const auto transfer = read<Transfer>(parts);
        driver().copy(address_of(transfer.to), address_of(transfer.from), transfer.bytes, stream);
      }
    }
  }
}

/// On a stream of its own, since the default stream cannot capture.
Owned Queue::capture(size_t first, size_t end) {
  Handle captured = nullptr;
  driver().begin_capture(capturing_.get(), kRelaxedCapture);
  try {
    run(first, end, capturing_.get());
  } catch (...) {
    driver().end_capture.unchecked(capturing_.get(), &captured);
    const Owned unfinished(captured, {driver().destroy_graph.unchecked});
    throw;
  }
  driver().end_capture(capturing_.get(), &captured);
  const Owned graph(captured, {driver().destroy_graph.unchecked});
  return create(driver().instantiate, driver().destroy_instance, captured, 0);
}

}  // namespace symtrace::rt::cuda
