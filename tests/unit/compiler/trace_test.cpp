#include "compiler/trace/tensor_ops.h"
#include "tests/unit/compiler/traces.h"

namespace symtrace {
namespace {

constexpr std::string_view kEveryForm = R"(symtrace trace 5
example n = 4

prologue(x: f32[n, 4*k], j: int, gain: float, on: bool = 1, mode: str = "a\"\012b" as "mode!", gap: none):
  require j >= 0 from "the trace"
  require j <= n from "required by */ \\"
computation:
  size0 = n - j
  size1 = 4*k
  tail: f32[size0, size1] = slice(x, axis=0, start=j, length=size0, step=1) by cpu from "aten.slice"
  total: f32[1, 1] = reduce(tail, how=sum, axes=[0, 1])
  flat: f32[] = reshape(total)
  count: i64[] = convert(flat)
  item(count, symbol=item0)
  require item0 >= 0 from "the data"
  size2 = gain * 0.5
  start: f32[item0] = fill(value=size2)
  size3 = j >= 3
  chosen: f32[item0] = branch(condition=size3)
    region():
      doubled: f32[item0] = add(start, start)
      yield(doubled)
    region():
      yield(start)
  last: f32[item0], rows: f32[j, item0] = for(chosen, counter=step0, trips=j)
    region(now: f32[item0]):
      next: f32[item0] = multiply(now, start)
      yield(next, now)
  size4 = 2*n - 2*j
epilogue:
  return last: f32[item0] as "output.0"
  return rows: f32[j, item0]
  return twice: int = size4
)";

/// The same trace, with `change` applied to its list of operations.
Trace damaged(Trace trace, const std::function<void(decltype(Region::operations)&)>& change) {
  change(trace.computation.operations);
  return trace;
}

TEST_CASE("printing a parsed trace gives the same text") {
  const Trace trace = parse_trace(kEveryForm);
  verify(trace);
  CHECK(print_trace(trace) == kEveryForm);
}

TEST_CASE("a trace may have comments, a byte order mark and CRLF") {
  const std::string text = "\xef\xbb\xbf# note\r\n" + join(split(kEveryForm, '\n'), "  # more\r\n");
  REQUIRE(looks_like_trace(text));
  CHECK(print_trace(parse_trace(text)) == kEveryForm);
}

TEST_CASE(
    "the builder records the arithmetic behind each size, and requires what it cannot prove") {
  Builder builder(std::make_shared<Metadata>());
  const Expr n = Expr::symbol("n");
  const Tensor x = builder.add_input("x", {DType::F32, {n, 3}});
  const Tensor y = builder.add_input("y", {DType::F32, {Expr::symbol("m"), 3}});
  const Tensor joined = concat({slice(x + y, 0, 2, n - 2), x}, 0);
  builder.add_output({.name = "out", .kind = Port::Kind::Tensor, .tensor = joined.value});
  const std::string text = print_trace(builder.finish("test"));
  CHECK_THAT(text, CONTAINS("require n == m"));
  CHECK_THAT(text, CONTAINS("require n >= 2"));
  CHECK_THAT(text, CONTAINS("size0 = n - 2"));
  CHECK_THAT(text, CONTAINS("size1 = 2*n - 2"));
  CHECK_THAT(text, CONTAINS(": f32[size1, 3] as \"out\""));
}

TEST_CASE("the verifier rejects a size with no producer") {
  const Trace trace = trace_of("x: f32[n]", "y: f32[2*n] = concat(x, x, axis=0)", "y: f32[2*n]");
  CHECK_THROWS_WITH(
      verify(damaged(trace, [](auto& operations) { operations.erase(operations.begin()); })),
      "the size '2*n' has no producer");
  CHECK_THROWS_WITH(
      verify(damaged(trace, [](auto& operations) { std::swap(operations[0], operations[1]); })),
      "the size '2*n' has no producer");
  CHECK_THROWS_WITH(trace_of("x: f32[n]", "y: i64[m] = iota(extent=m)", "y: i64[m]"),
                    "line 4: the size 'm' has no producer");
}

TEST_CASE("the verifier rejects uses before definitions, and wrong types") {
  Trace trace = trace_of("x: f32[n]", "y: f32[n] = exp(x)\nz: f32[n] = exp(y)", "z: f32[n]");
  CHECK_THROWS_WITH(
      verify(damaged(trace, [](auto& operations) { std::swap(operations[0], operations[1]); })),
      "'y' is used where it is not defined");
  CHECK_THROWS_WITH(
      verify(damaged(trace, [](auto& operations) { operations.push_back(operations[1]); })),
      "'z' is defined twice");
  trace.values.back().type.dtype = DType::F64;
  CHECK_THROWS_WITH(verify(trace), "'z' is f64[n], but map gives f32[n]");
}

TEST_CASE("the parser names the line and the fault") {
  const auto fault = [](std::string_view line) {
    trace_of("x: f32[n], i: i64[n]", line, "x: f32[n]");
  };
  CHECK_THROWS_WITH(fault("y: f32[n] = frobnicate(x)"), "line 4: 'frobnicate' is not an operation");
  CHECK_THROWS_WITH(fault("y: f32[n] = add(x, z)"), "line 4: there is no tensor 'z' here");
  CHECK_THROWS_WITH(fault("y: f32[n] = add(x, i)"), CONTAINS("element types that differ"));
  CHECK_THROWS_WITH(fault("y: f32[n + 1] = exp(x)"),
                    CONTAINS("is declared f32[n + 1], but is f32[n]"));
  CHECK_THROWS_WITH(fault("y: f32[n] = permute(x, order=[1])"), CONTAINS("an axis out of range"));
  CHECK_THROWS_WITH(fault("y: f32[n] = concat(x)"), "line 4: concat needs 'axis'");
  CHECK_THROWS_WITH(fault("require n < 0"), CONTAINS("can never hold"));
  CHECK_THROWS_WITH(parse_trace("symtrace trace 6\n"), CONTAINS("version 6 of the format"));
}

TEST_CASE("a symbol must follow from the inputs") {
  CHECK_THROWS_WITH(trace_of("x: f32[n*m]", "", "x: f32[n*m]"),
                    CONTAINS("no input determines those symbols"));
  CHECK_NOTHROW(trace_of("x: f32[n + m], y: f32[4*n + 1]", "", "x: f32[n + m]"));
}

TEST_CASE("text from a model stays text") {
  CHECK(quote("a\"\\\n?\xc3\xa9") == R"("a\"\\\012\077\303\251")");
  CHECK(one_line("a\nb\\") == "a b ");
  CHECK(identifier("0.*/ w\xc3\xa9ight__") == "v0_w_ight");
}

}  // namespace
}  // namespace symtrace
