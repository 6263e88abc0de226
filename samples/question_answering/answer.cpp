// Answers a question from some passages, with three folders that `symtrace export` wrote.
// Embeddings find the nearest passages, a reranker picks the best, and a chat model reads it.
#include <iostream>
#include <numeric>
#include <symtrace/tasks.hpp>

namespace {

constexpr size_t kShortlist = 3;

std::vector<std::string> nearest(const symtrace::Pretrained& embedder, const std::string& question,
                                 const std::vector<std::string>& passages) {
  const std::vector<float> asked = embedder.encode(question, {.normalize = true});
  const symtrace::Matrix rows = embedder.encode(passages, {.normalize = true});
  std::multimap<float, std::string, std::greater<>> by_cosine;
  for (size_t row = 0; row < rows.rows; ++row) {
    const float cosine = std::inner_product(asked.begin(), asked.end(), rows[row].begin(), 0.0F);
    by_cosine.emplace(cosine, passages[row]);
  }
  std::vector<std::string> shortlist;
  for (const auto& [cosine, passage] : by_cosine) {
    std::cout << "cosine " << cosine << ' ' << passage << '\n';
    if (shortlist.size() < kShortlist) {
      shortlist.push_back(passage);
    }
  }
  return shortlist;
}

std::string best(const symtrace::Pretrained& reranker, const std::string& question,
                 const std::vector<std::string>& passages) {
  const std::vector<float> scores = reranker.rank(question, passages);
  for (size_t index = 0; index < scores.size(); ++index) {
    std::cout << "score " << scores[index] << ' ' << passages[index] << '\n';
  }
  return passages[std::ranges::max_element(scores) - scores.begin()];
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 6) {
    std::cerr << "usage: answer EMBEDDER RERANKER CHAT_MODEL QUESTION PASSAGE...\n";
    return 2;
  }
  const symtrace::Pretrained embedder(argv[1]), reranker(argv[2]), writer(argv[3]);
  const std::string question = argv[4];
  const std::vector<std::string> passages(argv + 5, argv + argc);

  const std::string passage = best(reranker, question, nearest(embedder, question, passages));
  const std::vector<symtrace::Message> talk = {{"system", "Answer from this text: " + passage},
                                               {"user", question}};
  for (const auto& piece : writer.stream(talk, {.max_new_tokens = 40, .temperature = 0})) {
    std::cout << piece.text << std::flush;
  }
  std::cout << '\n';
} catch (const symtrace::RuntimeError& error) {
  std::cerr << "answer: " << error.what() << '\n';
  return 1;
}
