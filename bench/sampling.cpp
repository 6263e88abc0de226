// The time to choose one token, in microseconds of this thread's own.
//
//   sampling [VOCABULARY]
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <random>

#include "runtime/tasks/sampling/writer.h"

namespace {

using namespace symtrace::tasks;

constexpr size_t kSteps = 400;

double now() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) * 1e6 + static_cast<double>(time.tv_nsec) / 1e3;
}

/// The median over a text, after a prompt of 2,000 tokens. Each step has other scores.
double time_of(const Policy& policy, std::optional<size_t> logprobs, size_t size, float spread) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, spread);
  std::vector<float> pool(2 * size);
  std::ranges::generate(pool, [&] { return normal(random); });
  Order order{.policy = std::make_shared<Policy>(policy), .most_new = kSteps, .logprobs = logprobs};
  order.prompt.resize(2000);
  std::ranges::generate(order.prompt, [&] { return static_cast<Token>(random() % size); });
  const std::unique_ptr<Writer> writer = make_writer(order);
  std::vector<std::vector<float>> rows;
  std::vector<double> times;
  while (!writer->lines().empty()) {
    rows.resize(writer->lines().size());
    for (std::vector<float>& row : rows) {
      const float* first = &pool[random() % size];
      row.assign(first, first + size);
    }
    const std::vector<Scores> scores(rows.begin(), rows.end());
    const double start = now();
    writer->advance(scores);
    times.push_back(now() - start);
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

int main(int count, char** words) {
  const size_t size = count > 1 ? std::max(std::atoi(words[1]), 10000) : 50000;
  const auto report = [&](const char* name, const Policy& policy,
                          std::optional<size_t> logprobs = {}) {
    std::printf("| %s | %.1f | %.1f |\n", name, time_of(policy, logprobs, size, 4),
                time_of(policy, logprobs, size, 1));
  };
  std::printf("| %zu scores, µs | peaked | flat |\n| --- | --- | --- |\n", size);
  report("greedy", {});
  report("top_k 50, top_p 0.9", {.sampling = {.do_sample = true, .top_k = 50, .top_p = 0.9}});
  report("temperature alone", {.sampling = {.do_sample = true, .temperature = 0.8}});
  report("top_p 0.9", {.sampling = {.do_sample = true, .top_p = 0.9}});
  report("top_p 0.1", {.sampling = {.do_sample = true, .top_p = 0.1}});
  report("min_p 0.05", {.sampling = {.do_sample = true, .min_p = 0.05}});
  report("typical_p 0.9", {.sampling = {.do_sample = true, .typical_p = 0.9}});
  report("greedy, penalty and n-grams",
         {.rules = {.repetition_penalty = 1.2, .no_repeat_ngram_size = 3}});
  report("greedy, logprobs 5", {}, 5);
  report("4 beams", {.beams = {4}});
  report("4 drawn beams, top_k 50", {.sampling = {.do_sample = true, .top_k = 50}, .beams = {4}});
}
