// The C interface as a Python module: flat lists of arrays and scalars in, and flat lists out.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <unistd.h>

#include <cstring>
#include <deque>
#include <mutex>
#include <symtrace/symtrace.hpp>

#include "python/bindings.h"
#include "python/interrupt.h"
#include "python/recording.h"
#include "python/turnstile.h"
#include "runtime/common/half_written.h"

namespace nb = nanobind;

namespace {

using symtrace::Output;
using symtrace::python::Interruptible;
using symtrace::python::Turnstile;
using symtrace::python::WithoutGil;

/// The arguments of one call as C values, and whatever keeps their memory alive.
class Arguments {
 public:
  Arguments(const nb::list& objects, const symtrace::Model& model) {
    for (const nb::handle object : objects) {
      values_.push_back(convert(object, model));
    }
  }

  const symtrace_value* data() const { return values_.data(); }
  size_t size() const { return values_.size(); }

 private:
  symtrace_value convert(nb::handle object, const symtrace::Model& model) {
    const auto refuse = [&](const std::string& why) {
      const char* name = symtrace_model_input_name(model.handle(), values_.size());
      return symtrace::InputError(std::string("input '") + (name != nullptr ? name : "?") +
                                  "': " + why);
    };
    if (object.is_none()) {
      return {};
    }
    if (nb::isinstance<nb::bool_>(object)) {
      return symtrace::Input(nb::cast<bool>(object)).value();
    }
    if (nb::isinstance<nb::int_>(object)) {
      int64_t integer = 0;
      if (!nb::try_cast(object, integer)) {
        throw refuse("got an int that does not fit in 64 bits");
      }
      return symtrace::Input(integer).value();
    }
    if (nb::isinstance<nb::float_>(object)) {
      return symtrace::Input(nb::cast<double>(object)).value();
    }
    if (nb::isinstance<nb::str>(object)) {
      symtrace_value value{};
      value.kind = SYMTRACE_STRING;
      if (!nb::try_cast(object, strings_.emplace_back()) ||
          strings_.back().find('\0') != std::string::npos) {
        throw refuse("got a string that is not plain UTF-8 text");
      }
      value.as.string = strings_.back().c_str();
      return value;
    }
    // NumPy has no bf16 of its own, so such an array comes as a tuple around its bits.
    const bool is_bfloat = nb::isinstance<nb::tuple>(object);
    nb::ndarray<nb::ro>& array = arrays_.emplace_back();
    if (!nb::try_cast(is_bfloat ? nb::object(object[0]) : nb::borrow(object), array, false)) {
      throw refuse(std::string("got a ") + nb::inst_name(object).c_str() +
                   " that cannot be shared as a strided array of numbers");
    }
    const auto code = is_bfloat ? uint8_t{kDLBfloat} : array.dtype().code;
    return symtrace::Input(
               DLTensor{const_cast<void*>(array.data()),
                        {static_cast<DLDeviceType>(array.device_type()), array.device_id()},
                        static_cast<int>(array.ndim()),
                        {code, array.dtype().bits, array.dtype().lanes},
                        const_cast<int64_t*>(array.shape_ptr()),
                        const_cast<int64_t*>(array.stride_ptr()),
                        0})
        .value();
  }

  std::vector<symtrace_value> values_;
  std::deque<nb::ndarray<nb::ro>> arrays_;
  std::deque<std::string> strings_;
};

template <class Framework>
nb::object share(Output output, uint8_t type_code) {
  const DLTensor tensor = output.tensor();
  const std::vector<size_t> shape(tensor.shape, tensor.shape + tensor.ndim);
  const nb::capsule owner(new Output(std::move(output)),
                          [](void* held) noexcept { delete static_cast<Output*>(held); });
  return nb::ndarray<Framework>(tensor.data, shape.size(), shape.data(), owner, nullptr,
                                {type_code, tensor.dtype.bits, 1}, tensor.device.device_type,
                                tensor.device.device_id)
      .cast();
}

nb::object scalar(const Output& output) {
  switch (output.value().kind) {
    case SYMTRACE_INT:
      return nb::int_(output.integer());
    case SYMTRACE_FLOAT:
      return nb::float_(output.real());
    case SYMTRACE_BOOL:
      return nb::bool_(output.boolean());
    case SYMTRACE_STRING:
      return nb::str(output.value().as.string);
    default:
      return nb::none();
  }
}

/// How many forks lie between the first process and this one.
unsigned forks = 0;

symtrace::Model load(const std::string& path, symtrace::LoadOptions options) {
  const WithoutGil unlocked;
  return symtrace::Model(path, options);
}

/// A model with one context. Calls from several threads take turns, without the GIL. Entry points
/// go by number.
class Session {
 public:
  Session(const nb::bytes& path, int threads, int device, int64_t workspace_limit, bool check)
      : Session(load({path.c_str(), path.size()}, {check, threads}), threads, device,
                workspace_limit) {}

  /// On the library that a folder has loaded.
  Session(const symtrace::python::Pretrained& folder, int threads)
      : Session(folder.library(), threads, 0, 0) {}

  Session(const symtrace::Model& model, int threads, int device, int64_t workspace_limit)
      : options_{.struct_size = sizeof options_,
                 .threads = threads,
                 .device = device,
                 .workspace_limit = workspace_limit},
        seat_(new Seat{symtrace::Context(model, options_)}),
        names_(seat_->context.model().entry_names()) {
    for (const std::string& name : names_) {
      entries_.push_back(seat_->context.model().entry(name));
    }
  }

  ~Session() {
    Interruptible::wait_for_handlers();
    if (was_in_use_at_fork()) {
      static_cast<void>(seat_.release());
    }
  }

  /// Says that no call changes the state or an input.
  void set_repeatable() { is_repeatable_ = true; }
  bool cancel() { return seat().context.cancel(); }
  void set_timeout(double seconds) { seat().context.set_timeout(timeout_ = seconds); }

  /// The descriptors of the library, and of any weights file.
  std::vector<int> files() const {
    std::vector<int> descriptors(2);
    symtrace::detail::check(symtrace_model_files(entries_[0].handle(), descriptors.data()));
    std::erase(descriptors, -1);
    return descriptors;
  }

  void trim() {
    const Turn turn(*this, 0);
    seat_->context.trim();
  }

  std::string_view manifest() const { return entries_[0].manifest(); }
  std::string_view target() const { return entries_[0].target(); }

  nb::list run(size_t entry, const nb::list& objects, bool as_torch, uintptr_t stream) {
    const auto run_on_stream = [&](auto... given) {
      if (stream != seat_->stream) {
        seat_->context.set_stream(reinterpret_cast<void*>(stream));
        seat_->stream = stream;
      }
      return symtrace_run(given...);
    };
    nb::list results;
    for (Output& output : call(entry, objects, run_on_stream)) {
      if (output.value().kind != SYMTRACE_TENSOR) {
        results.append(scalar(output));
      } else if (const uint8_t code = output.tensor().dtype.code; as_torch) {
        results.append(share<nb::pytorch>(std::move(output), code));
      } else if (output.tensor().device.device_type != kDLCPU) {
        results.append(share<nb::array_api>(std::move(output), code));
      } else {
        results.append(
            share<nb::numpy>(std::move(output), code == kDLBfloat ? uint8_t{kDLUInt} : code));
      }
    }
    return results;
  }

  /// Makes `stream` wait for the work so far.
  void follow(uintptr_t stream) {
    const Turn turn(*this, 0);
    seat_->context.set_stream(reinterpret_cast<void*>(stream));
    seat_->context.set_stream(reinterpret_cast<void*>(seat_->stream));
  }

  /// Runs the model, and gives what its steps made in place of its results.
  nb::list inspect(size_t entry, const nb::list& objects) {
    symtrace::python::Recording recording;
    call(entry, objects, [&](symtrace_context* context, auto... given) {
      recording.start(context);
      const symtrace_status status = symtrace_run(context, given...);
      symtrace_context_inspect(context, nullptr, nullptr);
      return status;
    });
    return recording.take();
  }

  nb::tuple query(size_t entry, const nb::list& objects) {
    int64_t workspace_bytes = 0;
    nb::list results;
    for (const Output& output : call(entry, objects, [&](auto... given) {
           return symtrace_query(given..., &workspace_bytes);
         })) {
      if (output.value().kind != SYMTRACE_TENSOR) {
        results.append(scalar(output));
        continue;
      }
      nb::list shape;
      for (const int64_t extent : output.shape()) {
        shape.append(extent);
      }
      results.append(shape);
    }
    return nb::make_tuple(results, workspace_bytes);
  }

  std::pair<size_t, std::string> explain(size_t entry, const nb::list& objects) {
    const Arguments arguments(objects, entries_.at(entry));
    const Turn turn(*this, entry);
    return seat_->context.explain({arguments.data(), arguments.data() + arguments.size()});
  }

  std::vector<uint64_t> variant_hits(size_t entry) {
    const Turn turn(*this, entry);
    return seat_->context.variant_hits();
  }

  void seed(uint64_t value) {
    const Turn turn(*this, 0);
    seat_->context.seed(value);
  }

  void reset() {
    const Turn turn(*this, 0);
    seat_->context.reset();
  }

  /// These two are for a model on the CPU.
  nb::bytes state() {
    size_t size = 0;
    const auto* data =
        static_cast<const char*>(symtrace_context_state(seat().context.handle(), &size));
    const std::string copy = [&] {
      const Turn turn(*this, 0);
      return std::string(data, size);
    }();
    return nb::bytes(copy.data(), size);
  }

  void set_state(const nb::bytes& given) {
    size_t size = 0;
    void* data = symtrace_context_state(seat().context.handle(), &size);
    if (given.size() != size) {
      throw symtrace::RuntimeError(SYMTRACE_INVALID_ARGUMENT, "the state is that of another model");
    }
    const char* source = given.c_str();
    const Turn turn(*this, 0);
    std::memcpy(data, source, size);
  }

 private:
  /// A context, and what only the thread whose turn it is may touch.
  struct Seat {
    symtrace::Context context;
    Turnstile turnstile;
    size_t selected = 0;
    uintptr_t stream = 0;
  };

  /// Gives up the GIL, waits for the context, and selects an entry point.
  struct Turn {
    Turn(Session& session, size_t entry, const Interruptible* interruptible = nullptr)
        : seat(session.seat()), held(locked(seat.turnstile, interruptible), std::adopt_lock) {
      if (entry != seat.selected) {
        seat.context.select(session.names_.at(entry));
        seat.selected = entry;
      }
    }
    Seat& seat;
    WithoutGil unlocked;
    std::lock_guard<Turnstile> held;
  };

  /// Whether a thread that this process does not have was left with the context. No thread of its
  /// own has taken the lock yet, since each comes here first, with the GIL.
  bool was_in_use_at_fork() {
    if (forks_seen_ == forks) {
      return false;
    }
    if (seat_->turnstile.is_in_use()) {
      return true;
    }
    forks_seen_ = forks;
    return false;
  }

  /// A fork does not wait for a call, which may be endless. The child leaves that call's context as
  /// it lies and makes another, whose state counts as half written.
  Seat& seat() {
    if (was_in_use_at_fork()) {
      auto fresh = std::unique_ptr<Seat>(new Seat{symtrace::Context(entries_[0], options_)});
      fresh->context.set_timeout(timeout_);
      size_t size = 0;
      void* state = symtrace_context_state(fresh->context.handle(), &size);
      symtrace::rt::kHalfWritten.copy(static_cast<char*>(state), size);
      static_cast<void>(seat_.release());
      seat_ = std::move(fresh);
      forks_seen_ = forks;
    }
    return *seat_;
  }

  static Turnstile& locked(Turnstile& turnstile, const Interruptible* interruptible) {
    if (!turnstile.lock_unless(
            [&] { return interruptible != nullptr && interruptible->was_interrupted(); })) {
      throw symtrace::Cancelled(SYMTRACE_CANCELLED, "the call was cancelled before its turn");
    }
    return turnstile;
  }

  /// Runs `work` in its turn, and again if Ctrl-C stopped it and Python's handler raises nothing.
  template <class Work>
  void until_done(size_t entry, const Work& work) {
    for (;;) {
      const Interruptible interruptible(is_repeatable_);
      try {
        const Turn turn(*this, entry, &interruptible);
        const Interruptible::Watch watch(interruptible, seat_->context.handle());
        return work();
      } catch (const symtrace::Cancelled& stopped) {
        if (stopped.status() != SYMTRACE_CANCELLED || !interruptible.was_interrupted()) {
          throw;
        }
        if (PyErr_CheckSignals() != 0) {
          throw nb::python_error();
        }
        if (!is_repeatable_) {
          throw;
        }
      }
    }
  }

  template <class Function>
  std::vector<Output> call(size_t entry, const nb::list& objects, Function function) {
    const Arguments arguments(objects, entries_.at(entry));
    std::vector<symtrace_value> values(symtrace_model_output_count(entries_[entry].handle()));
    std::vector<Output> outputs;
    outputs.reserve(values.size());
    until_done(entry, [&] {
      symtrace::detail::check(function(seat_->context.handle(), arguments.data(), arguments.size(),
                                       values.data(), values.size()));
    });
    for (const symtrace_value& value : values) {
      outputs.emplace_back(value);
    }
    return outputs;
  }

  symtrace_context_options options_;
  std::unique_ptr<Seat> seat_;
  std::vector<std::string> names_;
  std::vector<symtrace::Model> entries_;
  unsigned forks_seen_ = forks;
  double timeout_ = 0;
  bool is_repeatable_ = false;
};

void raise_in_python(const char* kind, const std::exception& error) {
  const std::string_view text = error.what();  // a path need not be UTF-8
  const nb::object message =
      nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
  PyErr_SetObject(nb::module_::import_("symtrace._errors").attr(kind).ptr(), message.ptr());
}

}  // namespace

NB_MODULE(_native, module) {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const symtrace::InputError& error) {
      raise_in_python("InputError", error);
    } catch (const symtrace::Cancelled& error) {
      raise_in_python(error.status() == SYMTRACE_TIMED_OUT ? "TimedOut" : "Cancelled", error);
    } catch (const symtrace::RuntimeError& error) {
      raise_in_python("Error", error);
    }
  });
  Interruptible::set_up();
  pthread_atfork(nullptr, nullptr, [] { ++forks; });
  nb::set_leak_warnings(false);  // a daemon thread keeps its model to the end
  module.def("is_writable", [](nb::handle object) {
    nb::ndarray<> array;
    return nb::try_cast(object, array, false);
  });
  symtrace::python::bind_pretrained(module);
  symtrace::python::bind_encoders(module);
  symtrace::python::bind_generation(module);
  symtrace::python::bind_tokenizer(module);
  nb::class_<Session>(module, "Session")
      .def(nb::init<const nb::bytes&, int, int, int64_t, bool>())
      .def(nb::init<const symtrace::python::Pretrained&, int>())
      .def("target", &Session::target)
      .def("state", &Session::state)
      .def("set_state", &Session::set_state)
      .def("manifest", &Session::manifest)
      .def("run", &Session::run)
      .def("follow", &Session::follow)
      .def("inspect", &Session::inspect)
      .def("query", &Session::query)
      .def("explain", &Session::explain)
      .def("variant_hits", &Session::variant_hits)
      .def("set_repeatable", &Session::set_repeatable)
      .def("set_timeout", &Session::set_timeout)
      .def("cancel", &Session::cancel)
      .def("files", &Session::files)
      .def("trim", &Session::trim)
      .def("seed", &Session::seed)
      .def("reset", &Session::reset);
}
