// The text of a recording, from the most probable letter of each of its frames.
#pragma once

#include "runtime/tasks/encoders/encoder.h"

namespace symtrace::tasks {

class CtcSpeller : public Encoder {
 public:
  explicit CtcSpeller(const Folder& folder);

  std::unique_ptr<Results> run(std::span<const symtrace_recording> recordings,
                               const EncoderRequest& request) const;
  /// From the class of each frame.
  std::string spell(Tokens frames) const;

 private:
  void check(size_t number, const symtrace_recording& recording) const;

  int64_t rate_;
  size_t most_samples_ = SIZE_MAX;
  /// Whether the library scales each recording itself.
  bool takes_any_scale_;
  /// What each class spells. The blank spells nothing.
  std::vector<std::string> letters_;
  bool lowers_;
  bool cleans_up_spaces_;
};

}  // namespace symtrace::tasks
