// The rows of runtime/kernels/attention/paged.h.
#include "compiler/backends/cpu/kernel_call.h"
#include "compiler/backends/cpu/rows/rows.h"
#include "compiler/backends/fused_steps.h"
#include "runtime/kernels/attention/paged.h"

namespace symtrace {
namespace {

std::string heads_at(const KernelCall& call, size_t index) {
  return fmt::format("{{{}, {}}}", call.pointer(index),
                     call.list(sublist(call.strides(index), 0, 2)));
}

void write_store(HostCode& host, const Step& step) {
  KernelCall call(host, step.kernel());
  const Shape& key = call.operand(1).shape;
  const Expr bits = call.operation().as<prim::StoreInPages>()->bits;
  call.field("layout", call.list({key[2], call.operand(2).shape[2], bits}));
  call.field("rows", key[0]).field("key_heads", key[1]);
  call.field("key", heads_at(call, 1)).field("value", heads_at(call, 2));
  call.field("slots", call.pointer(3)).field("page_count", call.operand(0).shape[0]);
  call.field("cache", call.pointer(0)).field("result", call.result_pointer());
  call.call(step.selection);
}

void write_attention(HostCode& host, const Step& step) {
  KernelCall call(host, step.kernel());
  const auto& attention = *call.operation().as<prim::PagedAttention>();
  const Shape& query = call.operand(0).shape;
  const Shape& pages = call.operand(2).shape;
  call.field("layout", call.list({query[2], attention.value_width, attention.bits}));
  call.field("rows", query[0]).field("heads", query[1]).field("key_heads", attention.key_heads);
  call.field("query", heads_at(call, 0));
  call.field("cache", call.pointer(1)).field("page_count", call.operand(1).shape[0]);
  call.field("pages", call.pointer(2)).field("sequence_count", pages[0]).field("width", pages[1]);
  call.field("sequences", call.pointer(3));
  call.field("firsts", call.pointer(4)).field("lasts", call.pointer(5));
  call.field("sinks", call.operation().operands.size() > 6 ? call.pointer(6) : "nullptr");
  call.field("scale", fmt::format("float({})", host.scalar(attention.scale)));
  call.field("cap", fmt::format("float({})", host.scalar(attention.cap)));
  call.field("result", call.result_pointer());
  call.call(step.selection);
}

Expr attention_scratch(const Problem& problem) {
  const Shape& query = problem.operand(0).shape;
  const rt::PageLayout layout{*query[2].constant(), *problem.result().shape[2].constant()};
  const auto bytes = [&](int64_t rows) { return rt::paged_scratch_bytes(layout, rows); };
  return bytes(0) + (bytes(1) - bytes(0)) * query[0] * query[1];
}

}  // namespace

KernelRows page_rows() {
  return {{.name = "pages.store",
           .pattern = Pattern::StoreInPages,
           .types = {DType::U8},
           .cost =
               [](const Problem& p) {
                 return Cost{0, p.estimate(p.operand(1).count() + p.operand(2).count())};
               },
           .use = heads_in_place,
           .may_overwrite = true,
           .entry = "store_in_pages",
           .header = "attention/paged.h",
           .write = write_store},
          {.name = "pages.attention",
           .pattern = Pattern::PagedAttention,
           .types = {DType::F32},
           .cost = [](const Problem& p) { return p.at_share(arithmetic_of(p), 0.8); },
           .scratch = attention_scratch,
           .use = heads_in_place,
           .entry = "paged_attention",
           .header = "attention/paged.h",
           .write = write_attention}};
}

}  // namespace symtrace
