// Lays out a conversation without Jinja, by the texts that the export found between its messages.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/tasks/folder/setting.h"

namespace symtrace::tasks {

struct Message {
  std::string_view role;
  std::string_view content;
};

class ChatLayout {
 public:
  /// Takes "chat" of a description.
  explicit ChatLayout(const Setting& chat);

  /// Ends within the last message if that `continues`, and else opens the assistant's turn. It
  /// refuses a conversation for which the template might give another text.
  std::string render(std::span<const Message> messages, bool continues) const;

 private:
  using Characters = std::span<const std::string_view>;

  /// What stands between two messages, or before the first, or after the last.
  struct Joint {
    /// Texts, with a format for today's date between each two.
    std::vector<std::string> parts;
    /// What the template takes from the end of the message before, and the start of the one after.
    Characters trims_before;
    Characters trims_after;
  };

  struct Role {
    bool takes_blank = false;
    /// The template lays out a message with one of these in another way.
    std::vector<std::string> reserved;
  };

  const Joint& joint(std::string_view before, std::string_view after, size_t index) const;
  void check(std::string_view role, std::string_view content, size_t index) const;

  /// Empty if there is a layout.
  std::string refusal_;
  std::map<std::pair<std::string, std::string>, Joint> joints_;
  std::map<std::string, Role, std::less<>> roles_;
};

}  // namespace symtrace::tasks
