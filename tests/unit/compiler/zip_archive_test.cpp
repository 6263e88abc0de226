#include "compiler/support/zip_archive.h"

#include "compiler/support/error.h"
#include "tests/unit/catch.h"

namespace symtrace {
namespace {

std::shared_ptr<const MappedFile> mapped(const std::string& bytes) {
  const TemporaryFolder folder(std::filesystem::temp_directory_path());
  write_file(folder.path() / "a.zip", bytes);
  return std::make_shared<const MappedFile>(folder.path() / "a.zip");
}

TEST_CASE("a stored entry is a view of the mapping, even inside another archive") {
  const std::string long_text(100000, 'w');
  const std::string inner = zipped({{"weights", long_text}, {"one", "1"}, {"empty", ""}});
  const auto file = mapped(zipped({{"first", "text"}, {"inner.zip", inner}}));
  const auto outer = std::make_shared<ZipArchive>(file);
  ZipArchive nested(outer, "inner.zip", "inner");
  CHECK(outer->read("first") == "text");
  CHECK(nested.names() == std::vector<std::string>{"empty", "one", "weights"});
  CHECK(nested.read("empty").empty());
  CHECK(nested.read("one") == "1");
  CHECK(nested.read("weights").size() == long_text.size());
  CHECK(nested.read("weights").data() - file->bytes().data() ==
        static_cast<ptrdiff_t>(file->bytes().find(long_text)));
  CHECK(ZipArchive(mapped(zipped({}))).names().empty());
}

TEST_CASE("no damaged byte of an archive changes what is read from it") {
  const std::string whole = zipped({{"entry", "contents"}});
  int refused = 0;
  for (size_t position = 0; position < whole.size(); ++position) {
    std::string bytes = whole;
    bytes[position] = static_cast<char>(~bytes[position]);
    std::string found = "contents";
    try {
      found = ZipArchive(mapped(bytes)).read("entry");
    } catch (const BadInput&) {
      ++refused;
    }
    CHECK(found == "contents");
  }
  CHECK(refused >= 8);
}

}  // namespace
}  // namespace symtrace
