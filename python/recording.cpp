#include "python/recording.h"

namespace nb = nanobind;

namespace symtrace::python {

void Recording::start(symtrace_context* context) {
  copies_.clear();
  symtrace_context_inspect(context, keep, this);
}

void Recording::keep(void* self, const rt::StepResult* result) noexcept {
  auto& recording = *static_cast<Recording*>(self);
  try {
    recording.copies_.push_back(
        {result->step.description,
         result->dtype,
         result->columns,
         {static_cast<const char*>(result->data), static_cast<size_t>(result->bytes)}});
  } catch (const std::bad_alloc&) {
    recording.is_out_of_memory_ = true;
  }
}

nb::list Recording::take() {
  if (is_out_of_memory_) {
    throw std::bad_alloc();
  }
  nb::list steps;
  for (; !copies_.empty(); copies_.pop_front()) {
    const Copy& copy = copies_.front();
    steps.append(nb::make_tuple(copy.node, copy.dtype, copy.columns,
                                nb::bytes(copy.bytes.data(), copy.bytes.size())));
  }
  return steps;
}

}  // namespace symtrace::python
