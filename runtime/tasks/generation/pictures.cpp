#include "runtime/tasks/generation/pictures.h"

#include <algorithm>

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks {
namespace {

constexpr size_t kMostRecent = 64;
constexpr size_t kMostRecentBytes = size_t{256} << 20;

/// The texts around the marks.
std::vector<std::string_view> split_at(std::string_view text, std::string_view mark) {
  std::vector<std::string_view> parts;
  for (size_t at = 0; (at = text.find(mark)) != text.npos; text.remove_prefix(at + mark.size())) {
    parts.push_back(text.substr(0, at));
  }
  parts.push_back(text);
  return parts;
}

}  // namespace

Pictures::Pictures(const Folder& folder) : tiler_(folder.setting("image")) {
  const Setting pictures = folder.setting("pictures");
  mark_ = pictures["mark"].text();
  if (mark_.empty()) {
    pictures["mark"].reject("a text that is not empty");
  }
  token_ = static_cast<Token>(pictures["token"].integer());
  const Setting tiles = folder.setting("generation")["paged"]["tiles"];
  tile_tokens_ = tiles["tokens"].integer(1, 1 << 16);
  tile_bytes_ = tile_tokens_ * sizeof(float) * tiles["width"].integer(1);
  for (const Setting& each : pictures["texts"].items()) {
    texts_[{each["rows"].integer(), each["columns"].integer()}] = each["text"].text();
  }
  if (pictures["first_token"].is_set()) {
    first_token_ = pictures["first_token"].text();
  }
  if (const Setting layout = pictures["layout"]; layout.is_set()) {
    around_ = {layout["drops"].text(), layout["follows"].text()};
  }
}

bool Pictures::needs_special_tokens(std::string_view conversation) const {
  return !first_token_ || !conversation.starts_with(*first_token_);
}

std::string Pictures::as_template_would(std::string_view conversation) const {
  const std::vector parts = split_at(conversation, mark_);
  if (parts.size() > 1 && !around_) {
    refuse(
        "the model's chat template needs Jinja for images; lay out the conversation with the "
        "template in symtrace.json, and give it as SYMTRACE_PROMPT_RENDERED");
  }
  std::string text;
  for (std::string_view part : std::span(parts).first(parts.size() - 1)) {
    const auto& [drops, follows] = *around_;
    part.remove_suffix(part.ends_with(drops) ? drops.size() : 0);
    text.append(part).append(mark_).append(follows);
  }
  return text.append(parts.back());
}

std::string Pictures::spelled_out(std::string_view text,
                                  std::span<const symtrace_image> images) const {
  const std::vector parts = split_at(text, mark_);
  if (parts.size() != images.size() + 1) {
    refuse("the text has {} for {} images, but got {}", mark_, parts.size() - 1, images.size());
  }
  std::string whole(parts[0]);
  for (size_t at = 0; at < images.size(); ++at) {
    const auto [rows, columns] = tiler_.grid_of(images[at]);
    const auto found = texts_.find({rows, columns});
    if (found == texts_.end()) {
      refuse("image {}: the model has no text for {} by {} tiles", at, columns, rows);
    }
    whole.append(found->second).append(parts[at + 1]);
  }
  return whole;
}

std::vector<TileRun> Pictures::place(std::vector<Token>& ids,
                                     std::span<const symtrace_image> images) const {
  std::vector<TileRun> runs;
  for (const symtrace_image& image : images) {
    const std::shared_ptr picture = picture_of(image);
    for (size_t tile = 0; tile < picture->tile_count; ++tile) {
      runs.push_back({0, 0, picture, tile});
    }
  }
  if (std::ranges::count(ids, token_) != std::ssize(runs)) {
    refuse("the text holds the token {}, which stands for a part of an image", token_);
  }
  std::vector<Token> placed;
  auto run = runs.begin();
  for (const Token id : ids) {
    placed.insert(placed.end(), id == token_ ? tile_tokens_ : 1, id);
    if (id == token_) {
      run->first = placed.size() - tile_tokens_;
      run++->end = placed.size();
    }
  }
  ids = std::move(placed);
  return runs;
}

std::shared_ptr<Picture> Pictures::picture_of(const symtrace_image& image) const {
  const auto [rows, columns] = tiler_.grid_of(image);
  const auto copy = std::make_shared<const OwnImage>(OwnImage::copy_of(image));
  Recent& recent = recent_.get();
  const std::lock_guard turn(recent.mutex);
  std::list<Known>& known = recent.known;
  const auto found = std::ranges::find_if(known, [&](auto& each) { return *each.image == *copy; });
  if (found != known.end()) {
    known.splice(known.begin(), known, found);
    return found->picture;
  }
  auto picture = std::make_shared<Picture>();
  picture->key = recent.last_key = recent.last_key == INT32_MIN ? -1 : recent.last_key - 1;
  picture->tile_count = rows * columns + 1;
  picture->cut_into_tiles = [this, copy] { return tiler_.tiles_of(copy->view()); };
  known.push_front({copy, picture});
  size_t bytes = 0;
  size_t count = 0;
  known.remove_if([&](const Known& each) {
    bytes += each.image->levels.size() + each.picture->tile_count * tile_bytes_;
    return ++count > 1 && (count > kMostRecent || bytes > kMostRecentBytes);
  });
  return picture;
}

}  // namespace symtrace::tasks
