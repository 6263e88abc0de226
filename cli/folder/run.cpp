#include "cli/folder/run.h"

#include <csignal>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <set>

#include "cli/exit_code.h"
#include "cli/folder/flags.h"
#include "cli/folder/lines.h"
#include "cli/folder/results.h"

namespace symtrace {
namespace {

constexpr std::string_view kUsePython =
    "give the same arguments to `symtrace run`, from pip install 'symtrace[pretrained]'";
constexpr int kUsualLabels = 5;

void print_line(std::string line) {
  print_result(line += '\n');
}

void warn(std::string_view message) {
  std::fputs(fmt::format("symtrace-run: warning: {}\n", message).c_str(), stderr);
}

void warn_once_of_each(std::span<const std::string> messages) {
  std::set<std::string_view> said;
  for (const std::string& message : messages) {
    if (said.insert(message).second) {
      warn(message);
    }
  }
}

unsigned use_of(std::string_view task) {
  const std::map<std::string_view, unsigned> uses = {
      {"embedding", kEmbedding},        {"text-classification", kLabels | kTextClasses},
      {"masked-words", kLabels},        {"token-classification", kTokenClasses},
      {"question-answering", kAnswers}, {"generation", kContinuing},
      {"image-chat", kContinuing},      {"encoder-decoder", kTransducing}};
  return uses.contains(task) ? uses.at(task) : kOtherTasks;
}

/// Before the weights are read.
void refuse_what_cannot_run(const FolderFlags& flags, const nlohmann::json& description) {
  const std::string task = description.at("task");
  for (const auto& [part, files] : {std::pair("image", "images"), {"audio", "sound"}}) {
    if (description.contains(part) && !description[part].is_null() && task != "image-chat") {
      throw BadInput("this model reads {}, and decoding those files needs Python; {}", files,
                     kUsePython);
    }
  }
  for (const auto& [name, uses] : flags.given) {
    if ((uses & use_of(task)) == 0) {
      throw BadInput("--{} does not apply to a model for {}", name, task);
    }
    if ((uses & kNeedsChat) != 0 && !flags.chat) {
      throw BadInput("--{} needs --chat", name);
    }
    if ((uses & kNeedsPython) != 0) {
      throw BadInput("--{} needs Python; {}", name, kUsePython);
    }
  }
  if ((use_of(task) & (kLabels | kAnswers)) != 0 && flags.writing.top_k == 0) {
    throw BadInput("--top-k: got '0', expected an int of at least 1");
  }
}

std::vector<std::string> given_or_piped(std::span<const std::string> given) {
  return given.empty() ? piped_lines() : std::vector(given.begin(), given.end());
}

class Command {
 public:
  Command(const FolderFlags& flags, const nlohmann::json& description)
      : flags_(flags), description_(description), model_(flags.folder, flags.opening) {}

  void run() const {
    if (flags_.chat) {
      chat();
    } else if (model_.method() == "generate") {
      write(given_or_piped(flags_.inputs));
    } else if (model_.method() == "rank") {
      rank();
    } else if (model_.method() == "encode") {
      encode();
    } else if (model_.method() == "answer") {
      answer();
    } else {
      classify();
    }
  }

 private:
  void encode() const {
    const Matrix rows = model_.encode(given_or_piped(flags_.inputs), flags_.reading);
    for (size_t row = 0; row < rows.rows; ++row) {
      print_line(row_as_json(rows[row]));
    }
  }

  void rank() const {
    if (flags_.inputs.empty()) {
      throw BadInput("give the query, and then the passages");
    }
    const std::vector passages = given_or_piped(std::span(flags_.inputs).subspan(1));
    const std::vector scores = model_.rank(flags_.inputs.front(), passages, flags_.reading);
    for (size_t index = 0; index < scores.size(); ++index) {
      print_line(score_as_json(scores[index], passages[index]));
    }
  }

  void answer() const {
    if (flags_.inputs.empty()) {
      throw BadInput("give the question, and then the contexts");
    }
    TaskOptions options = flags_.reading;
    options.top_k = flags_.writing.top_k.value_or(0);
    const std::vector contexts = given_or_piped(std::span(flags_.inputs).subspan(1));
    const std::vector questions(contexts.size(), flags_.inputs.front());
    for (const Reading& reading : model_.answer_all(questions, contexts, options)) {
      print_line(options.top_k != 0 ? answers_as_json(reading.labels)
                                    : answer_as_json(reading.labels[0]));
    }
  }

  void classify() const {
    TaskOptions options = flags_.reading;
    const bool labels_tokens = (use_of(model_.task()) & kLabels) == 0;
    options.top_k = labels_tokens ? 0 : flags_.writing.top_k.value_or(kUsualLabels);
    const std::vector texts = given_or_piped(flags_.inputs);
    const std::vector readings = model_.classify(texts, options);
    if (const auto cut = std::ranges::find_if(readings, &Reading::is_cut); cut != readings.end()) {
      warn(
          fmt::format("only {} tokens of input {} were classified ({} of {} inputs are longer "
                      "than that)",
                      description_.at("text").at("max_length").dump(), cut - readings.begin(),
                      std::ranges::count_if(readings, &Reading::is_cut), readings.size()));
    }
    for (size_t index = 0; index < texts.size(); ++index) {
      const std::vector<Label>& labels = readings[index].labels;
      print_line(labels_tokens ? tokens_as_json(labels, texts[index]) : classes_as_json(labels));
    }
  }

  void chat() const {
    std::vector<Message> talk;
    if (flags_.system) {
      talk.push_back({"system", *flags_.system});
    }
    if (!flags_.inputs.empty()) {
      std::vector talks(flags_.inputs.size(), talk);
      for (size_t index = 0; index < talks.size(); ++index) {
        talks[index].push_back({"user", flags_.inputs[index]});
      }
      write(talks);
      return;
    }
    invite();
    for (TypedLines typed; const std::optional line = typed.next(); invite()) {
      if (!is_blank(*line)) {
        talk.push_back({"user", *line});
        talk.push_back({"assistant", write({Prompt(talk)})});
      }
    }
  }

  static void invite() {
    if (is_typed_at_a_terminal()) {
      std::fputs("> ", stderr);
    }
  }

  /// Prints a line for each text, and gives the first text.
  std::string write(const Inputs<Prompt>& prompts) const {
    const int own = description_.value("/generation/beams/num_return_sequences"_json_pointer, 1);
    const bool is_one =
        prompts.items().size() == 1 && flags_.writing.num_return_sequences.value_or(own) == 1;
    const bool in_pieces = is_one && !flags_.json && !has_details();
    Stream stream = in_pieces ? model_.stream_all(prompts, flags_.writing)
                              : model_.submit(prompts, flags_.writing);
    std::vector<Completion> texts(prompts.items().size() * stream.sequences());
    std::vector<std::string> warnings;
    for (Completion& piece : stream) {
      warnings.insert(warnings.end(), piece.warnings.begin(), piece.warnings.end());
      if (in_pieces) {
        print_result(piece.text);
        texts.front().text += piece.text;
      } else {
        texts.at(piece.prompt * stream.sequences() + piece.sequence) = std::move(piece);
      }
    }
    for (const Completion& made : texts) {
      print_line(in_pieces ? "" : line_of(made));
    }
    warn_once_of_each(warnings);  // not sooner, in the middle of a line
    return texts.empty() ? "" : texts.front().text;
  }

  std::string line_of(const Completion& made) const {
    if (has_details()) {
      return completion_as_json(made, flags_.writing.logprobs.has_value());
    }
    return flags_.json ? text_as_json(made.text) : made.text;
  }

  bool has_details() const { return flags_.details || flags_.writing.logprobs; }

  const FolderFlags& flags_;
  const nlohmann::json& description_;
  Pretrained model_;
};

/// There is nothing to clean up, and what was printed has been flushed.
void exit_on_signals() {
  const auto leave = [](int number) { std::_Exit(128 + number); };
  if (std::signal(SIGINT, leave) == SIG_IGN) {  // as for a job in the background
    std::signal(SIGINT, SIG_IGN);
  }
  std::signal(SIGPIPE, leave);
}

/// For a template that the engine cannot follow, its advice is to a programmer.
std::string for_a_shell(std::string_view message) {
  const size_t advice = message.rfind("lay out the conversation");
  return advice == message.npos ? std::string(message)
                                : fmt::format("{}{}", message.substr(0, advice), kUsePython);
}

}  // namespace

int run_folder(std::span<char* const> words) {
  exit_on_signals();
  return exit_code_of("symtrace-run", [&] {
    const FolderFlags flags = parse_folder_flags(words);
    if (flags.help) {
      print_result(folder_help());
      return kDone;
    }
    try {
      const auto description = nlohmann::json::parse(Pretrained::describe(flags.folder));
      refuse_what_cannot_run(flags, description);
      Command(flags, description).run();
    } catch (const RuntimeError& error) {
      throw BadInput("{}", for_a_shell(error.what()));
    }
    return kDone;
  });
}

}  // namespace symtrace
