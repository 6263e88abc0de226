#include "runtime/tasks/generation/chat_layout.h"

#include <locale.h>
#include <time.h>

#include <algorithm>

#include "runtime/tasks/base/failure.h"
#include "runtime/tasks/folder/spaces.h"

namespace symtrace::tasks {
namespace {

constexpr std::string_view kAdvice =
    "lay out the conversation with the template in symtrace.json, and give it as "
    "SYMTRACE_PROMPT_RENDERED";
// The places that are no message's role. A final answer that goes on has a role of its own.
constexpr std::string_view kStart = "start";
constexpr std::string_view kAnswer = "answer";
constexpr std::string_view kContinued = "continued";
constexpr std::string_view kEnd = "end";

Characters characters_of(const Setting& trims) {
  if (!trims.is_set()) {
    return {};
  }
  if (trims.text() != "spaces" && trims.text() != "newlines") {
    trims.reject(R"("spaces" or "newlines")");
  }
  return trims.text() == "spaces" ? Characters(kSpaces) : Characters(kSpaces, 1);
}

/// In English, whatever locale the program has set.
std::string date_as(const std::string& format) {
  static const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
  const time_t now = time(nullptr);
  tm local{};
  char text[256];
  return {text, strftime_l(text, sizeof text, format.c_str(), localtime_r(&now, &local), plain)};
}

void append_parts(std::string& text, std::span<const std::string> parts) {
  for (size_t index = 0; index < parts.size(); ++index) {
    text += index % 2 == 0 ? parts[index] : date_as(parts[index]);
  }
}

/// Only callers with Jinja read these, but damage to them is named when the folder is opened.
void check_templates(const Setting& chat) {
  if (!chat.is_set()) {
    return;
  }
  chat["template"].text();
  for (const char* group : {"special_tokens", "templates"}) {
    if (chat.json().contains(group) || group == std::string_view("special_tokens")) {
      for (const std::string& name : chat[group].keys()) {
        chat[group][name].text();
      }
    }
  }
}

}  // namespace

ChatLayout::ChatLayout(const Setting& chat) {
  check_templates(chat);
  const Setting layout = chat["layout"];
  if (!chat.is_set()) {
    refusal_ = "this model has no chat template; give it a string to continue";
  } else if (chat["layout_refusal"].is_set()) {
    refusal_ = fmt::format("the model's chat template needs Jinja, since {}; {}",
                           chat["layout_refusal"].text(), kAdvice);
  } else if (!layout.is_set()) {
    refusal_ = fmt::format("this folder is too old for messages; export it again, or {}", kAdvice);
  }
  if (!refusal_.empty()) {
    return;
  }
  for (const Setting& joint : layout["joints"].items()) {
    joints_[{joint["before"].text(), joint["after"].text()}] = {
        joint["parts"].texts(), characters_of(joint["trims_before"]),
        characters_of(joint["trims_after"])};
  }
  for (const std::string& name : layout["roles"].keys()) {
    const Setting role = layout["roles"][name];
    roles_[name] = {role["takes_blank"].boolean(), role["reserved"].texts()};
  }
}

std::string ChatLayout::render(std::span<const Message> messages, bool continues) const {
  if (!refusal_.empty()) {
    refuse("{}", refusal_);
  }
  if (messages.empty()) {
    refuse("the conversation has no message");
  }
  if (continues && messages.back().role != "assistant") {
    refuse("only a message of the assistant can be continued; or else {}", kAdvice);
  }
  const auto role_at = [&](size_t index) {
    if (index == messages.size()) {
      return continues ? kEnd : kAnswer;
    }
    const std::string_view role = messages[index].role;
    if (role != "system" && role != "user" && role != "assistant") {
      refuse("message {}: got the role '{}', expected system, user or assistant; or else {}", index,
             role, kAdvice);
    }
    return continues && index + 1 == messages.size() ? kContinued : role;
  };
  std::string text;
  const Joint* before = &joint(kStart, role_at(0), 0);
  for (size_t index = 0; index < messages.size(); ++index) {
    const Joint& after = joint(role_at(index), role_at(index + 1), index + 1);
    check(role_at(index), messages[index].content, index);
    append_parts(text, before->parts);
    text += trimmed(messages[index].content, before->trims_after, after.trims_before);
    before = &after;
  }
  append_parts(text, before->parts);
  return text;
}

const ChatLayout::Joint& ChatLayout::joint(std::string_view before, std::string_view after,
                                           size_t index) const {
  const auto found = joints_.find({std::string(before), std::string(after)});
  if (found != joints_.end()) {
    return found->second;
  }
  const auto name_of = [](std::string_view place) {
    return place == kStart       ? "the start"
           : place == kAnswer    ? "a new answer"
           : place == kContinued ? "a begun answer"
                                 : fmt::format("a message of the {}", place);
  };
  refuse("message {}: the model's chat template has no fixed place for {} after {}; {}", index,
         name_of(after), name_of(before), kAdvice);
}

void ChatLayout::check(std::string_view role, std::string_view content, size_t index) const {
  const auto found = roles_.find(role);
  if (found == roles_.end()) {
    fail(SYMTRACE_INVALID_MODEL, "the chat's layout lacks the role '{}'", role);
  }
  if (!found->second.takes_blank && trimmed(content, kSpaces, {}).empty()) {
    refuse("message {} is blank, which the model's chat template treats apart; {}", index, kAdvice);
  }
  for (const std::string& reserved : found->second.reserved) {
    if (content.find(reserved) != content.npos) {
      refuse("message {} holds '{}', which the model's chat template treats apart; {}", index,
             reserved, kAdvice);
    }
  }
}

}  // namespace symtrace::tasks
