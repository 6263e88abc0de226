#include "runtime/tasks/generation/speech/spectrogram.h"

#include <algorithm>
#include <cmath>

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/sampling/passes.h"

namespace symtrace::tasks {
namespace {

// In bels: what the program gives for no power at all, and how much below the loudest is heard.
constexpr float kSilence = -10;
constexpr float kRange = 8;

/// Fills `block` from `first` on, of the samples as padded to `length` and mirrored at both ends.
void read_block(std::span<const float> samples, int64_t length, int64_t first,
                std::span<float> block) {
  for (int64_t offset = 0; offset < std::ssize(block); ++offset) {
    const int64_t at = std::abs(first + offset);
    const auto mirrored = static_cast<size_t>(at < length ? at : 2 * (length - 1) - at);
    block[offset] = mirrored < samples.size() ? samples[mirrored] : 0;
  }
}

}  // namespace

Framing::Framing(const Setting& audio)
    : window_samples(audio["window_samples"].integer(2, 1 << 24)),
      hop_samples(audio["hop_samples"].integer(1, std::min<int64_t>(window_samples / 2, 1 << 12))),
      fft_samples(audio["fft_samples"].integer(1, 1 << 16)),
      block_frames(audio["block_frames"].integer(1, 1 << 12)),
      mels(audio["mels"].integer(1, 1 << 10)) {}

size_t Framing::frames_in(size_t samples) const {
  return (std::max(samples, window_samples) - fft_samples % 2) / hop_samples;
}

Spectrogram::Spectrogram(const Folder& folder, const Framing& framing,
                         std::span<const float> samples)
    : mels_(framing.mels), window_frames_(framing.frames_in(0)) {
  const size_t length = std::max(samples.size(), framing.window_samples);
  const size_t hop = framing.hop_samples;
  frames_ = framing.frames_in(length);
  heard_ = std::min(frames_, (samples.size() + framing.fft_samples) / hop + 1);
  bels_.resize(mels_ * heard_);
  std::vector<float> block((framing.block_frames - 1) * hop + framing.fft_samples);
  Context context = folder.new_context();
  for (size_t first = 0; first < heard_; first += framing.block_frames) {
    const auto edge = static_cast<int64_t>(framing.fft_samples / 2);
    read_block(samples, static_cast<int64_t>(length), static_cast<int64_t>(first * hop) - edge,
               block);
    const std::vector<Output> outputs =
        folder.run(context, "features", {Input(block.data(), {std::ssize(block)})});
    if (outputs.size() != 1 ||
        outputs[0].elements<float>().size() != mels_ * framing.block_frames) {
      folder.reject_library("its features have another size than audio.mels says");
    }
    const float* bels = outputs[0].elements<float>().data();
    for (size_t mel = 0; mel < mels_; ++mel) {
      std::copy_n(bels + mel * framing.block_frames, std::min(framing.block_frames, heard_ - first),
                  &bels_[mel * heard_ + first]);
    }
  }
  floor_ = greatest(bels_) - kRange;
  if (!std::isfinite(floor_)) {
    refuse("some samples of the recording are not finite, or are far beyond -1 to 1");
  }
}

Source Spectrogram::window(size_t first_frame) const {
  Source source;
  source.shape = {static_cast<int64_t>(mels_), static_cast<int64_t>(window_frames_)};
  source.values.resize(mels_ * window_frames_);
  const size_t end = std::min(first_frame + window_frames_, frames_);
  for (size_t mel = 0; mel < mels_; ++mel) {
    float* row = &source.values[mel * window_frames_];
    for (size_t frame = first_frame; frame < end; ++frame) {
      const float bels = frame < heard_ ? bels_[mel * heard_ + frame] : kSilence;
      row[frame - first_frame] = (std::max(bels, floor_) + 4) / 4;
    }
  }
  return source;
}

}  // namespace symtrace::tasks
