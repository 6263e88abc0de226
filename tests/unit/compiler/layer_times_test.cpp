#include "compiler/support/layer_times.h"

#include <fmt/core.h>

#include "compiler/support/text.h"
#include "tests/unit/catch.h"

namespace symtrace {
namespace {

std::string text_of(const LayerTimes& times) {
  return join(times, "; ",
              [](const LayerTime& each) { return fmt::format("{} {}", each.time, each.label()); });
}

const LayerTimes kTimes = {{"linear in blocks.0.mlp.2 at a.py:3", "product", 2},
                           {"linear in blocks.11.mlp.2 at a.py:3", "product", 2},
                           {"linear in blocks.1.mlp.2 at a.py:4", "product", 1},
                           {"softmax in 0", "norm", 3},
                           {"softmax in 1", "norm", 3},
                           {"tanh at b.py:1", "pointwise", 0.5}};

TEST_CASE("steps add up by kind, and where only the numbers of their modules differ") {
  CHECK(text_of(totals_by_kind(kTimes)) == "6 norm (2 steps); 5 product (3 steps); 0.5 pointwise");
  CHECK(text_of(with_repeats_joined(kTimes)) ==
        "6 softmax in * (2 steps); 4 linear in blocks.*.mlp.2 at a.py:3 (2 steps); "
        "1 linear in blocks.1.mlp.2 at a.py:4; 0.5 tanh at b.py:1");
}

TEST_CASE("a table that is cut loses no time") {
  CHECK(text_of(first_rows(totals_by_kind(kTimes), 2, "kind")) ==
        "6 norm (2 steps); 5.5 2 other kinds (4 steps)");
  CHECK(first_rows(kTimes, 6, "layer").back().name == "tanh at b.py:1");
}

TEST_CASE("a long label loses its line, then operations, and no part of a character") {
  const LayerTime layer{.name = "conv2d + batch_norm + hardtanh in stem", .steps = 2};
  CHECK(layer.label(48) == "conv2d + batch_norm + hardtanh in stem (2 steps)");
  CHECK(layer.label(47) == "conv2d + batch_norm + ... in stem (2 steps)");
  CHECK(layer.label(28) == "conv2d + ... in... (2 steps)");
  CHECK(LayerTime{"add + relu in stem at a.py:3"}.label(27) == "add + relu in stem");
  CHECK(clipped("aééé", 5) == "a...");
}

TEST_CASE("a step's kind comes through the name that a profiler gets") {
  const LayerTime step = parse_profiled_name(profiled_name("add in a [b]", "pointwise"));
  CHECK((step.name == "add in a [b]" && step.kind == "pointwise"));
  CHECK(parse_profiled_name("linear + gelu in mlp.0 at a.py:3").kind == "linear + gelu");
}

}  // namespace
}  // namespace symtrace
