// What the parts of the module share. Each binds one area of the C interface.
#pragma once

#include <nanobind/nanobind.h>
#include <symtrace/tasks.h>

#include <memory>
#include <symtrace/symtrace.hpp>

extern "C" void symtrace_retake_gil(PyThreadState* state);

namespace symtrace::python {

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;

  ~WithoutGil() { symtrace_retake_gil(state_); }

 private:
  PyThreadState* state_;
};

/// An open folder.
class Pretrained {
 public:
  /// An empty `library` or `description` is the folder's own.
  Pretrained(const nanobind::bytes& folder, int threads, bool check, int64_t cache_bytes,
             const nanobind::bytes& library, const nanobind::bytes& description);

  symtrace_pretrained* handle() const { return handle_.get(); }
  Model library() const;

 private:
  std::unique_ptr<symtrace_pretrained, void (*)(symtrace_pretrained*)> handle_{
      nullptr, symtrace_pretrained_free};
};

/// The UTF-8 of a str, which lasts as long as that. It refuses a lone surrogate.
symtrace_text text_of(nanobind::handle string);

void bind_encoders(nanobind::module_& module);
void bind_generation(nanobind::module_& module);
void bind_pretrained(nanobind::module_& module);
void bind_tokenizer(nanobind::module_& module);

}  // namespace symtrace::python
