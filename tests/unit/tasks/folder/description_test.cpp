#include "runtime/tasks/folder/description.h"

#include "runtime/tasks/folder/text.h"
#include "tests/unit/catch.h"

using namespace symtrace::tasks;

TEST_CASE("what Python writes beyond JSON is read") {
  const Json json = parse_json(
      "f", R"([NaN, -Infinity, "NaN \" Infinity", "\udcff\ud83d\ude42\ud83d", "\\udcff\\", NaN])");
  CHECK(json ==
        Json::parse(R"([null, -1e308, "NaN \" Infinity", "�🙂�", "\\udcff\\", null])"));
}

TEST_CASE("JSON that is broken or too deep is refused") {
  for (const char* text : {"", "{", R"("\ud8)", R"("\ud83d\u)", "\"\\", "[1e999]", "\"\xff\""}) {
    CHECK_THROWS_WITH(parse_json("f", text), CONTAINS("cannot read 'f': "));
  }
  const std::string deep = std::string(100'000, '[') + std::string(100'000, ']');
  CHECK_THROWS_WITH(parse_json("f", deep), CONTAINS("nested over 64 deep"));
}

TEST_CASE("a description names its version and task") {
  const Description read("folder", R"({"version": 1, "task": "masked-words"})");
  CHECK(read.version == 1);
  CHECK(read.task.kind == TaskKind::MaskedWords);
  for (const char* text : {"[]", "{}", R"({"version": "1"})", R"({"version": 0})"}) {
    CHECK_THROWS_WITH(Description("folder", text), CONTAINS("is not what symtrace export writes"));
  }
  CHECK_THROWS_WITH(Description("folder", R"({"version": 5, "task": "ctc"})"),
                    CONTAINS("has version 5 and the task 'ctc'; it needs a newer symtrace"));
  CHECK_THROWS_WITH(Description("folder", R"({"version": 3, "task": "song"})"),
                    CONTAINS("it needs a newer symtrace"));
}

TEST_CASE("a setting of the wrong kind is refused by its name") {
  const std::string file = "f";
  const Json json = Json::parse(R"({"a": {"b": [1, 2.5, 18446744073709551615], "c": null}})");
  const Setting a = Setting(file, json)["a"];
  CHECK(a["b"].items(3)[0].integer() == 1);
  CHECK(a["c"]["d"].boolean_or(true));
  CHECK_THROWS_WITH(a["x"]["y"].text(), CONTAINS("'f' lacks 'a.x.y'"));
  CHECK_THROWS_WITH(a["c"].text(), CONTAINS("has null for 'a.c', expected a string"));
  CHECK_THROWS_WITH(a["b"]["c"], CONTAINS("for 'a.b', expected an object"));
  CHECK_THROWS_WITH(a["b"].items(2), CONTAINS("expected a list of 2"));
  CHECK_THROWS_WITH(a["b"].items()[1].integer(), CONTAINS("has 2.5 for 'a.b[1]'"));
  CHECK_THROWS_WITH(a["b"].items()[2].integer(-5), CONTAINS("a whole number from -5"));
}

TEST_CASE("stray spaces go as in transformers") {
  CHECK(without_stray_spaces("I 'm sure , it ' s  . do n't ! ") == "I'm sure, it's . don't! ");
}
