#include "runtime/tasks/generation/speech/timestamps.h"

#include <fmt/format.h>

#include <string>

#include "tests/unit/catch.h"

using namespace symtrace::tasks;

namespace {

using Ids = std::vector<Token>;

// Text is 0 to 2, the end 3, and <|notimestamps|> 4.
const Timestamps kTimestamps{5, 3, 2};

/// A letter for each token that may follow.
std::string allowed(const Ids& written, float of_each_time = -9) {
  std::vector<float> scores(5, 0);
  scores.resize(11, of_each_time);
  kTimestamps.mask(written, scores);
  std::string letters = "abc$!012345";
  for (size_t at = 0; at < scores.size(); ++at) {
    letters[at] = scores[at] < -99 ? '.' : letters[at];
  }
  return letters;
}

/// In hundredths of a second, of a window of 12 frames from frame 100 on.
std::string divided(const Ids& written) {
  const Division division = kTimestamps.divide(written, 100, 12);
  std::string text;
  for (const Passage& each : division.passages) {
    text +=
        fmt::format("{:g}-{:g}: {}+{}, ", each.start * 100, each.end * 100, each.first, each.count);
  }
  return text + fmt::format("on by {}", division.frames);
}

}  // namespace

TEST_CASE("timestamps come first, in pairs, and in order") {
  CHECK(allowed({}) == ".....012...");
  CHECK(allowed({6}) == "abc$.......");
  CHECK(allowed({6, 0}) == "abc$...2345");
  CHECK(allowed({6, 0, 8}) == "...$....345");
  CHECK(allowed({6, 0, 8, 8}) == "abc$.......");
  CHECK(allowed({6, 0, 10, 10, 1}) == "abc$.......");
}

TEST_CASE("timestamps win if they are likelier together than any text") {
  CHECK(allowed({6, 0}, -1.4F) == "abc$...2345");
  CHECK(allowed({6, 0}, -1.3F) == ".......2345");
}

TEST_CASE("a window is divided at each pair of timestamps") {
  CHECK(divided({}) == "100-112: 0+0, on by 12");
  CHECK(divided({5, 0, 1}) == "100-112: 0+3, on by 12");
  CHECK(divided({6, 0, 8}) == "100-106: 0+3, on by 12");
  CHECK(divided({5, 0, 7, 8, 1, 10}) == "100-104: 0+3, 106-110: 3+3, on by 12");
  CHECK(divided({5, 0, 7, 8, 1, 1}) == "100-104: 0+4, on by 4");
  CHECK(divided({5, 0, 6, 6, 1, 9, 9}) == "100-102: 0+3, 102-108: 3+4, on by 8");
  CHECK(divided({5, 5}) == "100-100: 0+2, on by 12");
}
