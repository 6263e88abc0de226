#include <algorithm>

#include "compiler/passes/passes.h"
#include "tests/unit/compiler/traces.h"

namespace symtrace {
namespace {

std::string substituted(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

/// Attention written out. `middle` turns `scores` into `weights`; S stands for their type,
/// and LAST for their last axis.
struct Written {
  std::string middle = "weights: S = softmax(scores, axis=LAST)";
  std::string batch = "b, 4, ";
  std::string dtype = "f32";
  std::string key_width = "8";
  std::string value_width = "6";

  std::string type(std::string_view matrix) const {
    return fmt::format("{}[{}{}]", dtype, batch, matrix);
  }

  Trace recognized() const {
    const std::string inputs =
        fmt::format("q: {}, k: {}, v: {}, bias: {}, hidden: b8[{}m, n]", type("m, " + key_width),
                    type(key_width + ", n"), type("n, " + value_width), type("m, n"), batch);
    const std::string result = "y: " + type("m, " + value_width);
    std::string text =
        fmt::format("scores: S = matmul(q, k)\n{}\n{} = matmul(weights, v)", middle, result);
    text = substituted(text, ": S ", ": " + type("m, n") + " ");
    text = substituted(text, "LAST", std::to_string(std::ranges::count(batch, ',') + 1));
    return recognize_attention(trace_of(inputs, text, result));
  }
};

Written with_scores(std::string_view steps) {
  return {.middle = fmt::format("{}\nweights: S = softmax(z, axis=LAST)", steps)};
}

/// The scale and the number of operands of the Attention that replaced both products.
std::pair<double, size_t> attention_in(const Written& written) {
  const Trace trace = written.recognized();
  CHECK_THAT(outline(trace), !CONTAINS("matmul") && !CONTAINS("softmax"));
  std::vector<std::pair<double, size_t>> found;
  for_each_operation(trace.computation, [&](const Operation& operation) {
    if (const auto* attention = operation.as<prim::Attention>()) {
      CHECK(!attention->causal);
      found.emplace_back(attention->scale.number().value_or(0), operation.operands.size());
    }
  });
  REQUIRE(found.size() == 1);
  return found[0];
}

std::pair<double, size_t> plain(double scale) {
  return {scale, 3};
}

std::pair<double, size_t> masked(double scale) {
  return {scale, 4};
}

bool is_left(const Written& written) {
  const std::string names = outline(written.recognized());
  return names.find("attention") == std::string::npos && names.find("softmax") != std::string::npos;
}

TEST_CASE("attention is recognised under any batch") {
  for (const char* batch : {"b, ", "b, 4, ", "b, 2, 3, "}) {
    CHECK(attention_in({.batch = batch}) == plain(1));
  }
}

TEST_CASE("constant factors of the scores become the scale of attention") {
  CHECK(attention_in(with_scores(R"(
    factor: S = fill(value=0.25)
    z: S = multiply(scores, factor))")) == plain(0.25));
  CHECK(attention_in(with_scores(R"(
    factor: S = fill(value=0.25)
    z: S = multiply(factor, scores))")) == plain(0.25));
  CHECK(attention_in(with_scores(R"(
    factor: S = fill(value=3.0)
    divisor: S = fill(value=8.0)
    scaled: S = multiply(scores, factor)
    z: S = divide(scaled, divisor))")) == plain(0.375));
}

TEST_CASE("what is added to the scores, or hides them, becomes the mask of attention") {
  CHECK(attention_in(with_scores("z: S = add(scores, bias)")) == masked(1));
  CHECK(attention_in(with_scores("z: S = add(bias, scores)")) == masked(1));
  for (const char* choice : {"least, scores", "scores, least"}) {
    CHECK(attention_in(with_scores(fmt::format(
              "least: S = fill(value=-inf)\nz: S = where(hidden, {})", choice))) == masked(1));
  }
  const Written everything = with_scores(R"(
    factor: S = fill(value=0.5)
    least: S = fill(value=-inf)
    scaled: S = multiply(scores, factor)
    biased: S = add(scaled, bias)
    z: S = where(hidden, least, biased))");
  CHECK(attention_in(everything) == masked(0.5));
  // The bias is hidden too, and a row that is all hidden is still NaN.
  CHECK_THAT(outline(everything.recognized()), CONTAINS("where") && !CONTAINS("add"));
  CHECK_THAT(print_trace(everything.recognized()), CONTAINS("plain_softmax=True"));
}

TEST_CASE("attention is recognised across reshapes of the batch") {
  CHECK(attention_in({.middle = R"(
    flat: f32[4*b, m, n] = reshape(scores)
    shares: f32[4*b, m, n] = softmax(flat, axis=2)
    weights: S = reshape(shares))"}) == plain(1));
}

TEST_CASE("scores that attention cannot compute are left as they are") {
  const char* steps =
      GENERATE("z: S = tanh(scores)", "z: S = multiply(scores, bias)",
               "c: S = fill(value=2.0)\nz: S = divide(c, scores)",
               "c: S = fill(value=0.0)\nz: S = divide(scores, c)",
               "c: S = fill(value=0.5)\nbiased: S = add(scores, bias)\nz: S = multiply(biased, c)",
               "c: S = fill(value=-10000.0)\nz: S = where(hidden, c, scores)",
               "c: S = fill(value=inf)\nz: S = where(hidden, c, scores)",
               "z: S = where(hidden, bias, scores)");
  CAPTURE(steps);
  CHECK(is_left(with_scores(steps)));
}

TEST_CASE("weights that are no softmax over the keys are left as they are") {
  CHECK(is_left({.middle = "weights: S = softmax(scores, axis=2)"}));
  CHECK(is_left({.middle = R"(
    shares: S = softmax(scores, axis=3)
    weights: S = multiply(shares, bias))"}));
  CHECK(is_left({.middle = R"(
    long_rows: f32[b, 4, m*n] = reshape(scores)
    shares: f32[b, 4, m*n] = softmax(long_rows, axis=2)
    weights: S = reshape(shares))"}));
}

TEST_CASE("types and sizes that the attention kernels lack are left as they are") {
  CHECK(is_left({.batch = ""}));
  CHECK(is_left({.dtype = "f64"}));
  CHECK(is_left({.key_width = "d"}));
  CHECK(is_left({.value_width = "d"}));
}

}  // namespace
}  // namespace symtrace
