#include "runtime/tasks/encoders/text_encoder.h"

#include <algorithm>
#include <numeric>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks {
namespace {

size_t bytes_of(const TextInput& input) {
  return input.first.size() + input.second.value_or("").size();
}

/// The longest first, so that the first batch sizes the workspace for all.
std::vector<size_t> by_length(std::span<const TextInput> inputs) {
  std::vector<size_t> numbers(inputs.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  std::ranges::sort(numbers, [&](size_t one, size_t other) {
    return std::pair(bytes_of(inputs[other]), one) < std::pair(bytes_of(inputs[one]), other);
  });
  return numbers;
}

}  // namespace

TextEncoder::TextEncoder(const Folder& folder, Reads reads, std::string program)
    : Encoder(folder, std::move(program)), text_(folder), reads_(reads) {}

bool TextEncoder::truncates(const EncoderRequest& request) const {
  return request.truncates.value_or(reads_ == Reads::Whole);
}

Encoding TextEncoder::tokenize(size_t number, TextInput input, std::string_view prompt,
                               bool truncates) const {
  std::string joined;
  if (!prompt.empty()) {
    input.first = joined.append(prompt).append(input.first);
  }
  EncodeOptions options = text_.options();
  options.limit = text_.settings().limit;
  options.has_offsets = reads_ == Reads::Places;
  return truncates ? text_.encode(number, input.first, input.second, options)
                   : text_.encode_whole(number, input.first, input.second, options);
}

Encoding TextEncoder::tokenize_all(size_t number, TextInput input) const {
  EncodeOptions options = text_.options();
  options.has_offsets = true;
  return text_.encode(number, input.first, input.second, options);
}

std::vector<Encoding> TextEncoder::windows(size_t number, const Call& call) const {
  std::vector<Encoding> one;
  one.push_back(tokenize(number, call.inputs[number], call.prompt, truncates(call.request)));
  return one;
}

std::unique_ptr<Results> TextEncoder::tokens_read(std::span<const TextInput> inputs,
                                                  const EncoderRequest& request) const {
  const std::string_view before = prompt(request);
  auto results = std::make_unique<Results>(inputs.size(), 0);
  for (size_t number = 0; number < inputs.size(); ++number) {
    report(request, number);
    Encoding encoding = tokenize(number, inputs[number], before, truncates(request));
    (*results)[number].is_cut = static_cast<int32_t>(encoding.is_cut);
    results->set_tokens(number, std::move(encoding.ids));
  }
  return results;
}

std::unique_ptr<Results> TextEncoder::run(std::span<const TextInput> inputs,
                                          const EncoderRequest& request) const {
  std::unique_ptr<Results> results = new_results(inputs.size());
  run_into({inputs, request, prompt(request), *results});
  return results;
}

void TextEncoder::run_into(const Call& call) const {
  const std::vector<size_t> numbers = by_length(call.inputs);
  for (size_t done = 0; done < numbers.size();) {
    const size_t first = done;
    run_group(read_group(std::span(numbers).subspan(first), call), call, done);
    for (const size_t number : std::span(numbers).subspan(first, done - first)) {
      finish(number, call);
    }
  }
}

/// As many of the first as take little memory, the longest first.
std::vector<TextEncoder::Reading> TextEncoder::read_group(std::span<const size_t> numbers,
                                                          const Call& call) const {
  constexpr size_t kMostTokens = 1 << 18;
  constexpr size_t kTokensOfReading = 16;  // which take as much memory as an empty one
  std::vector<Reading> group;
  for (size_t tokens = 0, count = 0; tokens < kMostTokens && count < numbers.size(); ++count) {
    call.request.stop.check();
    const size_t number = numbers[count];
    size_t window = 0;
    for (Encoding& each : windows(number, call)) {
      group.push_back({std::move(each), number, window++});
      const Reading& reading = group.back();
      check(reading);
      call.results[number].token_count += reading.ids.size();
      call.results[number].is_cut |= static_cast<int32_t>(reading.is_cut);
      tokens += reading.ids.size() + kTokensOfReading;
    }
  }
  std::ranges::sort(group, [](const Reading& one, const Reading& other) {
    return std::tuple(other.ids.size(), one.number, one.window) <
           std::tuple(one.ids.size(), other.number, other.window);
  });
  return group;
}

BatchBounds TextEncoder::bounds(const EncoderRequest& request) const {
  // With fewer, reading the weights shows in the time. With more, activations leave a core's cache.
  constexpr size_t kTokensOfThread = 384;
  constexpr size_t kTokensOfGpu = 1 << 15;
  // Reading the weights once more costs at most a twelfth of a full batch.
  constexpr size_t kRunsInBatch = 12;
  const size_t tokens = is_on_gpu() ? kTokensOfGpu : kTokensOfThread * threads();
  return {.texts = request.batch_size.value_or(tokens),
          .tokens = tokens,
          .padding = text_.settings().pads ? tokens / kRunsInBatch : 0};
}

void TextEncoder::run_group(Batch group, const Call& call, size_t& done) const {
  std::vector<size_t> lengths(group.size());
  std::ranges::transform(group, lengths.begin(), [](auto& each) { return each.ids.size(); });
  for (const size_t size : batch_sizes(lengths, bounds(call.request))) {
    report(call.request, done);
    run_batch(group.first(size), call);
    done += std::ranges::count(group.first(size), 0, &Reading::window);
    group = group.subspan(size);
  }
}

int64_t TextEncoder::length_of(Batch batch) {
  return std::max<int64_t>(1, std::ssize(batch.front().ids));
}

BatchValues TextEncoder::forward(Batch batch, const Call& call,
                                 std::initializer_list<int64_t> shape,
                                 std::optional<Input> last) const {
  const int64_t length = length_of(batch);
  const size_t size = batch.size() * length;
  // Padding is on the right, so that no text's positions move.
  std::vector<int64_t> arrays(3 * size);
  int64_t* const ids = arrays.data();
  int64_t* const mask = ids + size;
  int64_t* const types = mask + size;
  std::fill_n(ids, size, text_.settings().pad_id);
  for (size_t row = 0; row < batch.size(); ++row) {
    std::ranges::copy(batch[row].ids, ids + row * length);
    std::fill_n(mask + row * length, batch[row].ids.size(), 1);
    std::ranges::copy(batch[row].types, types + row * length);
  }
  std::vector<Input> inputs;
  inputs.reserve(4);
  for (const int64_t* array : {ids, mask, types}) {
    if (array != types || text_.settings().has_token_types) {
      inputs.emplace_back(array, std::vector<int64_t>{std::ssize(batch), length});
    }
  }
  if (last) {
    inputs.push_back(std::move(*last));
  }
  return Encoder::forward(inputs, shape, call.request.stop);
}

void TextEncoder::fill_rows(Batch batch, const Call& call, std::optional<Input> last) const {
  const auto width = static_cast<int64_t>(call.results.width);
  const BatchValues found = forward(batch, call, {std::ssize(batch), width}, std::move(last));
  for (size_t at = 0; at < batch.size(); ++at) {
    keep_row(found[at], call.results.row(batch[at].number), call.request);
  }
}

void TextEncoder::refuse_if_empty(const Reading& reading) {
  if (reading.ids.empty()) {
    refuse("input {} has no tokens, so the model cannot score it", reading.number);
  }
}

}  // namespace symtrace::tasks
