#include "tests/unit/tasks/scheduler/fakes.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <set>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks::scheduling {
namespace {

/// It fits a float exactly.
uint32_t mixed(uint32_t hash, int64_t value) {
  return static_cast<uint32_t>((hash * uint64_t{48271} + static_cast<uint64_t>(value) + 1) %
                               16777213);
}

template <class Values>
uint32_t hash_of(const Values& values, uint32_t hash = 0) {
  for (const auto value : values) {
    hash = mixed(hash, static_cast<int64_t>(value));
  }
  return hash;
}

template <class T>
struct View {
  explicit View(const Input& input) {
    const DLTensor tensor = input.value().as.tensor;
    data = static_cast<T*>(tensor.data);
    shape.assign(tensor.shape, tensor.shape + tensor.ndim);
  }
  T& operator[](size_t index) const { return data[index]; }
  size_t row_size() const {
    return std::accumulate(shape.begin() + 1, shape.end(), size_t{1}, std::multiplies());
  }

  T* data;
  std::vector<size_t> shape;
};

class FakePrograms : public Programs {
 public:
  explicit FakePrograms(Log& log) : log_(log) {}

 protected:
  /// Its memory lasts as long as the model.
  Output output_of(std::vector<float> values, std::vector<int64_t> shape) {
    auto& [kept_values, kept_shape] = kept_.emplace_back(std::move(values), std::move(shape));
    const int rank = static_cast<int>(kept_shape.size());
    const DLTensor tensor{kept_values.data(), {kDLCPU}, rank, {kDLFloat, 32, 1}, kept_shape.data()};
    return Output(Input(tensor).value());
  }

  std::vector<Output> scores_of(std::vector<float> hashes) {
    std::vector<Output> outputs;
    const int64_t rows = std::ssize(hashes);
    outputs.push_back(output_of(std::move(hashes), {rows, 1}));
    return outputs;
  }

  void count_step(const View<int64_t>& ids, size_t sequences, size_t wanted) {
    const size_t tokens = ids.shape[0] * ids.row_size();
    if (*std::max_element(ids.data, ids.data + tokens) >= kBadToken) {
      refuse("a token is out of range");
    }
    ++log_.steps;
    log_.tokens += tokens;
    log_.most_tokens = std::max(log_.most_tokens, tokens);
    log_.most_sequences = std::max(log_.most_sequences, sequences);
    log_.most_wanted = std::max(log_.most_wanted, wanted);
  }

  void expect(bool holds) { log_.faults += holds ? 0 : 1; }

  void interrupt(const std::vector<std::function<void()>>& spoilers) const {
    try {
      log_.in_step ? log_.in_step() : void();
    } catch (...) {
      std::ranges::for_each(spoilers, [](const auto& spoil) { spoil(); });
      throw;
    }
  }

  Log& log_;

 private:
  std::vector<std::pair<std::vector<float>, std::vector<int64_t>>> kept_;
};

/// One array has each token, and the other the hash of those before it, as a second layer would.
class FlatModel final : public FakePrograms {
 public:
  using FakePrograms::FakePrograms;

  std::vector<Output> query(const std::string&, const std::vector<Input>&) override { return {}; }

  std::vector<Output> run(const std::string&, const std::vector<Input>& inputs) override {
    const View<int64_t> ids(inputs[0]), positions(inputs[1]), starts(inputs[2]), pages(inputs[3]);
    const View<int64_t> wanted(inputs[4]);
    const View<int32_t> tokens(inputs[6]);
    const View<uint64_t> pasts(inputs[7]);
    const size_t sequences = pages.shape[0];
    const size_t width = pages.shape[1];
    count_step(ids, sequences, wanted.shape[0]);
    log_.most_pages = std::max(log_.most_pages, tokens.shape[0]);
    expect(starts.shape[0] == sequences + 1 && wanted.shape[0] > 0);

    std::map<int64_t, size_t> readers;
    std::set<int64_t> written;
    std::vector<float> hashes;
    std::vector<std::function<void()>> spoilers;
    for (size_t sequence = 0; sequence < sequences; ++sequence) {
      const int64_t* table = &pages[sequence * width];
      const auto first = static_cast<size_t>(positions[starts[sequence]]);
      const size_t end = first + starts[sequence + 1] - starts[sequence];
      expect(end > first && end <= width * kPageTokens);
      for (size_t index = 0; index < width; ++index) {
        const bool is_used = index * kPageTokens < end;
        expect(is_used ? table[index] < static_cast<int64_t>(tokens.shape[0]) : table[index] == 0);
        readers[table[index]] += is_used ? 1 : 0;
      }
      uint32_t hash = 0;
      for (size_t position = 0; position < end; ++position) {
        const size_t cell = table[position / kPageTokens] * kPageTokens + position % kPageTokens;
        if (position >= first) {
          expect(positions[hashes.size()] == static_cast<int64_t>(position));
          tokens[cell] = static_cast<int32_t>(ids[hashes.size()]);
          pasts[cell] = hash;
          written.insert(table[position / kPageTokens]);
          spoilers.emplace_back([&tokens, cell] { tokens[cell] = -7; });
        }
        expect(pasts[cell] == hash);
        hash = mixed(hash, tokens[cell]);
        if (position >= first) {
          hashes.push_back(static_cast<float>(hash));
        }
      }
    }
    expect(std::ranges::all_of(written, [&](int64_t page) { return readers[page] == 1; }));
    interrupt(spoilers);
    std::vector<float> scores;
    for (size_t row = 0; row < wanted.shape[0]; ++row) {
      scores.push_back(hashes.at(wanted[row]));
    }
    return scores_of(scores);
  }
};

/// Every element of a column is its token. The encoder gives the source, with -1 for padding.
class DenseModel final : public FakePrograms {
 public:
  DenseModel(Log& log, DenseLayout layout) : FakePrograms(log), layout_(std::move(layout)) {}

  std::vector<Output> query(const std::string&, const std::vector<Input>& inputs) override {
    const View<float> first(inputs[0]);
    const auto batch = static_cast<int64_t>(first.shape[0]);
    std::vector<Output> outputs;
    outputs.push_back(output_of({}, {batch, 1, static_cast<int64_t>(first.row_size()), 1}));
    return outputs;
  }

  std::vector<Output> run(const std::string& program, const std::vector<Input>& inputs) override {
    return program == "encode" ? encode(inputs) : step(inputs);
  }

 private:
  std::vector<Output> encode(const std::vector<Input>& inputs) {
    ++log_.encodings;
    const View<float> given(inputs[0]);
    std::vector<float> values(given.shape[0] * given.row_size());
    for (size_t index = 0; index < values.size(); ++index) {
      if (inputs.size() == 1) {
        values[index] = given[index];
      } else if (View<int64_t>(inputs[1])[index] == 0) {
        expect(layout_.pads);
        values[index] = -1;
      } else if ((values[index] = static_cast<float>(View<int64_t>(inputs[0])[index])) >=
                 kBadToken) {
        refuse("a token of the source is out of range");
      }
    }
    const auto shape = query("", inputs)[0].shape();
    std::vector<Output> outputs;
    outputs.push_back(output_of(values, {shape.begin(), shape.end()}));
    return outputs;
  }

  std::vector<Output> step(const std::vector<Input>& inputs) {
    const View<int64_t> ids(inputs[0]);
    const auto start = static_cast<size_t>(inputs[1].value().as.integer);
    const size_t end = start + ids.shape[1];
    count_step(ids, ids.shape[0], ids.shape[0]);
    expect(end <= layout_.context);
    std::vector<float> scores;
    std::vector<std::function<void()>> spoilers;
    for (size_t row = 0; row < ids.shape[0]; ++row) {
      const size_t padding = layout_.has_encoder ? 0 : View<int64_t>(inputs[4])[row];
      expect(padding == 0 || layout_.pads);
      std::set<uint32_t> hashes;
      for (const View<float>& cache : {View<float>(inputs[2]), View<float>(inputs[3])}) {
        const size_t capacity = cache.shape[2];
        const size_t width = cache.shape[3];
        expect(cache.shape[0] == ids.shape[0] && end < capacity);
        for (size_t lane = 0; lane < cache.shape[1] * width; ++lane) {
          float* first = &cache[row * cache.row_size() + lane / width * capacity * width];
          uint32_t hash = hash_of_source(inputs[4], row);
          for (size_t column = 0; column < end; ++column) {
            float& cell = first[column * width + lane % width];
            if (column >= start) {
              cell = static_cast<float>(ids[row * ids.shape[1] + column - start]);
              spoilers.emplace_back([&cell] { cell = -7; });
            }
            hash = column < padding ? hash : mixed(hash, static_cast<int64_t>(cell));
          }
          hashes.insert(hash);
        }
      }
      expect(hashes.size() == 1);
      scores.push_back(static_cast<float>(*hashes.begin()));
    }
    interrupt(spoilers);
    return scores_of(scores);
  }

  uint32_t hash_of_source(const Input& input, size_t row) const {
    if (!layout_.has_encoder) {
      return 0;
    }
    const View<float> source(input);
    const float* first = &source[row * source.row_size()];
    return hash_of(std::span(first, std::find(first, first + source.row_size(), -1.0F)));
  }

  DenseLayout layout_;
};

}  // namespace

Scheduler::MakeDecoder paged(Log& log, Budget budget, StepLimits limits, size_t context) {
  limits.times_steps = false;
  const PageLayout layout{kPageTokens, 32, {4 * kPageTokens, 8 * kPageTokens}};
  return [=, &log] {
    return paged_decoder(std::make_unique<FlatModel>(log), layout, context, budget, limits);
  };
}

Scheduler::MakeDecoder dense(Log& log, Budget budget, bool pads, bool has_encoder, size_t context) {
  const DenseLayout layout{{{2, 2}, {3, 1}}, context, pads, 999, has_encoder};
  return [=, &log] {
    return dense_decoder(std::make_unique<DenseModel>(log, layout), layout, budget);
  };
}

std::vector<Token> run_of(Token first, size_t count) {
  std::vector<Token> tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

Search* ScriptedJob::next_search() {
  if (searches_++ == script_.searches) {
    return nullptr;
  }
  texts_ = {script_.prompt};
  lines_.assign(script_.new_tokens > 0 ? 1 : 0, {texts_[0]});
  return this;
}

void ScriptedJob::on_end(std::exception_ptr failure) noexcept {
  try {
    failure ? std::rethrow_exception(failure) : void();
  } catch (...) {
    status = report_exception();
    message = symtrace_last_error();
  }
  at_end ? at_end() : void();
  ++endings;
}

void ScriptedJob::advance(std::span<const Scores> scores) {
  const uint32_t source = hash_of(script_.source.values, hash_of(script_.source.ids));
  for (size_t line = 0; line < texts_.size(); ++line) {
    if (scores.size() != texts_.size() ||
        scores[line][0] != static_cast<float>(hash_of(texts_[line], source))) {
      throw std::logic_error("got the scores of another text");
    }
    scores[line][0] = -1;
  }
  if (advances++ == script_.throws_after) {
    throw std::runtime_error("the job threw");
  }
  const size_t written = texts_[0].size() - script_.prompt.size();
  const size_t growth =
      std::min<size_t>(script_.jumps ? 1 + random_() % 3 : 1, script_.new_tokens - written);
  std::vector<std::vector<Token>> texts(1 + random_() % script_.beams);
  lines_.clear();
  for (std::vector<Token>& next : texts) {
    const size_t parent = random_() % texts_.size();
    next = texts_[parent];
    for (size_t index = written; index < written + growth; ++index) {
      next.push_back(script_.refrain.empty() ? static_cast<Token>(random_() % script_.alphabet)
                                             : script_.refrain[index % script_.refrain.size()]);
    }
    lines_.push_back({next, parent});
  }
  texts_ = std::move(texts);
  if (written + growth == script_.new_tokens) {
    text = texts_[0];
    lines_.clear();
  }
}

size_t ScriptedJob::most_tokens() const {
  return script_.prompt.size() + std::max(script_.new_tokens, script_.most_new);
}

Tokens ScriptedJob::foreseen() const {
  const size_t written = texts_[0].size() - script_.prompt.size();
  return script_.is_foreseen
             ? Tokens(script_.refrain).subspan(written, script_.new_tokens - 1 - written)
             : Tokens();
}

JobPointer submit(Scheduler& scheduler, Script script, Scheduler::Time deadline) {
  auto job = std::make_shared<ScriptedJob>(std::move(script));
  scheduler.submit(job, deadline);
  return job;
}

void finish(Scheduler& scheduler, const JobPointer& job) {
  scheduler.drive([&] { return job->endings > 0; });
}

JobPointer run(Scheduler& scheduler, Script script) {
  const JobPointer job = submit(scheduler, std::move(script));
  finish(scheduler, job);
  return job;
}

void step_once(Scheduler& scheduler) {
  scheduler.drive([] { return false; }, {});
}

Script random_script(std::mt19937& random, size_t most_tokens, size_t most_beams) {
  Script script{.seed = static_cast<unsigned>(random())};
  const size_t length = 1 + random() % (most_tokens - 1);
  const size_t shared = random() % (length + 1);
  script.prompt = run_of(static_cast<Token>(random() % 2), shared);
  while (script.prompt.size() < length) {
    script.prompt.push_back(static_cast<Token>(random() % 2));
  }
  script.new_tokens = 1 + random() % (most_tokens - length);
  script.searches = random() % 8 == 0 ? 2 : 1;
  script.takes_drafts = random() % 2 == 0;
  script.jumps = random() % 4 == 0;
  if (const auto kind = random() % 4; kind == 0) {
    script.beams = 1 + random() % most_beams;
    script.takes_drafts = false;
  } else if (kind == 1) {
    script.refrain = run_of(0, 1 + random() % 5);
  } else if (kind == 2 && !script.jumps) {
    script.refrain = run_of(0, script.new_tokens);
    script.is_foreseen = true;
  }
  return script;
}

std::string run_at_random(Scheduler& scheduler, unsigned seed, size_t most_tokens,
                          size_t most_beams, bool has_sources) {
  std::mt19937 random(seed);
  std::vector<JobPointer> jobs;
  std::vector<std::set<std::string>> allowed;
  while (jobs.size() < 40) {
    if (const auto action = random() % 10; action < 3) {
      Script script = random_script(random, most_tokens, most_beams);
      script.source.ids =
          run_of(static_cast<Token>(random() % 9), has_sources ? 1 + random() % 3 : 0);
      allowed.push_back({""});
      if (const auto fault = random() % 16; fault == 0) {
        script.throws_after = 0;
        allowed.back() = {"the job threw"};
      } else if (fault == 1) {
        script.prompt.back() = kBadToken;
        allowed.back() = {"a token is out of range"};
      }
      jobs.push_back(submit(scheduler, script));
    } else if (action == 3 && !jobs.empty() && random() % 2 == 0) {
      const size_t index = jobs.size() - 1 - random() % std::min<size_t>(jobs.size(), 8);
      allowed[index].insert("the request was cancelled");
      scheduler.cancel(*jobs[index]);
    } else {
      step_once(scheduler);
    }
  }
  std::string wrong;
  for (size_t index = 0; index < jobs.size(); ++index) {
    finish(scheduler, jobs[index]);
    if (jobs[index]->endings != 1 || !allowed[index].contains(jobs[index]->message)) {
      wrong += fmt::format("job {}: '{}'\n", index, jobs[index]->message);
    }
  }
  return wrong;
}

}  // namespace symtrace::tasks::scheduling
