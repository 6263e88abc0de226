// Binds symtrace/tasks/encoders.h.
#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <chrono>

#include "python/bindings.h"
#include "python/interrupt.h"

namespace nb = nanobind;

namespace symtrace::python {
namespace {

using Image = nb::ndarray<const uint8_t, nb::shape<-1, -1, 3>, nb::c_contig, nb::device::cpu>;
using Samples = nb::ndarray<const float, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

nb::str str_of(symtrace_text text) {
  return nb::str(text.data, text.size);
}

/// Its arrays share the engine's memory, and keep it.
class Results {
 public:
  explicit Results(symtrace_results* owned) : results_(owned, symtrace_results_free) {}

  nb::object rows() const { return array(results_->values, results_->count, results_->width); }

  nb::list values() const {
    return each([&](auto& item) { return array(item.values, item.rows, item.columns); });
  }

  nb::list texts() const {
    return each([](auto& item) { return str_of(item.text); });
  }

  nb::list tokens() const {
    return each([](auto& item) {
      return list_of(std::span(item.tokens, item.token_count), [](int32_t id) { return id; });
    });
  }

  nb::list token_counts() const {
    return each([](auto& item) { return item.token_count; });
  }

  nb::list are_cut() const {
    return each([](auto& item) { return item.is_cut != 0; });
  }

  /// For each input, and each place in it, a dict from name to probability.
  nb::list classes() const {
    return each([](auto& item) {
      nb::list places;
      for (const symtrace_label& label : std::span(item.labels, item.label_count)) {
        if (label.place == places.size()) {
          places.append(nb::dict());
        }
        places[label.place][str_of(label.name)] = label.probability;
      }
      return places;
    });
  }

  /// For each input, the name, probability, start and end of each label.
  nb::list spans() const {
    return each_label([](const symtrace_label& label) {
      return nb::make_tuple(str_of(label.name), label.probability, label.start_character,
                            label.end_character);
    });
  }

  /// The same with the four edges of a box.
  nb::list boxes() const {
    return each_label([](const symtrace_label& label) {
      const auto [left, top, right, bottom] = label.box;
      return nb::make_tuple(str_of(label.name), label.probability, left, top, right, bottom);
    });
  }

 private:
  template <class Item, class Convert>
  static nb::list list_of(std::span<Item> items, const Convert& convert) {
    nb::list list;
    for (const Item& item : items) {
      list.append(convert(item));
    }
    return list;
  }

  template <class Convert>
  nb::list each(const Convert& convert) const {
    return list_of(std::span(results_->items, results_->count), convert);
  }

  template <class Convert>
  nb::list each_label(const Convert& convert) const {
    return each(
        [&](auto& item) { return list_of(std::span(item.labels, item.label_count), convert); });
  }

  nb::object array(const float* values, size_t rows, size_t columns) const {
    using Held = std::shared_ptr<symtrace_results>;
    const nb::capsule owner(new Held(results_),
                            [](void* held) noexcept { delete static_cast<Held*>(held); });
    return nb::ndarray<nb::numpy, float>(const_cast<float*>(values), {rows, columns}, owner).cast();
  }

  std::shared_ptr<symtrace_results> results_;
};

/// Lets Python's signal handlers run between the batches of a long call.
class SignalHandlers {
 public:
  static symtrace_status run_if_due(void* user, size_t /*done*/) {
    // Taking the GIL may wait for another thread's whole turn.
    constexpr std::chrono::milliseconds kInterval(100);
    auto& self = *static_cast<SignalHandlers*>(user);
    if (Clock::now() - self.last_ < kInterval) {
      return SYMTRACE_OK;
    }
    symtrace_retake_gil(self.thread_);
    const bool has_raised = PyErr_CheckSignals() != 0;
    PyEval_SaveThread();
    self.last_ = Clock::now();
    return has_raised ? SYMTRACE_CANCELLED : SYMTRACE_OK;
  }

 private:
  using Clock = std::chrono::steady_clock;

  PyThreadState* thread_ = PyThreadState_Get();
  Clock::time_point last_ = Clock::now();
};

/// From those of symtrace_task_options that are given, whose types Python has checked.
symtrace_task_options options_of(const nb::dict& given, std::vector<symtrace_text>& labels) {
  symtrace_task_options options{.struct_size = sizeof options};
  for (const auto [key, value] : given) {
    const std::string_view name = text_of(key).data;
    if (value.is_none()) {
      continue;
    }
    if (name == "batch_size" || name == "top_k") {
      (name == "top_k" ? options.top_k : options.batch_size) =
          PyNumber_AsSsize_t(value.ptr(), nullptr);  // it clips one that is too large
    } else if (name == "truncate") {
      options.truncate = nb::cast<bool>(value) ? SYMTRACE_YES : SYMTRACE_NO;
    } else if (name == "normalize" || name == "keeps_values") {
      (name == "normalize" ? options.normalize : options.keeps_values) = nb::cast<bool>(value);
    } else if (name == "prompt") {
      options.prompt = text_of(value);
    } else if (name == "prompt_name") {
      options.prompt_name = text_of(value).data;
    } else if (name == "threshold") {
      const auto threshold = nb::cast<double>(value);
      options.threshold = threshold != 0 ? threshold : SYMTRACE_ZERO;
    } else if (name == "timeout") {
      options.timeout = nb::cast<double>(value);
    } else if (name == "labels") {
      for (const nb::handle label : value) {
        labels.push_back(text_of(label));
      }
      options.labels = labels.data();
      options.label_count = labels.size();
    } else if (name == "hypothesis_template") {
      options.hypothesis_template = text_of(value);
    } else if (name == "multi_label") {
      options.multi_label = nb::cast<bool>(value);
    } else if (name == "group") {
      options.group = nb::cast<int32_t>(value);
    } else if (name == "stride" || name == "max_answer_tokens") {
      const int64_t count = PyNumber_AsSsize_t(value.ptr(), nullptr);
      (name == "stride" ? options.stride : options.max_answer_tokens) =
          count != 0 ? count : SYMTRACE_ZERO;
    } else {
      throw nb::key_error(name.data());
    }
  }
  return options;
}

/// Calls `function(options, &results)` without the GIL. Ctrl-C stops it.
template <class Function>
Results call(size_t count, const nb::dict& given, const Function& function) {
  std::vector<symtrace_text> labels;
  symtrace_task_options options = options_of(given, labels);
  for (;;) {
    // A handler that the program set may return. It stops one input, which is then begun again, but
    // for a list it waits until the batch is done.
    const Interruptible interruptible(count == 1);
    const Canceller canceller;
    SignalHandlers handlers;
    options.canceller = canceller.handle();
    options.on_progress = SignalHandlers::run_if_due;
    options.user = &handlers;
    symtrace_results* results = nullptr;
    const symtrace_status status = [&] {
      const Interruptible::Watch watch(interruptible, canceller.handle());
      const WithoutGil unlocked;
      return function(&options, &results);
    }();
    if (status != SYMTRACE_CANCELLED) {
      detail::check(status);
      return Results(results);
    }
    if (PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0) {
      throw nb::python_error();
    }
  }
}

/// Of a list that only the caller holds. An item may be a tuple of two.
struct Texts {
  explicit Texts(const nb::list& items) {
    firsts.reserve(items.size());
    for (const nb::handle item : items) {
      if (!nb::isinstance<nb::tuple>(item)) {
        firsts.push_back(text_of(item));
        continue;
      }
      seconds.resize(items.size());
      seconds[firsts.size()] = text_of(PyTuple_GetItem(item.ptr(), 1));
      firsts.push_back(text_of(PyTuple_GetItem(item.ptr(), 0)));
    }
  }

  std::vector<symtrace_text> firsts;
  /// Empty if there is no pair.
  std::vector<symtrace_text> seconds;
};

symtrace_image image_of(const Image& array) {
  if (std::max(array.shape(0), array.shape(1)) > INT32_MAX) {
    throw InputError("an image has a side of over 2147483647 pixels");
  }
  return {array.data(), static_cast<int32_t>(array.shape(1)), static_cast<int32_t>(array.shape(0))};
}

Results encode_texts(const Pretrained& model, const nb::list& items, const nb::dict& given) {
  const Texts texts(items);
  return call(items.size(), given, [&](auto... rest) {
    return symtrace_encode_texts(model.handle(), texts.firsts.data(), texts.firsts.size(), rest...);
  });
}

Results rank(const Pretrained& model, const nb::str& query, const nb::list& items,
             const nb::dict& given) {
  const symtrace_text asked = text_of(query);
  const Texts texts(items);
  return call(items.size(), given, [&](auto... rest) {
    return symtrace_rank(model.handle(), asked, texts.firsts.data(), texts.firsts.size(), rest...);
  });
}

template <auto kFunction>
Results on_pairs(const Pretrained& model, const nb::list& items, const nb::dict& given) {
  const Texts texts(items);
  const symtrace_text* seconds = texts.seconds.empty() ? nullptr : texts.seconds.data();
  return call(items.size(), given, [&](auto... rest) {
    return kFunction(model.handle(), texts.firsts.data(), seconds, texts.firsts.size(), rest...);
  });
}

template <auto kFunction>
Results on_images(const Pretrained& model, const std::vector<Image>& arrays,
                  const nb::dict& given) {
  std::vector<symtrace_image> images(arrays.size());
  std::ranges::transform(arrays, images.begin(), image_of);
  return call(images.size(), given, [&](auto... rest) {
    return kFunction(model.handle(), images.data(), images.size(), rest...);
  });
}

Results spell_recordings(const Pretrained& model, const std::vector<Samples>& arrays, int32_t rate,
                         const nb::dict& given) {
  std::vector<symtrace_recording> recordings(arrays.size());
  std::ranges::transform(arrays, recordings.begin(), [&](const Samples& array) {
    return symtrace_recording{array.data(), array.size(), rate};
  });
  return call(recordings.size(), given, [&](auto... rest) {
    return symtrace_spell_recordings(model.handle(), recordings.data(), recordings.size(), rest...);
  });
}

/// For a function without options.
template <class Function, class... Arguments>
Results plain_call(Function function, Arguments... arguments) {
  const WithoutGil unlocked;
  symtrace_results* results = nullptr;
  detail::check(function(arguments..., &results));
  return Results(results);
}

Results tokenize(const Pretrained& model, const nb::list& items, bool adds_special_tokens) {
  const Texts texts(items);
  return plain_call(symtrace_pretrained_tokenize, model.handle(), texts.firsts.data(),
                    texts.firsts.size(), adds_special_tokens);
}

Results detokenize(const Pretrained& model, const std::vector<int32_t>& ids, bool keeps_special) {
  return plain_call(symtrace_pretrained_detokenize, model.handle(), ids.data(), ids.size(),
                    keeps_special);
}

Results prepare_image(const char* steps, const Image& array) {
  const symtrace_image image = image_of(array);
  return plain_call(symtrace_prepare_image, steps, &image);
}

}  // namespace

void bind_encoders(nb::module_& module) {
  nb::class_<Results>(module, "Results")
      .def("rows", &Results::rows)
      .def("values", &Results::values)
      .def("texts", &Results::texts)
      .def("tokens", &Results::tokens)
      .def("token_counts", &Results::token_counts)
      .def("are_cut", &Results::are_cut)
      .def("classes", &Results::classes)
      .def("spans", &Results::spans)
      .def("boxes", &Results::boxes);
  module.def("encode_texts", encode_texts)
      .def("rank", rank)
      .def("classify_texts", on_pairs<symtrace_classify_texts>)
      .def("tokens_read", on_pairs<symtrace_tokens_read>)
      .def("encode_images", on_images<symtrace_encode_images>)
      .def("classify_images", on_images<symtrace_classify_images>)
      .def("answer", on_pairs<symtrace_answer>)
      .def("map_images", on_images<symtrace_map_images>)
      .def("spell_recordings", spell_recordings)
      .def("tokenize_texts", tokenize)
      .def("detokenize", detokenize)
      .def("prepare_image", prepare_image);
}

}  // namespace symtrace::python
