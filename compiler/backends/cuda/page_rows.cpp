// The rows of runtime/device/pages.h.
#include "compiler/backends/cuda/fixed_kernels.h"
#include "compiler/backends/cuda/rows.h"
#include "compiler/backends/fused_steps.h"
#include "runtime/device/arguments.h"

namespace symtrace {
namespace {

/// A device::RowHeads.
std::string heads_at(const Fields& fields, size_t operand) {
  return fmt::format("{{{}, {}}}", fields.pointer(operand),
                     fields.list(sublist(fields.strides(operand), 0, 2)));
}

std::string kernel_of(HostCode& host, std::string_view arguments, std::string_view function,
                      const Shape& widths) {
  return define_fixed_kernel(host, arguments, fmt::format("{}<{}>", function, host.scalars(widths)),
                             rt::device::kLoopThreads);
}

void write_store(HostCode& host, const Step& step) {
  const Fields fields(host, step);
  const Operation& operation = *step.kernel().library_call;
  const Shape& cache = fields.shape(0);
  const Shape& key = fields.shape(1);
  const std::string result = host.buffer(step.kernel().result);
  host.body().line("call.copy({}, {}, {});", result, fields.pointer(0),
                   host.scalar(product(cache)));
  host.body().line(
      "call.store_in_pages({}, {{{}, {}, {}, {}, {}}});",
      kernel_of(host, "PageStore", "store_in_pages", {key[2], fields.shape(2)[2]}), result,
      host.scalars({operation.as<prim::StoreInPages>()->bits, cache[0], key[0], key[1]}),
      heads_at(fields, 1), heads_at(fields, 2), fields.pointer(3));
}

void write_paged(HostCode& host, const Step& step) {
  const Fields fields(host, step);
  const auto& attention = *step.kernel().library_call->as<prim::PagedAttention>();
  const Shape& query = fields.shape(0);
  const Shape& pages = fields.shape(2);
  const std::string width = host.scalar(attention.value_width);
  const std::string kernels = fmt::format(
      "{{{}, {}, {}}}",
      kernel_of(host, "PagedAttention", "attend_in_pages", {query[2], attention.value_width}),
      define_fixed_kernel(host, "Attention", fmt::format("join_splits<float, {}>", width),
                          rt::device::kLoopThreads),
      width);
  const std::string sizes = host.scalars({attention.bits, fields.shape(1)[0], query[0], query[1],
                                          attention.key_heads, pages[0], pages[1]});
  host.body().line(
      "if (!call.attend_in_pages({}, {{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}}})) "
      "return call.status();",
      kernels, host.buffer(step.kernel().result), sizes,
      host.scalars({attention.scale, attention.cap}), heads_at(fields, 0), fields.pointer(1),
      fields.pointer(2), fields.pointer(3), fields.pointer(4), fields.pointer(5),
      fields.pointer(6));
}

}  // namespace

KernelRows gpu_page_rows() {
  return {{.name = "cuda.pages.store",
           .pattern = Pattern::StoreInPages,
           .types = {DType::U8},
           .features = {Feature::Cuda},
           .cost =
               [](const Problem& p) {
                 return Cost{0, p.estimate(p.operand(1).count())};
               },
           .use = heads_in_place,
           .may_overwrite = true,
           .entry = "store_in_pages",
           .write = write_store},
          {.name = "cuda.pages.attention",
           .pattern = Pattern::PagedAttention,
           .types = {DType::F32},
           .features = {Feature::Cuda},
           .cost = own_cost,
           .use = heads_in_place,
           .entry = "attend_in_pages",
           .write = write_paged}};
}

}  // namespace symtrace
