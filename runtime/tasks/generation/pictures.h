// The images of a prompt: the text that stands for each, and where their tokens come to lie.
#pragma once

#include <list>
#include <map>
#include <mutex>

#include "runtime/tasks/base/per_process.h"
#include "runtime/tasks/folder/folder.h"
#include "runtime/tasks/folder/tiles.h"

namespace symtrace::tasks {

class Pictures {
 public:
  explicit Pictures(const Folder& folder);

  /// Whether a conversation that is laid out so still lacks the tokenizer's special tokens.
  bool needs_special_tokens(std::string_view conversation) const;
  /// For a conversation whose messages were plain texts, each with its marks at the start.
  std::string as_template_would(std::string_view conversation) const;
  /// With each mark replaced by the text of the next image, which has one token for each tile.
  std::string spelled_out(std::string_view text, std::span<const symtrace_image> images) const;
  /// Repeats each such token as often as a tile has rows. It copies the images.
  std::vector<TileRun> place(std::vector<Token>& ids, std::span<const symtrace_image> images) const;

 private:
  struct Known {
    std::shared_ptr<const OwnImage> image;
    std::shared_ptr<Picture> picture;
  };
  /// An image that comes again is the same Picture, so the cache finds its tokens.
  struct Recent {
    std::mutex mutex;
    /// The latest is first.
    std::list<Known> known;
    Token last_key = 0;
  };

  std::shared_ptr<Picture> picture_of(const symtrace_image& image) const;

  Tiler tiler_;
  std::string mark_;
  Token token_;
  size_t tile_tokens_;
  /// Of its features.
  size_t tile_bytes_;
  /// By the rows and columns of the grid.
  std::map<std::pair<int64_t, int64_t>, std::string> texts_;
  std::optional<std::string> first_token_;
  /// What the template leaves out before a message's marks, and what it puts after each.
  std::optional<std::array<std::string, 2>> around_;
  mutable PerProcess<Recent> recent_;
};

}  // namespace symtrace::tasks
