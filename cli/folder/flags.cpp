// CLI11 does not parse these, since it would read a text such as "[MASK]" as a list.
#include "cli/folder/flags.h"

#include <getopt.h>

#include <cerrno>
#include <cstdlib>
#include <limits>

#include "cli/folder/lines.h"
#include "cli/folder/run.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace symtrace {
namespace {

constexpr int64_t kMostInt64 = std::numeric_limits<int64_t>::max();

/// What follows a flag.
struct Value {
  [[noreturn]] void refuse(std::string_view expected) const {
    throw BadInput("--{}: got '{}', expected {}", flag, one_line(word), expected);
  }

  /// A count that is too large means as much as the largest.
  template <class Int = int64_t>
  Int count(int64_t least) const {
    char* end = nullptr;
    const int64_t number = std::strtoll(word.c_str(), &end, 10);
    if (end == word.c_str() || !trim(end).empty() || number < least) {
      refuse(fmt::format("an int of at least {}", least));
    }
    return static_cast<Int>(std::min<int64_t>(number, std::numeric_limits<Int>::max()));
  }

  int64_t between(int64_t least, int64_t most) const {
    errno = 0;
    const int64_t number = count(least);
    if (errno == ERANGE || number > most) {
      refuse(fmt::format("at most {}", most));
    }
    return number;
  }

  double real() const {
    char* end = nullptr;
    const double number = std::strtod(word.c_str(), &end);
    if (end == word.c_str() || !trim(end).empty()) {
      refuse("a number");
    }
    return number;
  }

  double seconds() const {
    if (!(real() > 0)) {
      refuse("a number of seconds above 0");
    }
    return real();
  }

  std::string text() const {
    if (!is_utf8(word)) {
      throw BadInput("--{} is not UTF-8", flag);
    }
    return word;
  }

  EarlyStopping early_stopping() const {
    if (lowercase(word) == "true" || lowercase(word) == "false") {
      return lowercase(word) == "true" ? EarlyStopping::Yes : EarlyStopping::No;
    }
    if (word != "never") {
      refuse("true, false or never");
    }
    return EarlyStopping::Never;
  }

  void add_bias(std::map<Token, float>& biases) const {
    const std::vector sides = split(word, '=');
    if (sides.size() != 2) {
      refuse("TOKEN=BIAS, such as 13=-2.5");
    }
    const int64_t token = Value{flag, sides[0]}.between(0, std::numeric_limits<Token>::max());
    biases[static_cast<Token>(token)] = static_cast<float>(Value{flag, sides[1]}.real());
  }

  std::string_view flag;
  std::string word;
};

struct Flag {
  const char* name;
  /// Empty if it takes no value.
  std::string_view value;
  unsigned uses;
  /// Empty if it is only there to be refused.
  std::string_view meaning = {};
  void (*set)(FolderFlags&, const Value&) = [](FolderFlags&, const Value&) {};
};

template <auto kOption>
void set_real(FolderFlags& flags, const Value& value) {
  flags.writing.*kOption = value.real();
}

template <auto kOption, int kLeast>
void set_count(FolderFlags& flags, const Value& value) {
  auto& option = flags.writing.*kOption;
  option = value.count<std::remove_cvref_t<decltype(*option)>>(kLeast);
}

template <auto kOption>
void set_text(FolderFlags& flags, const Value& value) {
  flags.writing.*kOption = value.text();
}

template <auto kOption, bool kValue>
void set_switch(FolderFlags& flags, const Value& /*none*/) {
  flags.writing.*kOption = kValue;
}

template <auto kMember>
void turn_on(FolderFlags& flags, const Value& /*none*/) {
  flags.*kMember = true;
}

using Writing = GenerateOptions;

/// The first also answers to -h.
const Flag kFlags[] = {
    {"help", "", kEveryTask, "print this", turn_on<&FolderFlags::help>},
    {"chat", "", kContinuing, "each text is a user's message; piped lines are one conversation",
     [](FolderFlags& flags, const Value& /*none*/) {
       flags.chat = true;
       flags.writing.writes_long = true;
     }},
    {"system", "TEXT", kContinuing | kNeedsChat, "with --chat, the system's message",
     [](auto& flags, auto& value) { flags.system = value.text(); }},
    {"max-new-tokens", "N", kWriting, "the most tokens to generate",
     set_count<&Writing::max_new_tokens, 0>},
    {"stop", "TEXT", kWriting, "a string that ends the text; may be repeated",
     [](auto& flags, auto& value) { flags.writing.stop.push_back(value.text()); }},
    {"temperature", "X", kWriting, "0 is greedy; the default is the model's own",
     set_real<&Writing::temperature>},
    {"top-k", "N", kWriting | kLabels | kAnswers,
     "sample among so many tokens, or print so many labels (5)", set_count<&Writing::top_k, 0>},
    {"top-p", "X", kWriting, "sample among the best tokens that have this much probability",
     set_real<&Writing::top_p>},
    {"min-p", "X", kWriting, "sample among the tokens with this share of the best's probability",
     set_real<&Writing::min_p>},
    {"seed", "N", kWriting, "makes sampling repeatable",
     [](auto& flags, auto& value) { flags.writing.seed = value.between(0, kMostInt64); }},
    {"repetition-penalty", "X", kWriting, "1 is none; the default is the model's own",
     set_real<&Writing::repetition_penalty>},
    {"presence-penalty", "X", kWriting, "is taken from the score of a token that was written",
     set_real<&Writing::presence_penalty>},
    {"frequency-penalty", "X", kWriting, "the same, for each time that it was written",
     set_real<&Writing::frequency_penalty>},
    {"logit-bias", "TOKEN=BIAS", kWriting, "is added to the score of a token id; may be repeated",
     [](auto& flags, auto& value) { value.add_bias(flags.writing.logit_bias); }},
    {"num-beams", "N", kWriting, "1 is no beam search; the default is the model's own",
     set_count<&Writing::num_beams, 1>},
    {"num-return-sequences", "N", kWriting, "how many texts each input gets",
     set_count<&Writing::num_return_sequences, 1>},
    {"length-penalty", "X", kWriting, "a higher one makes beams prefer longer texts",
     set_real<&Writing::length_penalty>},
    {"early-stopping", "WORD", kWriting, "for beams: true, false or never",
     [](auto& flags, auto& value) { flags.writing.early_stopping = value.early_stopping(); }},
    {"no-drafts", "", kWriting, "guess no tokens ahead; the text is the same",
     set_switch<&Writing::drafts, false>},
    {"timeout", "SECONDS", kWriting, "the most time for generating",
     [](auto& flags, auto& value) { flags.writing.timeout = value.seconds(); }},
    {"json", "", kEveryTask, "print generated text as JSON too", turn_on<&FolderFlags::json>},
    {"details", "", kWriting, "print JSON with the tokens, their counts and the reason for the end",
     turn_on<&FolderFlags::details>},
    {"logprobs", "N", kWriting, "print --details with each token's, and those of so many others",
     set_count<&Writing::logprobs, 0>},
    {"prompt-name", "NAME", kEmbedding, "one of an embedding model's prompts, such as query",
     [](auto& flags, auto& value) { flags.reading.prompt_name = value.text(); }},
    {"label", "TEXT", kTextClasses,
     "a class of your own, for a model of entailment; may be repeated",
     [](auto& flags, auto& value) { flags.reading.labels.push_back(value.text()); }},
    {"hypothesis-template", "TEXT", kTextClasses, "the sentence in which a label replaces {}",
     [](auto& flags, auto& value) { flags.reading.hypothesis_template = value.text(); }},
    {"multi-label", "", kTextClasses, "judge each label alone",
     [](auto& flags, auto&) { flags.reading.multi_label = true; }},
    {"group", "", kTokenClasses, "print entities and not tokens, for a text of any length",
     [](auto& flags, auto&) { flags.reading.group = SYMTRACE_GROUP_FIRST; }},
    {"stride", "N", kTokenClasses | kAnswers, "the tokens that two windows of a long text share",
     [](auto& flags, auto& value) { flags.reading.stride = value.count(0); }},
    {"max-answer-tokens", "N", kAnswers, "the default is 15",
     [](auto& flags, auto& value) { flags.reading.max_answer_tokens = value.count(1); }},
    {"adapter", "FOLDER", kContinuing, "a PEFT LoRA, for a model that was exported to take one",
     [](auto& flags, auto& value) { flags.writing.adapter = value.word; }},
    {"source-language", "CODE", kTransducing, "the language to translate from, such as eng_Latn",
     set_text<&Writing::source_language>},
    {"target-language", "CODE", kTransducing, "the language to translate to",
     set_text<&Writing::target_language>},
    {"batch-size", "N", kEveryTask, "the most inputs in one call of the library",
     [](auto& flags, auto& value) {
       flags.reading.batch_size = flags.writing.batch_size = value.count(1);
     }},
    {"cache-bytes", "N", kEveryTask, "the most memory for a decoder's keys and values",
     [](auto& flags, auto& value) { flags.opening.cache_bytes = value.between(1, kMostInt64); }},
    {"threads", "N", kEveryTask, "the default is one for each CPU",
     [](auto& flags, auto& value) {
       flags.opening.threads = static_cast<int>(value.between(1, std::numeric_limits<int>::max()));
     }},
    {"no-check", "", kEveryTask, "skips the check of the weights",
     [](auto& flags, auto&) { flags.opening.check = false; }},
    {"json-schema", "FILE", kContinuing | kNeedsPython},
    {"tools", "FILE", kContinuing | kNeedsChat | kNeedsPython},
    {"variable", "NAME=JSON", kContinuing | kNeedsChat | kNeedsPython},
    {"image", "FILE", kContinuing | kNeedsChat | kNeedsPython},
    {"threshold", "X", kDetection},
    {"language", "CODE", kTransducing, "", set_text<&Writing::language>},
    {"prompt", "TEXT", kTransducing, "", set_text<&Writing::speech_prompt>},
    {"translate", "", kTransducing, "", set_switch<&Writing::translate, true>},
    {"timestamps", "", kTransducing, "", set_switch<&Writing::timestamps, true>},
    {"no-timestamps", "", kTransducing, "", set_switch<&Writing::timestamps, false>},
};

/// getopt_long gives this plus a flag's index.
constexpr int kFirstFlag = 256;

std::vector<option> getopt_table() {
  std::vector<option> table;
  for (const Flag& flag : kFlags) {
    table.push_back({flag.name, flag.value.empty() ? no_argument : required_argument, nullptr,
                     kFirstFlag + static_cast<int>(table.size())});
  }
  table.emplace_back();
  return table;
}

/// As for Python's argparse, "-5" and "- an item" are texts, and "--stop=a b" is a flag.
bool is_flag(std::string_view word) {
  const std::string_view name = word.substr(0, word.find('='));
  return word.size() > 1 && word[0] == '-' && name.find(' ') == name.npos &&
         word.find_first_not_of("0123456789.", 1) != word.npos &&
         (word[1] == '-' || word.find(' ') == word.npos);
}

/// `found` is what getopt_long has just given for the word.
std::string_view fault_of(std::string_view word, int found) {
  if (optopt >= kFirstFlag) {
    return found == ':' ? "needs a value" : "takes no value";
  }
  const bool is_short_form = std::ranges::any_of(kFlags, [&](const Flag& flag) {
    return fmt::format("--{}", flag.name).starts_with(word.substr(0, word.find('=')));
  });
  return is_short_form ? "is short for several flags"
                       : "is no flag for a folder. A text that begins with a dash goes after --, "
                         "and the flags for a library need the folder's model.so";
}

struct Words {
  std::vector<std::string> plain;
  std::vector<std::pair<const Flag*, Value>> flags;
  /// Flags that are unknown or ambiguous, or whose value is missing or idle.
  std::vector<std::string> faults;
  /// Then the first plain word may be the value of a flag for a library.
  bool opens_with_a_fault = false;
};

Words sort_out(std::span<char* const> words) {
  const std::vector table = getopt_table();
  Words sorted;
  for (size_t next = 1; next < words.size();) {
    const std::string_view word = words[next];
    if (word == "--") {
      sorted.plain.insert(sorted.plain.end(), words.begin() + next + 1, words.end());
      break;
    }
    if (!is_flag(word)) {
      sorted.plain.emplace_back(words[next++]);
      continue;
    }
    const std::span rest = words.subspan(next - 1);
    optind = 0;
    const int found =
        getopt_long(static_cast<int>(rest.size()), rest.data(), "+:", table.data(), nullptr);
    next += std::max(optind - 1, 1);
    if (found >= kFirstFlag || word == "-h") {
      const Flag& flag = kFlags[std::max(found - kFirstFlag, 0)];
      sorted.flags.push_back({&flag, {flag.name, flag.value.empty() ? "" : optarg}});
    } else {
      sorted.faults.push_back(fmt::format("{} {}", one_line(word), fault_of(word, found)));
    }
    sorted.opens_with_a_fault |= sorted.plain.empty() && !sorted.faults.empty();
  }
  return sorted;
}

}  // namespace

bool names_a_folder(std::span<char* const> words) {
  const Words sorted = sort_out(words);
  std::error_code ignored;
  const auto is_file = [&](auto& word) { return std::filesystem::is_regular_file(word, ignored); };
  if (sorted.plain.empty() ||
      (sorted.opens_with_a_fault && std::ranges::any_of(sorted.plain, is_file))) {
    return false;
  }
  const std::filesystem::path first = sorted.plain.front();
  // Of a path that is not there, only the rest of the command shows what was meant.
  return is_directory(first, ignored) ||
         (!exists(first, ignored) && sorted.faults.empty() && first.extension() != ".so");
}

FolderFlags parse_folder_flags(std::span<char* const> words) {
  const Words sorted = sort_out(words);
  FolderFlags flags{.folder = sorted.plain.at(0),
                    .inputs = {sorted.plain.begin() + 1, sorted.plain.end()}};
  if (!sorted.faults.empty()) {
    throw BadInput("{}; see symtrace-run {} --help", sorted.faults.front(), flags.folder.string());
  }
  for (const auto& [flag, value] : sorted.flags) {
    flag->set(flags, value);
    flags.given.push_back({flag->name, flag->uses});
  }
  for (size_t index = 0; index < flags.inputs.size(); ++index) {
    if (!is_utf8(flags.inputs[index])) {
      throw BadInput("text {} after the folder is not UTF-8", index + 1);
    }
  }
  return flags;
}

std::string folder_help() {
  std::string help =
      R"(Runs a folder that symtrace export wrote, as symtrace run does, with no Python.
Usage: symtrace-run FOLDER [TEXT...] [FLAGS]

With no text it reads the lines of standard input. A query or a question comes first.

)";
  for (const Flag& flag : kFlags) {
    if (!flag.meaning.empty()) {
      help +=
          fmt::format("  {:27} {}\n", fmt::format("--{} {}", flag.name, flag.value), flag.meaning);
    }
  }
  return help + R"(
Images, sound, --json-schema, --tools and --variable need Python: use symtrace run.
Exit codes: 0 done; 1 the system failed; 2 wrong flags, files or inputs, or a timeout.
)";
}

}  // namespace symtrace
