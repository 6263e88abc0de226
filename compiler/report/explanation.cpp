#include "compiler/report/explanation.h"

#include <algorithm>

#include "compiler/report/overview.h"
#include "compiler/support/text.h"
#include "compiler/trace/text.h"

namespace symtrace {
namespace {

constexpr size_t kScreenLines = 40;

size_t lines_in(std::string_view text) {
  return std::ranges::count(text, '\n');
}

/// The remarks of one pass.
struct Topic {
  std::string name;
  Remarks remarks;
};

/// The warnings aside.
std::vector<Topic> topics_of(const Remarks& remarks) {
  std::vector<Topic> topics;
  for (const Remark& remark : remarks) {
    if (remark.topic != kWarning) {
      const auto found = std::ranges::find(topics, remark.topic, &Topic::name);
      Topic& topic = found != topics.end() ? *found : topics.emplace_back(Topic{remark.topic});
      topic.remarks.push_back(remark);
    }
  }
  return topics;
}

std::string text_of(const Topic& topic) {
  return topic.name + "\n" + join(topic.remarks, "", [](const Remark& each) {
           return "  " + one_line(each.subject + (each.subject.empty() ? "" : ": ") + each.text) +
                  "\n";
         });
}

/// Those that say the same become one, as "layers.0.up and 11 others".
Remarks with_repeats_joined(const Remarks& remarks) {
  Remarks firsts;
  std::unordered_map<std::string, size_t> counts;
  for (const Remark& remark : remarks) {
    if (counts[remark.text]++ == 0) {
      firsts.push_back(remark);
    }
  }
  for (Remark& first : firsts) {
    const size_t others = counts[first.text] - 1;
    first.subject += others == 0 ? "" : " and " + counted(others, "other");
  }
  return firsts;
}

/// Shortens the longest topics until all have at most `lines`, or each has just one remark.
std::string fitted(std::vector<Topic> topics, size_t lines) {
  const auto needs_more = [&](size_t most_remarks) {
    size_t needed = 0;
    for (const Topic& topic : topics) {
      needed += 1 + std::min(topic.remarks.size(), most_remarks);
    }
    return needed > lines;
  };
  size_t most = lines;
  for (; most > 1 && needs_more(most); --most) {
    for (Topic& topic : topics) {
      if (topic.remarks.size() >= most) {
        topic.remarks = with_repeats_joined(topic.remarks);
      }
    }
  }
  for (Topic& topic : topics) {
    if (const size_t count = topic.remarks.size(); count > most) {
      topic.remarks.resize(most - 1);
      topic.remarks.push_back({.text = fmt::format("{} more", count - most + 1)});
    }
  }
  return join(topics, "", text_of);
}

std::string heading_of(const Program& program, size_t variant) {
  const Trace& trace = program.variants[variant];
  return program.variants.size() > 1 || !trace.preferences.empty()
             ? fmt::format("variant {}: {}\n", variant, one_line(describe_variant(trace)))
             : "";
}

std::string in_full(const EntryPoint& entry, const Plan& general) {
  std::string text = overview(general, /*is_whole=*/true);
  for (size_t variant = 0; variant < entry.histories.size(); ++variant) {
    const VariantHistory& history = entry.histories[variant];
    text += "\n" + heading_of(entry.program, variant) +
            join(topics_of(history.remarks), "", text_of) + "\n" + history.operators;
  }
  return text;
}

std::string in_short(const EntryPoint& entry, const Plan& general) {
  const std::string head = overview(general, /*is_whole=*/false) + "\n" +
                           heading_of(entry.program, entry.histories.size() - 1);
  const std::string foot = fmt::format(
      "\n--verbose adds every layer{}, and for each operator who runs it, which kernels lost, and "
      "where fusion ends\n",
      entry.histories.size() > 1 ? " and variant" : "");
  const size_t lines = kScreenLines - std::min(kScreenLines, lines_in(head + foot));
  return head + fitted(topics_of(entry.histories.back().remarks), lines) + foot;
}

}  // namespace

std::string explain(const EntryPoint& entry, const Plan& general, bool is_verbose) {
  const std::string whole = in_full(entry, general);
  return is_verbose || lines_in(whole) <= kScreenLines ? whole : in_short(entry, general);
}

}  // namespace symtrace
