// A recording as Whisper's encoder reads it: log-mel features, a window at a time.
#pragma once

#include "runtime/tasks/base/search.h"
#include "runtime/tasks/folder/folder.h"

namespace symtrace::tasks {

/// How samples become frames. The program "features" does that for one block of frames.
struct Framing {
  explicit Framing(const Setting& audio);

  /// They are a window's at least.
  size_t frames_in(size_t samples) const;

  size_t window_samples;
  size_t hop_samples;
  size_t fft_samples;
  size_t block_frames;
  size_t mels;
};

class Spectrogram {
 public:
  /// A recording that is shorter than a window is padded with silence.
  Spectrogram(const Folder& folder, const Framing& framing, std::span<const float> samples);

  size_t frames() const { return frames_; }
  size_t window_frames() const { return window_frames_; }
  /// f32[mels, window_frames]. It is 0 beyond the last frame, as in transformers.
  Source window(size_t first_frame) const;

 private:
  size_t mels_;
  size_t window_frames_;
  size_t frames_;
  /// The frames up to the padding's silence.
  size_t heard_;
  /// f32[mels, heard]: the logarithm to base 10 of the power.
  std::vector<float> bels_;
  /// It depends on the whole recording.
  float floor_;
};

}  // namespace symtrace::tasks
