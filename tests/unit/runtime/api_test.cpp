#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cstring>
#include <functional>
#include <numeric>
#include <symtrace/symtrace.hpp>
#include <thread>

#include "tests/unit/catch.h"

extern "C" size_t count_inputs_from_c(const char* path);

namespace symtrace {
namespace {

/// The arguments of accumulate.trace. `x` counts up from 0.
struct Call {
  Call(int64_t rows, int64_t columns) : x(rows * columns), total(x.size()), shape{rows, columns} {
    std::iota(x.begin(), x.end(), 0.0F);
    for (const std::vector<float>* data : {&x, &total}) {
      values.push_back(Input(DLTensor{const_cast<float*>(data->data()),
                                      {kDLCPU, 0},
                                      2,
                                      {kDLFloat, 32, 1},
                                      shape,
                                      nullptr,
                                      0})
                           .value());
    }
    values.push_back(Input(1).value());
  }

  DLTensor& tensor(size_t index) { return values[index].as.tensor; }
  std::vector<Output> run(Context& context) const {
    return context.run({values.begin(), values.end()});
  }

  std::vector<float> x;
  std::vector<float> total;
  int64_t shape[2];
  std::vector<symtrace_value> values;
};

std::vector<float> floats(const Output& output) {
  return {output.elements<float>().begin(), output.elements<float>().end()};
}

symtrace_context_options options_for(void* user) {
  symtrace_context_options options{};
  options.struct_size = sizeof options;
  options.user = user;
  return options;
}

TEST_CASE("results outlive the context and the model") {
  Call call(2, 3);
  const std::vector<Output> outputs = [&] {
    Context context((Model(MODEL_PATH)));
    return call.run(context);
  }();
  CHECK(floats(outputs[0]) == std::vector<float>{6, 18});
  CHECK(outputs[1].integer() == 2);
  CHECK(call.total == call.x);
  CHECK(std::string(outputs[2].value().as.string) == "done");
  CHECK_THROWS_WITH(outputs[0].elements<double>(), "the output has another element type");
  CHECK(Model(MODEL_PATH).output_names() == std::vector<std::string>{"rows", "kept", "note"});
  CHECK(count_inputs_from_c(MODEL_PATH) == 3);
}

TEST_CASE("negative strides, byte offsets and misaligned data are read correctly") {
  Context context((Model(MODEL_PATH)));
  Call call(2, 3);
  std::vector<char> bytes(1 + 6 * sizeof(float));
  std::memcpy(bytes.data() + 1, call.x.data(), 6 * sizeof(float));
  call.tensor(0).data = bytes.data() + 1;
  CHECK(floats(call.run(context)[0]) == std::vector<float>{6, 18});
  int64_t reversed[] = {-3, -1};
  call.tensor(0).strides = reversed;
  call.tensor(0).byte_offset = 5 * sizeof(float);
  CHECK(floats(call.run(context)[0]) == std::vector<float>{14, 2});
}

TEST_CASE("what only C can get wrong is refused by name, and changes nothing") {
  Context context((Model(MODEL_PATH)));
  const auto refusal = [&](const std::function<void(Call&)>& spoil) -> std::string {
    Call call(2, 3);
    spoil(call);
    try {
      call.run(context);
    } catch (const InputError& error) {
      CHECK(call.total == std::vector<float>(6));
      return error.what();
    }
    return "it ran";
  };
  CHECK(refusal([](Call& c) { c.values.pop_back(); }) ==
        "got 2 inputs, expected 3: 'x', 'total', 'skip'");
  CHECK(refusal([](Call& c) { c.tensor(0).data = nullptr; }) ==
        "input 'x': got a null data pointer");
  CHECK(refusal([](Call& c) { c.tensor(1).shape = nullptr; }) == "input 'total': got a null shape");
  CHECK(refusal([](Call& c) { c.shape[1] = -3; }) ==
        "input 'x', dimension 1: got -3, expected at least 0");
  CHECK(refusal([](Call& c) { c.values[2].kind = 77; }) ==
        "input 'skip': got a value of unknown kind, expected an int");
  CHECK(refusal([](Call& c) {
          c.tensor(0).device = {kDLCUDA, 0};
        }) == "input 'x': got a tensor on a CUDA device, expected one on the CPU");
  CHECK(refusal([](Call& c) { c.tensor(0).data = c.total.data(); }) ==
        "input 'total': the model writes to it, but it overlaps or interleaves with input 'x'; "
        "pass a copy");
  CHECK_THAT(refusal([](Call& c) { c.shape[0] = c.shape[1] = int64_t{1} << 32; }),
             CONTAINS("overflows 64 bits"));
  CHECK_THAT(refusal([](Call& c) {
               c.shape[0] = c.shape[1] = int64_t{1} << 32;
               c.tensor(1).shape = nullptr;
             }),
             CONTAINS("overflows 64 bits"));
  CHECK_THAT(refusal([](Call& c) { c.values[2].as.integer = INT64_MIN; }),
             CONTAINS("input 'skip': got -9223372036854775808"));
  CHECK(refusal([](Call&) {}) == "it ran");
}

TEST_CASE("null handles and bad options are a status") {
  const Model model(MODEL_PATH);
  symtrace_context* context = nullptr;
  CHECK(symtrace_model_load(nullptr, nullptr) == SYMTRACE_INVALID_ARGUMENT);
  CHECK(symtrace_context_create(nullptr, nullptr, &context) == SYMTRACE_INVALID_ARGUMENT);
  CHECK(symtrace_run(nullptr, nullptr, 0, nullptr, 0) == SYMTRACE_INVALID_ARGUMENT);
  CHECK(symtrace_model_input_name(model.handle(), 3) == nullptr);
  CHECK_THROWS_WITH(Context(model, symtrace_context_options{}), CONTAINS("set struct_size"));
  CHECK_THROWS_WITH(Context(model, -1), "threads: got -1, expected 0 to 1024");
  symtrace_context_options older = options_for(nullptr);
  older.struct_size = offsetof(symtrace_context_options, user);
  CHECK_NOTHROW(Context(model, older));
  struct {
    symtrace_context_options known = options_for(nullptr);
    int64_t added = 0;
  } newer;
  newer.known.struct_size = sizeof newer;
  REQUIRE(symtrace_context_create(model.handle(), &newer.known, &context) == SYMTRACE_OK);
  CHECK(symtrace_run(context, Call(2, 3).values.data(), 3, nullptr, 0) ==
        SYMTRACE_INVALID_ARGUMENT);
  symtrace_context_free(context);
  newer.added = 1;
  CHECK(symtrace_context_create(model.handle(), &newer.known, &context) ==
        SYMTRACE_INVALID_ARGUMENT);
}

TEST_CASE("a query gives shapes without data, and the caller may bring buffers") {
  const Context context((Model(MODEL_PATH)));
  Call call(2, 3);
  call.tensor(0).data = nullptr;
  symtrace_value outputs[3];
  int64_t workspace = -1;
  REQUIRE(symtrace_query(context.handle(), call.values.data(), 3, outputs, 3, &workspace) ==
          SYMTRACE_OK);
  const Output rows(outputs[0]);
  symtrace_value_release(&outputs[2]);
  CHECK((rows.shape()[0] == 2 && rows.shape()[1] == 1 && rows.tensor().data == nullptr));
  CHECK(outputs[1].as.integer == 2);
  CHECK(workspace >= 24);
  CHECK(call.total == std::vector<float>(6));

  call.tensor(0).data = call.x.data();
  const auto run_into = [&](const Input& buffer) -> std::string {
    outputs[0] = buffer.value();
    outputs[1] = {};
    const symtrace_status status =
        symtrace_run_into(context.handle(), call.values.data(), 3, outputs, 3);
    symtrace_value_release(&outputs[2]);
    return status == SYMTRACE_OK ? "" : symtrace_last_error();
  };
  std::vector<float> buffer(2);
  CHECK(run_into({buffer.data(), {1, 1}}) ==
        "output 'rows': got a buffer of f32[1, 1], expected f32[2, 1]");
  CHECK(run_into({call.x.data(), {2, 1}}) == "output 'rows': the buffer overlaps 'x'");
  CHECK_THAT(run_into({static_cast<float*>(nullptr), {2, 1}}), CONTAINS("must be dense"));
  CHECK(run_into({buffer.data(), {2, 1}}).empty());
  CHECK(buffer == std::vector<float>{6, 18});
}

TEST_CASE("a warm call allocates only its outputs, and a failed allocation is a status") {
  struct Heap {
    int allowed = 100;
    int live = 0;
  } heap;
  symtrace_context_options options = options_for(&heap);
  options.allocate = [](void* user, size_t bytes, size_t alignment) -> void* {
    Heap& self = *static_cast<Heap*>(user);
    self.live += static_cast<int>(self.allowed > 0);
    return self.allowed-- > 0 ? std::aligned_alloc(alignment, bytes) : nullptr;
  };
  options.deallocate = [](void* user, void* memory) {
    --static_cast<Heap*>(user)->live;
    std::free(memory);
  };
  {
    Context context(Model(MODEL_PATH), options);
    Call(40, 50).run(context);
    heap.allowed = 1;
    CHECK(floats(Call(2, 3).run(context)[0]) == std::vector<float>{6, 18});
    CHECK_THROWS_WITH(Call(400, 50).run(context), "cannot allocate 80000 bytes of workspace");
    heap.allowed = 2;
    CHECK(floats(Call(2, 3).run(context)[0]) == std::vector<float>{6, 18});
  }
  CHECK(heap.live == 0);
}

TEST_CASE("buffers whose size the data decides stay in the arena") {
  int allocations = 0;
  symtrace_context_options options = options_for(&allocations);
  options.allocate = [](void* user, size_t bytes, size_t alignment) {
    ++*static_cast<int*>(user);
    return std::aligned_alloc(alignment, bytes);
  };
  options.deallocate = [](void* /*user*/, void* memory) { std::free(memory); };
  Context context(Model(LATE_BUFFERS_PATH), options);
  const auto sum_below = [&](int64_t count) {
    Call call(count, 1);
    call.values.resize(1);
    call.tensor(0).ndim = 1;
    allocations = 0;
    return floats(call.run(context)[0])[0];
  };
  CHECK(sum_below(2000) == 1999000);
  CHECK(allocations > 1);
  sum_below(2000);  // the arena grows after the call that outran it
  for (const int64_t count : {2000, 1, 700}) {
    CHECK(sum_below(count) == static_cast<float>(count * (count - 1)) / 2);
    CHECK(allocations == 1);
  }
}

TEST_CASE("the caller's parallel-for replaces the pool") {
  int64_t tasks = 0;
  symtrace_context_options options = options_for(&tasks);
  options.threads = 3;
  options.parallel_for = [](void* user, int64_t count, symtrace_task task, void* closure) {
    *static_cast<int64_t*>(user) += count;
    for (int64_t index = 0; index < count; ++index) {
      task(closure, index, static_cast<int32_t>(index % 3));
    }
  };
  Context context(Model(MODEL_PATH), options);
  Call call(600, 600);
  call.run(context);
  CHECK(tasks > 3);
  CHECK((call.total == call.x));
}

bool agrees_with_one_thread(const Model& model, int threads) {
  Context alone(model, 1);
  const std::vector<float> expected = floats(Call(500, 301).run(alone)[0]);
  Context context(model, threads);
  bool same = true;
  for (int round = 0; round < 30; ++round) {
    same = same && floats(Call(500, 301).run(context)[0]) == expected;
  }
  return same;
}

TEST_CASE("contexts on several threads share the pool, and agree with one thread") {
  const Model model(MODEL_PATH);
  std::atomic<int> agreed = 0;
  {
    std::vector<std::jthread> callers;
    for (int threads = 2; threads < 6; ++threads) {
      callers.emplace_back(
          [&, threads] { agreed += static_cast<int>(agrees_with_one_thread(model, threads)); });
    }
  }
  CHECK(agreed == 4);
}

TEST_CASE("a context refuses a call from within a call") {
  struct Nested {
    symtrace_context* context = nullptr;
    symtrace_status status = SYMTRACE_OK;
  } nested;
  symtrace_context_options options = options_for(&nested);
  options.on_step = [](void* user, const symtrace_step*) {
    static_cast<Nested*>(user)->status =
        symtrace_context_reset(static_cast<Nested*>(user)->context);
  };
  Context context(Model(MODEL_PATH), options);
  nested.context = context.handle();
  CHECK(floats(Call(2, 3).run(context)[0]) == std::vector<float>{6, 18});
  CHECK(nested.status == SYMTRACE_INVALID_ARGUMENT);
}

TEST_CASE("workers round as the caller does") {
  Context context(Model(MODEL_PATH), 2);
  for (const int mode : {FE_TONEAREST, FE_UPWARD, FE_TONEAREST}) {
    Call call(2000, 1000);
    std::fill(call.x.begin(), call.x.end(), 1e-20F);
    std::fill(call.total.begin(), call.total.end(), 1.0F);
    std::fesetround(mode);
    call.run(context);
    std::fesetround(FE_TONEAREST);
    CHECK(std::count(call.total.begin(), call.total.end(), 1.0F) ==
          (mode == FE_UPWARD ? 0 : std::ssize(call.total)));
  }
}

TEST_CASE("a child may use a context whose outputs another thread was releasing", "[fork]") {
  Context context(Model(MODEL_PATH), 1);
  const Call call(10'000, 1);
  for (int round = 0; round < 40; ++round) {
    std::vector<std::vector<Output>> results(100);
    std::generate(results.begin(), results.end(), [&] { return call.run(context); });
    const std::jthread releaser([&] { results.clear(); });
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      _exit(call.run(context).empty() ? 1 : 0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    REQUIRE(status == 0);
  }
}

TEST_CASE("a forked child, which has none of the pool's threads, starts its own", "[fork]") {
  const Model model(MODEL_PATH);
  CHECK(agrees_with_one_thread(model, 4));
  const pid_t child = fork();
  if (child == 0) {
    _exit(agrees_with_one_thread(model, 4) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

}  // namespace
}  // namespace symtrace
