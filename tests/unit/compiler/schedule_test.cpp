// The plan holds how its loops run and what its rows chose: source follows that, --emit plan prints
// it, and the verifier checks it.
#include "compiler/plan/loop_schedule.h"
#include "compiler/plan/thread_plan.h"
#include "tests/unit/compiler/planned.h"

namespace symtrace {
namespace {

/// Replaces a part of the plan by a copy that the test may change.
template <class Part>
Part& own(std::shared_ptr<const Part>& part) {
  const auto copy = std::make_shared<Part>(*part);
  part = copy;
  return *copy;
}

LoopSchedule& loops_of(Planned& planned, std::string_view row = "loops") {
  return own(planned.step(row).kernels.at(0).loops.at(0));
}

ThreadPlan& threads_of(Planned& planned) {
  return own(planned.step("cuda.loops").kernels.at(0).threads.at(0));
}

size_t first_node(const LoopNest& nest, LoopNode::Kind kind) {
  return std::ranges::find(nest.nodes, kind, &LoopNode::kind) - nest.nodes.begin();
}

Trace transposed_sum() {
  return trace_of("x: f32[512, 300], z: f32[300, 512]",
                  "t: f32[300, 512] = permute(x, order=[1, 0])\ny: f32[300, 512] = add(t, z)",
                  "y: f32[300, 512]");
}

Trace softmax() {
  return trace_of("x: f32[n, 256]", "y: f32[n, 256] = softmax(x, axis=1)", "y: f32[n, 256]");
}

Trace product_with(int columns) {
  return trace_of("x: f32[n, 128]",
                  fmt::format(R"(
    w: f32[128, {0}] = weight(key="w")
    h: f32[n, 128] = normalize(x, axes=[1], epsilon=1e-05)
    y: f32[n, {0}] = matmul(h, w))",
                              columns),
                  fmt::format("y: f32[n, {}]", columns));
}

std::string text_of(Planned&& planned) {
  return print_plan(planned.plan(), "test");
}

TEST_CASE("the plan prints schedules, thread plans and options") {
  CHECK_THAT(text_of({transposed_sum(), "x86-64-v4"}),
             CONTAINS("rows i0 < 300 in blocks of ") &&
                 CONTAINS("; vectors along i1 < 512 in chunks of ") && CONTAINS("; transposes x"));
  CHECK_THAT(text_of({softmax(), "x86-64-v4"}),
             CONTAINS("for i0 < n; vectors along i1 < 256; reduces ") && CONTAINS(" across lanes"));
  CHECK_THAT(text_of({softmax(), "cuda"}),
             CONTAINS("a team for i0 < n shares ") && CONTAINS("; 32-bit indices if n <= "));
  CHECK_THAT(text_of({transposed_sum(), "cuda"}),
             CONTAINS("a thread for i0 < 300, i1 < 512; 32-bit indices; wide\n"));
  CHECK_THAT(text_of({product_with(1), "x86-64-v4"}), CONTAINS("with few columns\n"));
  CHECK_THAT(text_of({product_with(64), "cuda", {.weights = WeightFormat::Int8}}),
             CONTAINS("with a thin form for few rows\n"));
  CHECK_THAT(text_of({product_with(64), "cuda", {.allows_tf32 = true}}), CONTAINS("with TF32\n"));
}

TEST_CASE("source follows a plan that has been changed") {
  Planned cpu(transposed_sum(), "x86-64-v4");
  loops_of(cpu).chunk = 48;
  verify(cpu.plan());
  CHECK_THAT(cpu.source(), CONTAINS("smaller(begin + 48, 512)"));

  Planned gpu(product_with(64), "cuda", {.weights = WeightFormat::Int8});
  CHECK_THAT(gpu.source(), CONTAINS("load_pack") && CONTAINS("multiply_thin"));
  threads_of(gpu).wide_loads.clear();
  gpu.step("cuda.gemm.i8").options.clear();
  CHECK_THAT(gpu.source(), !CONTAINS("load_pack") && !CONTAINS("multiply_thin"));
}

TEST_CASE("the verifier finds each kind of fault in a schedule of tiles") {
  Planned planned(transposed_sum(), "x86-64-v4");
  LoopSchedule& loops = loops_of(planned);
  std::string fault;
  SECTION("none at all") {
    planned.step("loops").kernels[0].loops.clear();
    fault = "do not each have one schedule";
  }
  SECTION("a loop left out") {
    loops.rows.reset();
    fault = "are not the loops of its nest";
  }
  SECTION("a short loop") {
    loops.inner->extent = loops.nest.loops.back().extent = 511;
    fault = "stores 153300 elements, and not 153600";
  }
  SECTION("another buffer") {
    loops.nest.output = loops.nest.inputs()[0];
    fault = "other buffers than its kernel";
  }
  SECTION("a ragged chunk") {
    loops.chunk = 40;
    fault = "a chunk of 40 is not whole vectors";
  }
  SECTION("a tile with no bounds") {
    loops.row_block = 0;
    fault = "a tile needs blocks of rows";
  }
  SECTION("a tile too large") {
    loops.row_block = loops.chunk = 1024;
    fault = "take 4194304 bytes of the stack";
  }
  SECTION("a tile of the wrong load") {
    loops.transposed = {loops.accesses.begin()->first, loops.accesses.rbegin()->first};
    fault = "not a load along its rows";
  }
  SECTION("a tile of the result") {
    loops.transposes_output = true;
    fault = "a result that does not lie along its rows";
  }
  SECTION("a wrong stride") {
    loops.accesses.rbegin()->second.stride = 2;
    fault = "are not 2 apart";
  }
  SECTION("no stride") {
    loops.accesses.clear();
    fault = "how to load a vector";
  }
  CHECK_THROWS_WITH(verify(planned.plan()), CONTAINS(fault));
}

TEST_CASE("the verifier finds each kind of fault in a schedule of reductions") {
  Planned planned(softmax(), "x86-64-v4");
  LoopSchedule& loops = loops_of(planned);
  std::string fault;
  SECTION("an array of one number") {
    loops.chunk = 64;
    loops.by_columns = {first_node(loops.nest, LoopNode::Kind::Reduce)};
    fault = "no value for each column";
  }
  SECTION("lanes of a load") {
    loops.across_lanes.insert(first_node(loops.nest, LoopNode::Kind::Load));
    fault = "what is no reduction";
  }
  SECTION("blocks of no rows") {
    loops.row_block = 4;
    fault = "cannot cut its rows";
  }
  CHECK_THROWS_WITH(verify(planned.plan()), CONTAINS(fault));
}

TEST_CASE("the verifier finds each kind of fault in a thread plan") {
  Planned teams(softmax(), "cuda");
  Planned threads(transposed_sum(), "cuda");
  const auto nest_of = [](Planned& planned) {
    return planned.step("cuda.loops").kernel().nests[0];
  };
  std::string fault;
  SECTION("a loop left out") {
    threads_of(teams).outer.clear();
    fault = "are not the loops of its nest";
  }
  SECTION("sharing with no team") {
    threads_of(teams).uses_teams = false;
    fault = "but has no teams";
  }
  SECTION("sharing a load") {
    threads_of(teams).shared.insert(first_node(nest_of(teams), LoopNode::Kind::Load));
    fault = "not one reduction for all its members";
  }
  SECTION("teams among other nests") {
    threads_of(teams).launch = 0;
    fault = "cannot run in one kernel";
  }
  SECTION("a wide outer loop") {
    threads_of(threads).wide_loops = {nest_of(threads).loops[0].counter};
    fault = "a loop that its threads do not divide";
  }
  SECTION("a wide load across rows") {
    threads_of(threads).wide_loads.insert(first_node(nest_of(threads), LoopNode::Kind::Load));
    fault = "elements that are not neighbours";
  }
  CHECK_THROWS_WITH((verify(teams.plan()), verify(threads.plan())), CONTAINS(fault));
}

TEST_CASE("the verifier finds an option that the row did not choose") {
  Planned thin(product_with(1), "x86-64-v4");
  thin.step("gemm.thin").options.clear();
  CHECK_THROWS_WITH(verify(thin.plan()),
                    CONTAINS("its options are {}, where its row takes {few columns}"));
  Planned exact(product_with(64), "cuda");
  exact.step("cublas.matmul").options = {KernelOption::Tf32};
  CHECK_THROWS_WITH(verify(exact.plan()),
                    CONTAINS("its options are {TF32}, where its row takes {}"));
}

TEST_CASE("the verifier finds a step that cannot round on the way") {
  Planned planned(product_with(64), "x86-64-v4", {.activations = ActivationFormat::Int8});
  Step& step = planned.step("loops");
  REQUIRE(step.rounding);
  KernelRow row = *step.row();
  step.selection.row = &row;
  std::string fault;
  SECTION("half rows") {
    loops_of(planned).chunk = 64;
    fault = "not the rows that are to be rounded";
  }
  SECTION("a row that cannot") {
    row.takes_rounding = false;
    fault = "loops does not round its result";
  }
  SECTION("another buffer") {
    step.rounding->operands[0].buffer = step.reads[0];
    fault = "rounds what it does not store";
  }
  CHECK_THROWS_WITH(verify(planned.plan()), CONTAINS(fault));
}

}  // namespace
}  // namespace symtrace
