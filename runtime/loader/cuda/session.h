// A context's part of a GPU: its stream and its memory there, offered to the model as its Device.
#pragma once

#include <forward_list>

#include "runtime/loader/block_cache.h"
#include "runtime/loader/cuda/queue.h"
#include "runtime/loader/library.h"
#include "runtime/loader/stop.h"

namespace symtrace::rt::cuda {

/// Methods throw Failure.
class Session {
 public:
  Session(const LoadedModule& module, std::shared_ptr<const Program> program, Handle stream);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  const Device& device() const { return device_; }
  const char* weights() const { return program_->weights(); }
  void* state() const { return state_.get(); }
  void reset_state();
  /// Frees the arena and the idle blocks, once the GPU is done with them.
  void trim();
  /// Work on the new stream follows what the context has put on the old.
  void set_stream(Handle stream);

  /// Runs the model, and submits its work unless it fails. `host` comes back here for memory.
  symtrace_status call(Stopper& stopper, const Entry& entry, const Host& host,
                       std::span<const symtrace_value> inputs, std::span<symtrace_value> outputs);

  // During a call.
  bool has_input_here() const;
  void* workspace(int64_t bytes);
  std::shared_ptr<void> take(int64_t bytes, const char* purpose);
  void* allocate(int64_t bytes);
  void release(void* memory);
  /// Waits for all the work so far. A failure is kept for the end of the call.
  void drain();

 private:
  /// A dense copy of a host tensor that is not. `target` gets it once the GPU is done.
  struct Staged {
    std::vector<char> dense;
    std::optional<DLTensor> target;
  };

  /// Runs `work` unless something has failed in this call already.
  template <class Work>
  static symtrace_status attempt(void* self, const Work& work);
  template <Queue::Kind kKind, class Request>
  static void request(void* self, const Request* given) {
    add_request(self, kKind, Queue::bytes_of(*given));
  }
  static void add_request(void* self, Queue::Kind kind, Queue::Bytes bytes);
  void add(Queue::Kind kind, std::initializer_list<Queue::Bytes> parts);
  void transfer(const DLTensor& on_host, void* on_gpu, bool is_upload);
  void submit();
  void finish();

  const LoadedModule& module_;
  std::shared_ptr<const Program> program_;
  Handle stream_;
  std::shared_ptr<BlockCache> pool_;
  std::shared_ptr<void> state_;
  std::shared_ptr<void> arena_;
  int64_t arena_bytes_ = 0;
  Owned faults_;
  Owned last_work_;  // an event
  std::optional<Queue> queue_;
  Device device_{};

  std::span<const symtrace_value> inputs_;
  std::span<const symtrace_value> outputs_;
  std::vector<std::shared_ptr<void>> temporaries_;
  std::forward_list<Staged> staged_;
  Queue::Ranges callers_;
  symtrace_status status_ = SYMTRACE_OK;
  bool touches_host_ = false;
  bool has_submitted_ = false;
};

}  // namespace symtrace::rt::cuda
