// Binds symtrace/tasks/tokenizer.h.
#include <nanobind/stl/vector.h>

#include <array>
#include <optional>

#include "python/bindings.h"

namespace nb = nanobind;

namespace symtrace::python {
namespace {

/// A shorter text takes less time than passing the GIL to another thread.
constexpr size_t kLeastUnlocked = 256;

template <class Handle>
using Owner = std::unique_ptr<Handle, void (*)(Handle*)>;

nb::str str_of(symtrace_text text) {
  return nb::str(text.data, text.size);
}

template <class Item>
nb::object list_of(size_t count, const Item& item) {
  nb::object list = nb::steal(PyList_New(static_cast<Py_ssize_t>(count)));
  if (!list.is_valid()) {
    throw nb::python_error();
  }
  for (size_t at = 0; at < count; ++at) {
    PyList_SetItem(list.ptr(), static_cast<Py_ssize_t>(at), nb::cast(item(at)).release().ptr());
  }
  return list;
}

/// Turns places in bytes into places in characters, quickly if each is near the last.
class Characters {
 public:
  explicit Characters(symtrace_text text) : text_(text) {}

  size_t before(size_t byte) {
    const auto starts_one = [&](size_t at) { return (text_.data[at] & 0xC0) != 0x80; };
    for (; byte_ < byte; ++byte_) {
      count_ += starts_one(byte_);
    }
    while (byte_ > byte) {
      count_ -= starts_one(--byte_);
    }
    return count_;
  }

 private:
  symtrace_text text_;
  size_t byte_ = 0;
  size_t count_ = 0;
};

nb::object offsets_of(const symtrace_encoding& encoding, symtrace_text first,
                      symtrace_text second) {
  // The bytes of a long unknown word may all have its start and its end.
  std::array starts{Characters({}), Characters(first), Characters(second)};
  std::array ends = starts;
  return list_of(encoding.count, [&](size_t at) {
    const uint8_t text = encoding.segments[at];
    return nb::make_tuple(starts[text].before(encoding.offsets[2 * at]),
                          ends[text].before(encoding.offsets[2 * at + 1]));
  });
}

class Tokenizer {
 public:
  Tokenizer(const nb::bytes& source, bool is_path) {
    const symtrace_text text{source.c_str(), source.size()};
    const WithoutGil unlocked;
    symtrace_tokenizer* opened = nullptr;
    detail::check(is_path ? symtrace_tokenizer_open(text.data, &opened)
                          : symtrace_tokenizer_parse(text, &opened));
    handle_.reset(opened);
  }

  const symtrace_tokenizer* handle() const { return handle_.get(); }

  /// The ids, their types, their offsets or None, and whether any were dropped.
  nb::tuple encode(const nb::str& text, nb::handle pair, bool adds_special_tokens,
                   bool splits_special_tokens, size_t max_tokens, bool cuts_start,
                   bool has_offsets) const {
    const symtrace_encoding_options options{
        sizeof options,        max_tokens, cuts_start, !adds_special_tokens,
        splits_special_tokens, has_offsets};
    const symtrace_text first = text_of(text);
    const symtrace_text second = pair.is_none() ? symtrace_text{} : text_of(pair);
    symtrace_encoding* found = nullptr;
    {
      std::optional<WithoutGil> unlocked;
      if (first.size + second.size >= kLeastUnlocked) {
        unlocked.emplace();
      }
      detail::check(symtrace_tokenizer_encode(handle(), first, pair.is_none() ? nullptr : &second,
                                              &options, &found));
    }
    const Owner<symtrace_encoding> owner(found, symtrace_encoding_free);
    return nb::make_tuple(list_of(found->count, [&](size_t at) { return found->ids[at]; }),
                          list_of(found->count, [&](size_t at) { return found->types[at]; }),
                          has_offsets ? offsets_of(*found, first, second) : nb::none(),
                          found->is_cut != 0);
  }

  nb::str decode(const std::vector<int32_t>& ids, bool keeps_special_tokens) const {
    symtrace_text text{};
    {
      const WithoutGil unlocked;
      detail::check(
          symtrace_tokenizer_decode(handle(), ids.data(), ids.size(), keeps_special_tokens, &text));
    }
    return str_of(text);
  }

 private:
  Owner<symtrace_tokenizer> handle_{nullptr, symtrace_tokenizer_free};
};

class TextStream {
 public:
  TextStream(const Tokenizer& tokenizer, bool keeps_special_tokens) {
    symtrace_text_stream* created = nullptr;
    detail::check(symtrace_text_stream_create(tokenizer.handle(), keeps_special_tokens, &created));
    handle_.reset(created);
  }

  nb::str add(int32_t id) {
    symtrace_text piece{};
    detail::check(symtrace_text_stream_add(handle_.get(), id, &piece));
    return str_of(piece);
  }

  nb::str finish() {
    symtrace_text piece{};
    detail::check(symtrace_text_stream_finish(handle_.get(), &piece));
    return str_of(piece);
  }

 private:
  Owner<symtrace_text_stream> handle_{nullptr, symtrace_text_stream_free};
};

}  // namespace

void bind_tokenizer(nb::module_& module) {
  nb::class_<Tokenizer>(module, "Tokenizer")
      .def(nb::init<const nb::bytes&, bool>())
      .def("encode", &Tokenizer::encode, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg())
      .def("decode", &Tokenizer::decode);
  nb::class_<TextStream>(module, "TextStream")
      .def(nb::init<const Tokenizer&, bool>())
      .def("add", &TextStream::add)
      .def("finish", &TextStream::finish);
}

}  // namespace symtrace::python
