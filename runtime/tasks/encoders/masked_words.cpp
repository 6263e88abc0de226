// The most probable words for each mask of a text.
#include <algorithm>

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/encoders/labels.h"
#include "runtime/tasks/encoders/letters.h"
#include "runtime/tasks/encoders/places.h"
#include "runtime/tasks/encoders/tasks.h"
#include "runtime/tasks/encoders/text_encoder.h"

namespace symtrace::tasks {
namespace {

constexpr size_t kUsualWords = 5;

class MaskFiller : public TextEncoder {
 public:
  explicit MaskFiller(const Folder& folder)
      : TextEncoder(folder, Reads::Places),
        mask_(static_cast<Token>(folder.setting("mask_id").integer())) {}

 private:
  std::unique_ptr<Results> new_results(size_t count) const override {
    return std::make_unique<Results>(count, 0);
  }

  void check(const Reading& reading) const override {
    if (std::ranges::count(reading.ids, mask_) == 0) {
      refuse("input {} has no {}{}", reading.number, text()->tokenizer().token_of(mask_),
             reading.is_cut ? " in the part that is kept" : "");
    }
  }

  std::vector<int64_t> masks_in(const Reading& reading) const {
    std::vector<int64_t> masks;
    for (int64_t token = 0; token < std::ssize(reading.ids); ++token) {
      if (reading.ids[token] == mask_) {
        masks.push_back(token);
      }
    }
    return masks;
  }

  void run_batch(Batch batch, const Call& call) const override {
    std::vector<std::vector<int64_t>> masks;
    int64_t most = 0;
    for (const Reading& reading : batch) {
      most = std::max(most, std::ssize(masks.emplace_back(masks_in(reading))));
    }
    std::vector<int64_t> wanted;
    for (const std::vector<int64_t>& own : masks) {
      wanted.insert(wanted.end(), own.begin(), own.end());
      wanted.insert(wanted.end(), most - own.size(), own.back());
    }
    const BatchValues found = forward(batch, call, {std::ssize(batch), most, kAny},
                                      Input(wanted.data(), {std::ssize(batch), most}));
    for (size_t at = 0; at < batch.size(); ++at) {
      fill(batch[at], masks[at], found[at].first(masks[at].size() * found.columns()), call);
    }
  }

  void fill(const Reading& reading, std::span<const int64_t> masks, std::span<const float> rows,
            const Call& call) const {
    const size_t number = reading.number;
    const size_t width = rows.size() / masks.size();
    Places places(call.inputs[number].first);
    for (const int64_t mask : masks) {
      const symtrace_label like = places.next(reading.offsets[mask]);
      const std::span<const float> row = rows.subspan(like.place * width, width);
      DistinctNames names;
      for (const Token word : greatest(row, call.request.top_k.value_or(kUsualWords))) {
        const std::string spelled = text()->tokenizer().decode({&word, 1}, false);
        symtrace_label& label = call.results.add_label(number) = like;
        label.name = call.results.keep(number, names.add(std::string(stripped(spelled)), word));
        label.number = word;
        label.probability = row[word];
      }
    }
    if (call.request.keeps_values) {
      call.results.set_values(number, rows, width);
    }
  }

  Token mask_;
};

}  // namespace

std::shared_ptr<Task> open_masked_words(const Folder& folder) {
  return std::make_shared<MaskFiller>(folder);
}

}  // namespace symtrace::tasks
