// Binds symtrace/tasks/generation.h. The caller has checked the types of what it passes.
#include <nanobind/ndarray.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <deque>
#include <limits>

#include "python/bindings.h"
#include "python/interrupt.h"
#include "python/token_hooks.h"

namespace nb = nanobind;

namespace symtrace::python {
namespace {

using TokenArray = nb::ndarray<const int32_t, nb::ndim<1>, nb::c_contig>;
using SampleArray = nb::ndarray<const float, nb::ndim<1>, nb::c_contig>;
using ImageArray = nb::ndarray<const uint8_t, nb::shape<-1, -1, 3>, nb::c_contig>;
using ScoreArray = nb::ndarray<float, nb::ndim<2>, nb::c_contig>;

/// How often a wait lets Python's handlers of signals run, in seconds.
constexpr double kPatience = 0.1;

/// The arguments of a request as C values. They point into the Python objects.
class Arguments {
 public:
  /// A prompt is a pair of its kind and its data. `given` lacks the options that are not set.
  Arguments(const nb::list& pairs, const nb::dict& given, TokenHooks& hooks) : given_(given) {
    for (const nb::handle pair : pairs) {
      prompts.push_back(prompt_of(nb::cast<std::string_view>(pair[0]), pair[1]));
    }
    read_numbers();
    read_switches();
    read_lists();
    hooks.mask = find("mask");
    hooks.inspect = find("inspect");
    hooks.choose = find("choose");
    hooks.attach(options);
  }

  std::vector<symtrace_prompt> prompts;
  symtrace_generate_options options{.struct_size = sizeof options};

 private:
  struct Pictured {
    symtrace_prompt words;
    std::vector<symtrace_image> images;
    symtrace_pictured whole;
  };

  static symtrace_image image_of(nb::handle data) {
    const auto pixels = nb::cast<ImageArray>(data, false);
    return {pixels.data(), static_cast<int32_t>(pixels.shape(1)),
            static_cast<int32_t>(pixels.shape(0))};
  }

  symtrace_prompt prompt_of(std::string_view kind, nb::handle data) {
    if (kind == "tokens") {
      const auto tokens = nb::cast<TokenArray>(data, false);
      return symtrace_token_prompt(tokens.data(), tokens.size());
    }
    if (kind == "recording") {
      const auto samples = nb::cast<SampleArray>(data, false);
      return symtrace_speech_prompt(&recordings_.emplace_back(
          symtrace_recording{samples.data(), samples.size(), nb::cast<int32_t>(given_["rate"])}));
    }
    if (kind == "image") {
      return symtrace_image_prompt(&images_.emplace_back(image_of(data)));
    }
    if (kind == "pictured") {  // a prompt, and its images
      Pictured& own = pictured_.emplace_back();
      own.words = prompt_of(nb::cast<std::string_view>(data[0][0]), data[0][1]);
      for (const nb::handle image : data[1]) {
        own.images.push_back(image_of(image));
      }
      own.whole = {&own.words, own.images.data(), own.images.size()};
      return symtrace_pictured_prompt(&own.whole);
    }
    const symtrace_text text = text_of(data);
    symtrace_prompt prompt = symtrace_prompt_of(
        kind == "text" ? SYMTRACE_PROMPT_TEXT : SYMTRACE_PROMPT_RENDERED, text.data, text.size);
    prompt.continues_final_message = kind == "begun answer" ? SYMTRACE_YES : SYMTRACE_DEFAULT;
    return prompt;
  }

  nb::object find(const char* name) const {
    return nb::borrow(PyDict_GetItemString(given_.ptr(), name));
  }

  template <class Number>
  void read(const char* name, Number& field) const {
    using Widest = std::conditional_t<std::is_integral_v<Number>, int64_t, double>;
    if (const nb::object value = find(name); value.is_valid()) {
      const Widest number =
          std::min<Widest>(nb::cast<Widest>(value), std::numeric_limits<Number>::max());
      field = static_cast<Number>(number == 0 ? SYMTRACE_ZERO : number);
    }
  }

  void read_numbers() {
    read("max_new_tokens", options.max_new_tokens);
    read("temperature", options.temperature);
    read("top_k", options.top_k);
    read("top_p", options.top_p);
    read("min_p", options.min_p);
    read("seed", options.seed);
    read("repetition_penalty", options.repetition_penalty);
    read("presence_penalty", options.presence_penalty);
    read("frequency_penalty", options.frequency_penalty);
    read("num_beams", options.num_beams);
    read("num_return_sequences", options.num_return_sequences);
    read("length_penalty", options.length_penalty);
    read("logprobs", options.logprobs);
    read("timeout", options.timeout);
    read("batch_size", options.batch_size);
    options.first_prompt = nb::cast<size_t>(given_["first_prompt"]);
    options.stream = nb::cast<bool>(given_["stream"]) ? 1 : 0;
  }

  void read_switches() {
    for (const auto& [name, field] : {std::pair("do_sample", &options.do_sample),
                                      {"early_stopping", &options.early_stopping},
                                      {"drafts", &options.drafts},
                                      {"writes_long", &options.writes_long},
                                      {"translate", &options.translate},
                                      {"timestamps", &options.timestamps}}) {
      if (const nb::object value = find(name); value.is_valid()) {
        *field = nb::isinstance<nb::str>(value) ? SYMTRACE_NEVER
                 : nb::cast<bool>(value)        ? SYMTRACE_YES
                                                : SYMTRACE_NO;
      }
    }
  }

  void read_lists() {
    if (const nb::object stops = find("stop"); stops.is_valid()) {
      for (const nb::handle stop : stops) {
        stops_.push_back(text_of(stop));
      }
      options.stop_count = stops_.size();
      stops_.emplace_back();  // an empty list is not NULL
      options.stop = stops_.data();
    }
    if (const nb::object biases = find("logit_bias"); biases.is_valid()) {
      for (const auto [token, bias] : nb::cast<nb::dict>(biases)) {
        biases_.push_back({nb::cast<int32_t>(token), static_cast<float>(nb::cast<double>(bias))});
      }
      options.logit_bias = biases_.data();
      options.logit_bias_count = biases_.size();
    }
    if (const nb::object prompt = find("prompt"); prompt.is_valid()) {
      options.speech_prompt = text_of(prompt);
    }
    for (const auto& [name, field] : {std::pair("language", &options.language),
                                      {"source_language", &options.source_language},
                                      {"target_language", &options.target_language}}) {
      if (const nb::object code = find(name); code.is_valid()) {
        *field = text_of(code).data;
      }
    }
    if (const nb::object adapter = find("adapter"); adapter.is_valid()) {
      options.adapter = nb::cast<nb::bytes>(adapter).c_str();
    }
  }

  const nb::dict& given_;
  std::deque<symtrace_recording> recordings_;
  std::deque<symtrace_image> images_;
  std::deque<Pictured> pictured_;
  std::vector<symtrace_text> stops_;
  std::vector<symtrace_token_bias> biases_;
};

template <class T, class Convert>
nb::list list_of(const T* items, size_t count, const Convert& convert) {
  nb::list list;
  for (const T& item : std::span(items, count)) {
    list.append(convert(item));
  }
  return list;
}

nb::str str_of(symtrace_text text) {
  return nb::str(text.data, text.size);
}

nb::object logprobs_of(const symtrace_completion& piece) {
  nb::list list;
  for (size_t index = 0; piece.logprobs != nullptr && index < piece.token_count; ++index) {
    nb::dict top;
    for (const auto [token, logprob] :
         std::span(piece.top + index * piece.top_count, piece.top_count)) {
      if (token >= 0) {
        top[nb::int_(token)] = logprob;
      }
    }
    list.append(nb::make_tuple(piece.tokens[index], piece.logprobs[index], top));
  }
  return list;
}

/// The fields of `_pretrained.streams.Piece`.
nb::tuple tuple_of(const symtrace_completion& piece) {
  const auto same = [](auto item) { return item; };
  const auto timed = [](const symtrace_timed_text& segment) {
    return nb::make_tuple(segment.start, segment.end, str_of(segment.text), segment.first_token,
                          segment.token_count);
  };
  return nb::make_tuple(
      piece.prompt, piece.sequence, str_of(piece.text),
      list_of(piece.tokens, piece.token_count, same), logprobs_of(piece),
      list_of(piece.segments, piece.segment_count, timed),
      piece.language != nullptr ? nb::object(nb::str(piece.language)) : nb::none(),
      piece.prompt_tokens, piece.cached_tokens, list_of(piece.warnings, piece.warning_count, same),
      piece.finish);
}

/// One thread at a time takes its pieces, and any may close it.
class Request {
 public:
  Request(const Pretrained& model, const nb::list& prompts, const nb::dict& options)
      : open_(std::make_shared<Open>()) {
    const Arguments given(prompts, options, *open_->hooks);
    const WithoutGil unlocked;
    detail::check(symtrace_request_submit(model.handle(), given.prompts.data(),
                                          given.prompts.size(), &given.options, &open_->handle));
    sequences_ = symtrace_request_sequences(open_->handle);
  }

  size_t sequences() const { return sequences_; }

  /// None once it is over or closed.
  nb::object next() {
    const std::shared_ptr open = open_;
    while (open_ && symtrace_request_is_over(open->handle) == 0) {
      const symtrace_completion* piece = nullptr;
      const symtrace_status status = wait(*open, &piece);
      if (piece != nullptr) {
        return tuple_of(*piece);
      }
      const std::string message = status != SYMTRACE_OK ? symtrace_last_error() : "";
      if (PyErr_CheckSignals() != 0) {
        throw nb::python_error();
      }
      if (open_ && status != SYMTRACE_OK) {
        raise(*open->hooks, status, message);
      }
    }
    return nb::none();
  }

  void close() {
    if (const std::shared_ptr open = std::move(open_)) {
      const WithoutGil unlocked;
      symtrace_request_cancel(open->handle);
    }
  }

 private:
  /// Whoever uses it without the GIL has a share in it.
  struct Open {
    ~Open() {
      // At the exit a hook's thread may be stopped for good, and to free the request would wait.
      if (Py_IsInitialized() != 0) {
        const WithoutGil unlocked;
        symtrace_request_free(handle);
      }
    }

    std::shared_ptr<TokenHooks> hooks = std::make_shared<TokenHooks>();
    symtrace_request* handle = nullptr;
    bool is_awaited = false;
  };

  static symtrace_status wait(Open& open, const symtrace_completion** piece) {
    if (open.is_awaited) {
      throw RuntimeError(SYMTRACE_INVALID_ARGUMENT, "another thread is reading this stream");
    }
    open.is_awaited = true;
    const symtrace_status status = [&] {
      const WithoutGil unlocked;
      return symtrace_request_next(open.handle, kPatience, piece);
    }();
    open.is_awaited = false;
    return status;
  }

  [[noreturn]] static void raise(TokenHooks& hooks, symtrace_status status,
                                 const std::string& message) {
    if (std::optional error = std::exchange(hooks.error, std::nullopt)) {
      throw std::move(*error);
    }
    if (status == SYMTRACE_INVALID_INPUT) {
      throw InputError(message);
    }
    if (status == SYMTRACE_CANCELLED || status == SYMTRACE_TIMED_OUT) {
      throw Cancelled(status, message);
    }
    throw RuntimeError(status, message);
  }

  std::shared_ptr<Open> open_;
  size_t sequences_ = 0;
};

nb::bytes token_bytes(const Pretrained& model, int32_t token) {
  symtrace_text bytes{};
  detail::check(symtrace_token_bytes(model.handle(), token, &bytes));
  return nb::bytes(bytes.data, bytes.size);
}

void logits(const Pretrained& model, const TokenArray& tokens, const ScoreArray& scores) {
  symtrace_status status = SYMTRACE_CANCELLED;
  while (status == SYMTRACE_CANCELLED) {  // by Ctrl-C, whose handler raises at the next round
    const Interruptible interruptible(true);
    const Canceller canceller;
    const Interruptible::Watch watch(interruptible, canceller.handle());
    const WithoutGil unlocked;
    status = symtrace_logits(model.handle(), tokens.data(), tokens.size(), scores.data(),
                             scores.size(), canceller.handle());
  }
  detail::check(status);
}

}  // namespace

void bind_generation(nb::module_& module) {
  nb::class_<Request>(module, "Request")
      .def(nb::init<const Pretrained&, const nb::list&, const nb::dict&>())
      .def("sequences", &Request::sequences)
      .def("next", &Request::next)
      .def("close", &Request::close);
  module.def("score_count",
             [](const Pretrained& model) { return symtrace_score_count(model.handle()); });
  module.def("token_bytes", token_bytes);
  module.def("logits", logits);
}

}  // namespace symtrace::python
