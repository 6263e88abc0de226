// symtrace/tasks.hpp on tiny folders. test_native.py makes them, and the file of expected results.
#include <fstream>
#include <nlohmann/json.hpp>
#include <symtrace/tasks.hpp>
#include <thread>

#include "tests/unit/catch.h"

namespace {

using namespace symtrace;
using Tokens = std::vector<Token>;
using Floats = std::vector<float>;

template <class T>
T expected(const char* name) {
  static const auto all = nlohmann::json::parse(std::ifstream(std::getenv("EXPECTED")));
  return all.at(name).get<T>();
}

std::map<std::string, float> classes_of(const Reading& reading) {
  std::map<std::string, float> classes;
  for (const Label& label : reading.labels) {
    classes[label.name] = label.probability;
  }
  return classes;
}

const Pretrained& smol() {
  static const Pretrained model("smol");
  return model;
}

struct Mine {};

static_assert(std::ranges::input_range<Stream>);
static_assert(std::is_convertible_v<std::span<const char*>, Texts>);
static_assert(!detail::Lends<std::string, std::string_view>);
static_assert(!std::is_convertible_v<std::string, Inputs<Token>>);

TEST_CASE("a folder describes itself") {
  const Pretrained model("minilm", {.threads = 1, .check = false});
  CHECK(model.task() == "embedding");
  CHECK(model.method() == "encode");
  CHECK(model.description() == Pretrained::describe("minilm"));
  CHECK(Pretrained("minilm").library().input_names().size() >= 2);
  CHECK_THROWS_WITH(Pretrained("absent"), CONTAINS("symtrace export"));
  CHECK_THROWS_WITH(Pretrained(std::string("minilm\0x", 8)), CONTAINS("zero byte"));
  CHECK_THROWS_AS(model.generate("a"), RuntimeError);
}

TEST_CASE("texts come alone, in braces or in any range") {
  const Pretrained model("minilm");
  const TaskOptions query{.prompt_name = "query"};
  const Matrix rows = model.encode({"Größe", "東京 🙂"}, query);
  CHECK(rows.values == expected<Floats>("rows"));
  CHECK(model.encode(std::vector<std::string>{"Größe", "東京 🙂"}, query).values ==
        rows.values);
  CHECK(rows[1].data() == &rows.values[rows.columns]);
  CHECK(model.encode("Größe", {.prompt = "the query: "}) == model.encode({"Größe"}, query).values);
  CHECK(model.encode(std::vector<std::string>()).rows == 0);
  CHECK(model.encode(std::string_view()) == model.encode(""));
  CHECK_THROWS_AS(model.encode("\xff"), InputError);

  const std::string long_text(500, ',');
  CHECK(model.tokens_read({"a", long_text})[1].is_cut);
  CHECK(model.tokens_read({"storm"})[0].tokens == model.tokenize("storm"));
  CHECK_THROWS_AS(model.encode(long_text, {.truncate = false}), InputError);
}

TEST_CASE("pairs and tokens are classified") {
  const Pretrained model("classifier");
  const auto wanted = expected<std::map<std::string, float>>("pair");
  CHECK(classes_of(model.classify_pairs({"the storm"}, {"a ferry"})[0]) == wanted);
  CHECK_THROWS_WITH(model.classify_pairs({"a", "b"}, {"c"}), "got 1 second texts, expected 2");
  CHECK(Pretrained("reranker").tokens_read_of_pairs({"a"}, {"b"})[0].token_count == 5);

  const Label last = Pretrained("tagger").classify("é storm").labels.back();
  CHECK(std::vector{last.start, last.end, last.start_character, last.end_character} ==
        std::vector<size_t>{3, 8, 2, 7});
}

TEST_CASE("a canceller or a hook stops a list") {
  const Pretrained model("minilm");
  const std::vector<std::string> texts(5, "storm");
  const Canceller canceller;
  const auto cancel = [&](size_t) { canceller.cancel(); };
  CHECK_THROWS_AS(
      model.encode(texts, {.batch_size = 1, .canceller = canceller, .on_progress = cancel}),
      Cancelled);
  CHECK_THROWS_AS(smol().logits({5}, canceller), Cancelled);
  const auto fail = [](size_t) { throw Mine(); };
  CHECK_THROWS_AS(model.encode(texts, {.batch_size = 1, .on_progress = fail}), Mine);
}

TEST_CASE("images and recordings") {
  const auto pixels = expected<std::vector<uint8_t>>("pixels");
  const Image image{pixels.data(), 50, 37};
  const auto wanted = expected<std::map<std::string, float>>("classes");
  CHECK(classes_of(Pretrained("resnet").classify({image})[0]) == wanted);
  CHECK(Pretrained("vit").encode({image}).values == expected<Floats>("features"));
  const auto steps = nlohmann::json::parse(Pretrained::describe("vit"))["image"].dump();
  const std::vector channels = prepare_image(steps, image);
  CHECK(std::vector{channels.size(), channels[2].rows} == std::vector<size_t>{3, 32});
  CHECK_THROWS_WITH(smol().generate(image), CONTAINS("got an image"));

  const auto samples = expected<Floats>("samples");
  CHECK(Pretrained("wav2vec2").spell({{samples, 16000}})[0].text ==
        expected<std::string>("letters"));
  const Pretrained whisper("whisper");
  const Completion made = whisper.generate(
      Recording{samples, 16000}, {.max_new_tokens = 9, .language = "de", .timestamps = true});
  CHECK(made.tokens == expected<Tokens>("speech"));
  CHECK(made.language == "de");
  CHECK(detail::converted(made.segments, [](const Segment& each) { return each.end; }) ==
        expected<std::vector<double>>("ends"));
  CHECK_THROWS_WITH(whisper.generate(Recording{samples, 8000}), CONTAINS("8000 Hz"));
}

TEST_CASE("a text, its ids and a rendered conversation are prompts") {
  const GenerateOptions twelve{.max_new_tokens = 12};
  const auto ids = expected<Tokens>("ids");
  CHECK(smol().tokenize("the storm") == ids);
  CHECK(smol().detokenize(ids) == "the storm");
  CHECK(smol().logits(ids).values == expected<Floats>("logits"));
  CHECK(smol().generate(ids, twelve).tokens == expected<Tokens>("greedy"));
  CHECK(smol().generate("the storm", twelve).tokens == expected<Tokens>("greedy"));
  CHECK(smol().generate({{"user", "Hi"}}).text ==
        smol().generate(Prompt::rendered("<s>user\nHi</s><s>assistant\n")).text);

  const std::vector<Message> begun = {{"user", "Hi"}, {"assistant", "the"}};
  CHECK(smol().generate(begun).tokens ==
        smol().generate(Prompt::rendered("<s>user\nHi</s><s>assistant\nthe", true)).tokens);
  CHECK(smol().generate(Prompt(begun, false)).prompt_tokens > smol().generate(begun).prompt_tokens);
}

TEST_CASE("an option of zero is not the model's own") {
  const Completion none = smol().generate("a", {.max_new_tokens = 0});
  CHECK((none.tokens.empty() && none.finish == Finish::Length));
  const GenerateOptions seeded{.temperature = 2, .seed = 0};
  CHECK(smol().generate("a", seeded).tokens == smol().generate("a", seeded).tokens);
  CHECK(smol().generate("a", {.logprobs = 0}).logprobs.at(0).top.empty());
}

TEST_CASE("several texts come by prompt, and then by sequence") {
  const GenerateOptions options{.num_beams = 3, .num_return_sequences = 2, .first_prompt = 7};
  const std::vector texts = smol().generate_all({"a", "the storm"}, options);
  REQUIRE(texts.size() == 4);
  for (size_t index = 0; index < texts.size(); ++index) {
    CHECK((texts[index].prompt == 7 + index / 2 && texts[index].sequence == index % 2));
  }
  CHECK_THROWS_WITH(smol().generate("a", options), CONTAINS("call generate_all"));
}

TEST_CASE("streams outlive their model and arguments, and one thread serves several") {
  std::vector<Stream> streams;
  for (const char* text : {"the storm", "東京"}) {
    streams.push_back(Pretrained(smol()).stream(std::string(text), {.stop = {"zz", "qq"}}));
  }
  std::map<Stream*, std::string> texts;
  std::vector<std::reference_wrapper<Stream>> open(streams.begin(), streams.end());
  while (!open.empty()) {
    Stream& ready = open[Stream::wait(open).value()];
    texts[&ready] += ready.next(0).value_or(Completion()).text;
    std::erase_if(open, [](Stream& stream) { return stream.is_over(); });
  }
  CHECK(texts[&streams[0]] == smol().generate("the storm").text);
  CHECK(texts[&streams[1]] == smol().generate("東京").text);

  Stream orphan = Pretrained("smol").submit({"the storm"});
  CHECK(orphan.next().value().text == texts[&streams[0]]);
  CHECK(!orphan.next());
}

TEST_CASE("another thread cancels a stream") {
  Stream stream = smol().stream("a", {.max_new_tokens = 600, .logit_bias = {{100, 99}}});
  CHECK(stream.begin()->finish == Finish::Unfinished);
  std::thread([&] { stream.cancel(); }).join();
  CHECK_THROWS_AS(stream.next(), Cancelled);
  CHECK(stream.is_over());
}

TEST_CASE("hooks steer a text") {
  const auto only_70 = [](const NextToken&, std::span<uint32_t> allowed) {
    std::ranges::fill(allowed, 0);
    allowed[70 / 32] = 1U << 70 % 32;
  };
  const Completion masked = smol().generate("a", {.max_new_tokens = 2, .mask = only_70});
  CHECK(masked.text == smol().token_bytes(70) + smol().token_bytes(70));
  const auto raise = [](const NextToken&, std::span<float> scores) { scores[101] = 1e4; };
  CHECK(smol().generate("a", {.max_new_tokens = 1, .inspect = raise}).tokens == Tokens{101});
  const auto count = [](const NextToken& next) {
    return static_cast<Token>(50 + next.tokens.size() - next.prompt_tokens);
  };
  CHECK(smol().generate("a", {.max_new_tokens = 2, .choose = count}).tokens == Tokens{50, 51});
}

TEST_CASE("what a hook throws reaches only the caller of its request") {
  const auto fail = [](const NextToken&) -> std::optional<Token> { throw Mine(); };
  Stream doomed = smol().stream("a", {.choose = fail});
  CHECK(smol().generate("the storm", {.max_new_tokens = 12}).tokens == expected<Tokens>("greedy"));
  CHECK_THROWS_AS(doomed.next(), Mine);
}

TEST_CASE("a hook that calls its own model fails, and does not hang") {
  const Pretrained model("smol");
  const auto nested = [&](const NextToken&, std::span<float>) { model.generate("b"); };
  CHECK_THROWS_AS(model.generate("a", {.inspect = nested}), RuntimeError);
  CHECK(model.generate("the storm", {.max_new_tokens = 12}).tokens == expected<Tokens>("greedy"));
}

TEST_CASE("answers, the caller's labels, maps, and images in a chat") {
  const auto pixels = expected<std::vector<uint8_t>>("pixels");
  const Image image{pixels.data(), 50, 37, 0};
  const TaskOptions labels{.labels = {"radio", "winter"}};
  using Classes = std::map<std::string, float>;
  CHECK(Pretrained("answerer").answer("who?", "marta left the ferry").text ==
        expected<std::string>("answer"));
  CHECK(classes_of(Pretrained("entailment").classify("the storm", labels)) ==
        expected<Classes>("zero-shot"));
  CHECK(classes_of(Pretrained("clip").classify({image}, labels)[0]) ==
        expected<Classes>("matches"));
  CHECK(Pretrained("segmenter").map({image})[0].values.values == expected<Floats>("segments"));
  const Prompt question{Message{"user", "<image><image>what?"}};
  for (const char* name : {"llava", "tiled"}) {
    CHECK(Pretrained(name).generate(question.with({image, image}), {.max_new_tokens = 6}).tokens ==
          expected<Tokens>(name));
  }
  CHECK_THROWS_WITH(smol().generate(question.with({image})), CONTAINS("got a text with images"));
}

TEST_CASE("a tokenizer by itself") {
  const Tokenizer words("minilm/tokenizer.json");
  const Encoding pair = words.encode_pair("The storm", "old radio!", {.has_offsets = true});
  CHECK(nlohmann::json{{"ids", pair.ids}, {"types", pair.types}, {"offsets", pair.offsets}} ==
        expected<nlohmann::json>("encoding"));
  CHECK(pair.segments == std::vector<uint8_t>{0, 1, 1, 0, 2, 2, 2, 0});
  const Encoding end = words.encode(
      "the old storm", {.max_tokens = 1, .cuts_start = true, .omits_special_tokens = true});
  CHECK((end.is_cut && words.decode(end.ids) == "storm"));
  CHECK_THROWS_AS(Tokenizer::parse("{}"), RuntimeError);

  TextStream text(Tokenizer("smol/tokenizer.json"));
  std::vector<std::string> pieces;
  for (const Token id : smol().tokenize("東")) {
    pieces.push_back(text.add(id));
  }
  CHECK(pieces == std::vector<std::string>{"", "", "東"});
  CHECK(text.finish().empty());
}

}  // namespace
