// The flags of `symtrace-run FOLDER`, which are those of `symtrace run`.
#pragma once

#include <span>
#include <symtrace/tasks.hpp>

namespace symtrace {

/// What a flag is for. Each is a bit, since a flag may be for several.
enum Use : unsigned {
  kEmbedding = 1,
  kLabels = 2,
  kDetection = 4,
  kContinuing = 8,
  kTransducing = 16,
  kOtherTasks = 32,
  kTextClasses = 64,
  kTokenClasses = 128,
  kAnswers = 256,
  kWriting = kContinuing | kTransducing,
  kEveryTask = 511,
  kNeedsChat = 512,
  kNeedsPython = 1024,
};

struct GivenFlag {
  std::string_view name;
  unsigned uses = 0;
};

struct FolderFlags {
  std::filesystem::path folder;
  std::vector<std::string> inputs;
  std::vector<GivenFlag> given;
  PretrainedOptions opening;
  TaskOptions reading;
  GenerateOptions writing;
  std::optional<std::string> system;
  bool chat = false;
  bool details = false;
  bool json = false;
  bool help = false;
};

/// `words` begin with the program's name. Throws BadInput.
FolderFlags parse_folder_flags(std::span<char* const> words);

std::string folder_help();

}  // namespace symtrace
