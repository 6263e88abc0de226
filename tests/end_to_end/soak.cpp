// Many callers share one model with a small cache, and cancel requests at random moments.
//
//   soak FOLDER ROUNDS
//
// It fails unless each caller gets the tokens that its request gets alone. After each round it
// prints the bytes of the heap, the resident bytes, and how many requests have finished, have been
// stopped, and have found a prefix in the cache.
#include <malloc.h>
#include <symtrace/tasks.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <random>
#include <string>
#include <thread>
#include <vector>

namespace {

using Ids = std::vector<int32_t>;

constexpr int kCallers = 32;
constexpr int kRequestsOfCaller = 6;
constexpr int kCases = 48;
constexpr size_t kLongestPrompt = 250;
constexpr int kMostNew = 90;

struct Case {
  Ids prompt;
  symtrace_generate_options options;
  Ids expected;
};

std::atomic<long> finished = 0;
std::atomic<long> stopped = 0;
std::atomic<long> found_prefix = 0;

void require(bool holds, const char* what) {
  if (!holds) {
    std::fprintf(stderr, "%s; the last error was: %s\n", what, symtrace_last_error());
    std::_Exit(1);
  }
}

symtrace_pretrained* open_model(const char* folder, int threads, int64_t cache_bytes) {
  const symtrace_pretrained_options options{sizeof options, threads, 0, cache_bytes};
  symtrace_pretrained* model = nullptr;
  require(symtrace_pretrained_open(folder, &options, &model) == SYMTRACE_OK, "it does not open");
  return model;
}

symtrace_status submit(symtrace_pretrained* model, const Case& one, symtrace_request** request) {
  const symtrace_prompt prompt = symtrace_token_prompt(one.prompt.data(), one.prompt.size());
  return symtrace_request_submit(model, &prompt, 1, &one.options, request);
}

/// Reads until the request is over, or has given so many tokens.
symtrace_status read(symtrace_request* request, Ids& tokens, size_t most = SIZE_MAX) {
  while (symtrace_request_is_over(request) == 0 && tokens.size() < most) {
    const symtrace_completion* piece = nullptr;
    if (const symtrace_status status = symtrace_request_next(request, SYMTRACE_FOREVER, &piece)) {
      return status;
    }
    if (piece != nullptr) {
      tokens.insert(tokens.end(), piece->tokens, piece->tokens + piece->token_count);
      found_prefix += piece->finish != SYMTRACE_UNFINISHED && piece->cached_tokens > 0 ? 1 : 0;
    }
  }
  return SYMTRACE_OK;
}

/// Prompts begin with one of a few openings, and repeat themselves, so that drafts are tried.
Case random_case(std::mt19937& random, size_t vocabulary) {
  Case one{{}, {sizeof one.options}};
  std::mt19937 opening(random() % 3);
  const size_t length = 1 + random() % kLongestPrompt;
  const size_t shared = random() % (length + 1);
  while (one.prompt.size() < length) {
    const auto draw = one.prompt.size() < shared ? opening() : random();
    one.prompt.push_back(static_cast<int32_t>(vocabulary - 1 - draw % 20));
  }
  one.options.max_new_tokens = 1 + static_cast<int64_t>(random() % kMostNew);
  one.options.temperature = SYMTRACE_ZERO;
  one.options.repetition_penalty = 1;
  one.options.num_beams = 1;
  if (const auto kind = random() % 5; kind == 0) {
    one.options.num_beams = 3;
  } else if (kind < 3) {
    one.options.temperature = 0.9;
    one.options.seed = 1 + static_cast<int64_t>(random() % 1000);
  }
  one.options.stream = one.options.num_beams == 1 ? 1 : 0;
  return one;
}

/// With a model of its own, on one thread, and without drafts.
Ids alone(const char* folder, Case one) {
  symtrace_pretrained* model = open_model(folder, 1, 0);
  one.options.drafts = SYMTRACE_NO;
  symtrace_request* request = nullptr;
  Ids tokens;
  require(submit(model, one, &request) == SYMTRACE_OK && read(request, tokens) == SYMTRACE_OK,
          "a request fails alone");
  symtrace_request_free(request);
  symtrace_pretrained_free(model);
  return tokens;
}

/// With a cache that is two to four times what the largest case needs.
symtrace_pretrained* open_cramped(const char* folder, const std::vector<Case>& cases) {
  for (int64_t bytes = 1024; bytes < (int64_t{1} << 40); bytes *= 2) {
    symtrace_pretrained* model = open_model(folder, 2, bytes);
    if (std::ranges::all_of(cases, [&](const Case& one) {
          symtrace_request* request = nullptr;
          const bool fits = submit(model, one, &request) == SYMTRACE_OK;
          symtrace_request_free(request);
          return fits;
        })) {
      symtrace_pretrained_free(model);
      return open_model(folder, 2, 2 * bytes);
    }
    symtrace_pretrained_free(model);
  }
  require(false, "no cache is large enough");
  return nullptr;
}

enum class Fate { Dropped, Cancelled, Late, Finished };

void call(symtrace_pretrained* model, Case one, std::mt19937& random) {
  const auto fate = static_cast<Fate>(std::min<size_t>(random() % 8, 3));
  const std::chrono::microseconds patience(1 + random() % 20000);
  one.options.timeout = fate == Fate::Late ? std::chrono::duration<double>(patience).count() : 0;
  symtrace_request* request = nullptr;
  require(submit(model, one, &request) == SYMTRACE_OK, "a request is refused");
  std::jthread canceller;
  if (fate == Fate::Cancelled) {
    canceller = std::jthread([=] {
      std::this_thread::sleep_for(patience);
      symtrace_request_cancel(request);
    });
  }
  Ids tokens;
  const size_t most = fate == Fate::Dropped ? random() % one.expected.size() : SIZE_MAX;
  const symtrace_status status = read(request, tokens, most);
  require(status == SYMTRACE_OK || (fate == Fate::Cancelled && status == SYMTRACE_CANCELLED) ||
              (fate == Fate::Late && status == SYMTRACE_TIMED_OUT),
          "a request fails among others");
  const bool is_whole = status == SYMTRACE_OK && fate != Fate::Dropped;
  one.expected.resize(is_whole ? one.expected.size()
                               : std::min(tokens.size(), one.expected.size()));
  require(tokens == one.expected, "a request gets other tokens than it does alone");
  ++(is_whole ? finished : stopped);
  canceller = {};
  symtrace_request_free(request);
}

void report() {
  long pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  const auto heap = mallinfo2();
  std::printf("%zu %ld %ld %ld %ld\n", heap.uordblks + heap.hblkhd, pages * sysconf(_SC_PAGESIZE),
              finished.load(), stopped.load(), found_prefix.load());
}

}  // namespace

int main(int count, char** arguments) {
  require(count == 3, "usage: soak FOLDER ROUNDS");
  const char* folder = arguments[1];
  symtrace_pretrained* model = open_model(folder, 1, 0);
  const size_t vocabulary = symtrace_score_count(model);
  symtrace_pretrained_free(model);

  std::mt19937 random(1);
  std::vector<Case> cases;
  while (cases.size() < kCases) {
    cases.push_back(random_case(random, vocabulary));
    cases.back().expected = alone(folder, cases.back());
  }
  model = open_cramped(folder, cases);
  for (int round = std::stoi(arguments[2]); round > 0; --round) {
    std::vector<std::jthread> callers;
    while (callers.size() < kCallers) {
      callers.emplace_back([&, own = std::mt19937(random())]() mutable {
        for (int request = 0; request < kRequestsOfCaller; ++request) {
          call(model, cases[own() % kCases], own);
        }
      });
    }
    callers.clear();
    report();
  }
  symtrace_pretrained_free(model);
}
