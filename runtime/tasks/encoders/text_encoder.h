// What the tasks on text share: tokenising a group at a time, and batching by length.
#pragma once

#include "runtime/tasks/encoders/batches.h"
#include "runtime/tasks/encoders/encoder.h"
#include "runtime/tasks/folder/text.h"

namespace symtrace::tasks {

struct TextInput {
  std::string_view first;
  std::optional<std::string_view> second;
};

class TextEncoder : public Encoder {
 public:
  const Text* text() const override { return &text_; }

  virtual std::unique_ptr<Results> run(std::span<const TextInput> inputs,
                                       const EncoderRequest& request) const;
  std::unique_ptr<Results> tokens_read(std::span<const TextInput> inputs,
                                       const EncoderRequest& request) const;

 protected:
  enum class Reads : uint8_t {
    /// What it says holds for the text as a whole, so by default a long one is cut.
    Whole,
    /// It labels places in the text, so by default a long one is refused.
    Places,
  };

  struct Call {
    std::span<const TextInput> inputs;
    const EncoderRequest& request;
    std::string_view prompt;
    Results& results;
    /// One for each of the request's labels.
    std::vector<std::string> sentences{};
  };

  /// The tokens of one window of the input `number`.
  struct Reading : Encoding {
    size_t number;
    size_t window;
  };

  /// The longest comes first.
  using Batch = std::span<const Reading>;

  TextEncoder(const Folder& folder, Reads reads, std::string program = "forward");

  /// What goes before the first text of each input.
  virtual std::string_view prompt(const EncoderRequest& /*request*/) const { return {}; }
  virtual std::unique_ptr<Results> new_results(size_t count) const = 0;
  /// What the library reads of an input. By default that is one text, within the limit.
  virtual std::vector<Encoding> windows(size_t number, const Call& call) const;
  /// Refuses an input that the task can say nothing of.
  virtual void check(const Reading& /*reading*/) const {}
  virtual void run_batch(Batch batch, const Call& call) const = 0;
  /// Once all the windows of an input have run.
  virtual void finish(size_t /*number*/, const Call& /*call*/) const {}
  virtual Encoding tokenize(size_t number, TextInput input, std::string_view prompt,
                            bool truncates) const;

  void run_into(const Call& call) const;
  /// Of its rows, with the padding.
  static int64_t length_of(Batch batch);
  /// Runs the library on the batch, and on any `last` input. It must give an array of `shape`.
  BatchValues forward(Batch batch, const Call& call, std::initializer_list<int64_t> shape,
                      std::optional<Input> last = {}) const;
  /// For a library that gives a row for each text.
  void fill_rows(Batch batch, const Call& call, std::optional<Input> last = {}) const;
  static void refuse_if_empty(const Reading& reading);
  /// With offsets, and no limit.
  Encoding tokenize_all(size_t number, TextInput input) const;
  bool truncates(const EncoderRequest& request) const;

 private:
  BatchBounds bounds(const EncoderRequest& request) const;
  std::vector<Reading> read_group(std::span<const size_t> numbers, const Call& call) const;
  /// Adds to the count of inputs that are `done`.
  void run_group(Batch group, const Call& call, size_t& done) const;

  Text text_;
  Reads reads_;
};

}  // namespace symtrace::tasks
