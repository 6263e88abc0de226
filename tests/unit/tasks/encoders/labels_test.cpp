#include "runtime/tasks/encoders/labels.h"

#include <cmath>

#include "runtime/tasks/encoders/letters.h"
#include "runtime/tasks/encoders/places.h"
#include "tests/unit/catch.h"

using namespace symtrace::tasks;

TEST_CASE("the earlier of equals is the greater, and NaN is the least") {
  const std::vector<float> values{NAN, 1, 3, NAN, 3, -2};
  CHECK(greatest(values, 99) == std::vector<int32_t>{2, 4, 1, 5, 0, 3});
  CHECK(greatest(values, 1) == std::vector<int32_t>{2});
}

TEST_CASE("labels have distinct names, and outlive their classes") {
  const std::string file;
  std::unique_ptr<Results> results;
  {
    const Json names = {"crane", "crane (2)", "crane"};
    const Classes classes(Setting(file, names));
    results = classes.new_results(2, 0);
    classes.add_best(*results, 0, std::vector<float>{0.5, 0.3, 0.2}, 3);
    classes.add(*results, 1, 1, 0.75);
  }
  REQUIRE(results->items[0].label_count == 3);
  CHECK(std::string(results->items[0].labels[2].name.data) == "crane (2) (2)");
  CHECK(std::string(results->items[1].labels[0].name.data) == "crane (2)");
}

TEST_CASE("places are counted in characters too, even backwards") {
  Places places("é東🙂a");
  CHECK(places.next({5, 10}).end_character == 4);
  const symtrace_label second = places.next({2, 9});
  CHECK(second.place == 1);
  CHECK(second.start_character == 1);
  CHECK(second.end_character == 3);
}

TEST_CASE("texts are stripped and lowered as by Python") {
  CHECK(stripped("\u3000\x1f a\u200b b\u00a0\n") == "a\u200b b");
  CHECK(stripped(" \t").empty());
  CHECK(in_lower_case("ÅSA İ ΟΔΟΣ Σ ΣΑΣ'Α") == "åsa i̇ οδος σ σασ'α");
}
