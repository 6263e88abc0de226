// Adds an executor without touching the compiler. docs/executors.md walks through this file.
#include <symtrace/symtrace.hpp>

#include "compiler/driver/pipeline.h"
#include "compiler/executors/executor.h"
#include "compiler/support/files.h"
#include "compiler/trace/layout.h"
#include "tests/unit/compiler/traces.h"

namespace symtrace {
namespace {

/// Negates floats four at a time, and so needs whole groups of four, at an aligned address.
class FoursExecutor : public Executor {
 public:
  std::string_view name() const override { return "fours"; }

  Claim claim(const Trace& trace, const Operation& operation) const override {
    const auto* map = operation.as<prim::Map>();
    if (map == nullptr || map->function != Function::Negate ||
        trace.type(operation.results[0]).dtype != DType::F32) {
      return Claim::no("it only negates f32");
    }
    const Value x = operation.operands[0];
    return Claim::yes({equal(mod(trace.type(x).count(), 4), 0), is_aligned(trace, x, 16)});
  }

  void schedule(const Assignment& assignment, Schedule& schedule) const override {
    for (const Operation* operation : assignment.operations) {
      const Value x = operation->operands[0];
      const Value y = operation->results[0];
      schedule.steps[y] = {
          .reads = {x}, .description = "fours", .write = [=](HostCode& host) {
            CodeWriter& out = host.body();
            out.open("for (int64_t i = 0; i < {}; i += 4)",
                     host.scalar(host.trace().type(x).count()));
            out.line(
                "const auto four = -*reinterpret_cast<const VectorOf<float, 4>::Type*>({} + i);",
                host.buffer(x));
            out.line("copy_bytes({} + i, &four, sizeof four);", host.buffer(y));
            out.close();
          }};
    }
  }
};

/// Claims every reshape, if the caller's tensor has no gaps between its elements.
class DenseExecutor : public Executor {
 public:
  std::string_view name() const override { return "dense"; }
  Claim claim(const Trace& trace, const Operation& operation) const override {
    return operation.is<prim::Reshape>()
               ? Claim::yes({equal(stride_of(trace, operation.operands[0], 0), 1)})
               : Claim::no("it only reshapes");
  }
  void schedule(const Assignment& assignment, Schedule& schedule) const override {
    for (const Operation* operation : assignment.operations) {
      schedule.aliases[operation->results[0]] = operation->operands[0];
    }
  }
};

struct Workshop {
  /// Compiles a function of `x: f32[n]` that returns `outputs`.
  EntryPoint build(std::string_view computation, std::string_view outputs,
                   const std::vector<std::string>& executors) const {
    write_file(
        folder.path() / "model.trace",
        fmt::format(
            "symtrace trace 1\nprologue(x: f32[n]):\ncomputation:\n{}\nepilogue:\nreturn {}\n",
            computation, outputs));
    return compile({.models = {folder.path() / "model.trace"},
                    .output = library(),
                    .executors = executors,
                    .extra_executors = {std::make_shared<FoursExecutor>(),
                                        std::make_shared<DenseExecutor>()}})
        .entries.at(0);
  }
  std::filesystem::path library() const { return folder.path() / "model.so"; }

  TemporaryFolder folder{std::filesystem::temp_directory_path()};
  alignas(16) float data[9] = {1, 2, 3, 4, 5, 6, 7, 8, 9};
};

constexpr std::string_view kNegation = "y: f32[n] = negate(x) from \"negate\"";

TEST_CASE_METHOD(Workshop, "an executor's checks choose between its variant and the general one") {
  const EntryPoint compiled = build(kNegation, "y: f32[n]", {"fours", "cpu"});
  const std::string text = print_trace(compiled.program.variants.at(0));
  CHECK_THAT(text, CONTAINS("prefer n % 4 == 0 by fours from \"negate\""));
  CHECK_THAT(text, CONTAINS("prefer x.data_ptr() % 16 == 0 by fours"));
  CHECK(print_trace(parse_trace(text)) == text);

  Context context{Model(library())};
  CHECK(context.run({{data, {8}}})[0].elements<float>()[7] == -8);
  CHECK(context.run({{data, {5}}})[0].elements<float>()[4] == -5);
  CHECK(context.run({{data + 1, {8}}})[0].elements<float>()[7] == -9);
  CHECK(context.variant_hits() == std::vector<uint64_t>{1, 2});
  CHECK_THAT(context.explain({{data, {5}}}).second,
             CONTAINS("got n = 5; expected n % 4 == 0 (fours: negate)"));
}

TEST_CASE_METHOD(Workshop, "with nobody behind it, an executor's failed check is a refusal") {
  CHECK_THAT(build(kNegation, "y: f32[n]", {"fours"}).notes.at(0),
             CONTAINS("fit no variant are refused"));
  CHECK_THROWS_WITH(Context(Model(library())).run({{data, {5}}}), CONTAINS("(fours: negate)"));
}

TEST_CASE_METHOD(Workshop,
                 "a check is dropped if its claim does not stand, or if it can be proved") {
  const auto is_unchecked = [](const EntryPoint& compiled) {
    return compiled.program.variants.size() == 1 &&
           compiled.program.variants[0].preferences.empty();
  };
  CHECK(is_unchecked(build(kNegation, "y: f32[n]", {"cpu", "fours"})));
  const EntryPoint proved =
      build("w: f32[4*n] = concat(x, x, x, x, axis=0)\ny: f32[4*n] = negate(w)", "y: f32[4*n]",
            {"fours", "cpu"});
  CHECK(is_unchecked(proved));
  CHECK_THAT(print_trace(proved.program.variants[0]), CONTAINS("by fours"));
}

TEST_CASE_METHOD(Workshop, "no executor pays for the check of another") {
  build(fmt::format("{}\nz: f32[n, 1] = reshape(x)", kNegation), "y: f32[n], z: f32[n, 1]",
        {"fours", "dense", "cpu"});
  const Model model(library());
  const auto chosen = [&](int64_t count, int64_t stride) {
    const DLTensor tensor{data, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &count, &stride, 0};
    return Context(model).explain({tensor}).first;
  };
  CHECK(std::vector{chosen(4, 1), chosen(3, 1), chosen(4, 2), chosen(3, 2)} ==
        std::vector<size_t>{0, 1, 2, 3});
}

}  // namespace
}  // namespace symtrace
