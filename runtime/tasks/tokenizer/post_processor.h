// Joins the tokens of one text or two, among special ones.
#pragma once

#include "runtime/tasks/tokenizer/pipeline.h"

namespace symtrace::tasks::tokenizing {

class PostProcessor {
 public:
  explicit PostProcessor(const Part& part);

  size_t added_count(bool is_pair) const;
  Encoding join(std::span<const std::string_view> texts, std::span<Reading> readings,
                const EncodeOptions& options) const;

 private:
  /// The tokens of a text, or else the one token `id`.
  struct Item {
    Segment segment;
    int32_t type = 0;
    Token id = kNoToken;
  };
  using Template = std::vector<Item>;

  static Template read_template(const Part& part, const char* name, bool is_pair);
  void read_bert(const Part& part, bool is_roberta);

  Template single_{{Segment::First}};
  Template pair_{{Segment::First}, {Segment::Second, 1}};
  /// For each step that takes white space out of offsets: whether a blank was put before the text.
  std::vector<bool> trims_;
};

}  // namespace symtrace::tasks::tokenizing
