#include "compiler/frontend/pt2/node_limit.h"

#include "compiler/support/error.h"

namespace symtrace {
namespace {

constexpr int64_t kMostNodes = 1'000'000;

/// Follows only strings and brackets, in text that comes in pieces.
class NodeCounter {
 public:
  void read(std::string_view piece) {
    for (const char* at = piece.begin(); at != piece.end(); ++at) {
      if (in_string_) {
        at = read_string(at, piece.end());
      } else {
        read_structure(*at);
      }
    }
  }

 private:
  static constexpr std::string_view kKey = "nodes";
  static constexpr size_t kDeepest = 1000;  // the parser refuses less
  static constexpr int64_t kNoNodes = -1;

  /// Gives the last letter that it took.
  const char* read_string(const char* at, const char* end) {
    for (; at != end; ++at) {
      if (is_escaped_ || *at == '\\') {
        is_escaped_ = !is_escaped_;
      } else if (*at == '"') {
        in_string_ = false;
        return at;
      }
      matched_ = matched_ < kKey.size() && *at == kKey[matched_] ? matched_ + 1 : SIZE_MAX;
    }
    return end - 1;
  }

  void read_structure(char letter) {
    if (letter == '"') {
      in_string_ = true;
      matched_ = 0;
    } else if (letter == '[' || letter == '{') {
      depth_ = std::min(depth_ + 1, kDeepest - 1);
      counts_[depth_] = letter == '[' && matched_ == kKey.size() ? 1 : kNoNodes;
      matched_ = 0;
    } else if (letter == ']' || letter == '}') {
      depth_ -= depth_ > 0 ? 1 : 0;
    } else if (letter == ',' && counts_[depth_] != kNoNodes && ++counts_[depth_] > kMostNodes) {
      throw Unsupported("the graph has more than {0} nodes, and the limit is {0}", kMostNodes);
    }
  }

  bool in_string_ = false;
  bool is_escaped_ = false;
  /// How much of the key the latest string has spelled, or SIZE_MAX if it is another.
  size_t matched_ = 0;
  size_t depth_ = 0;
  int64_t counts_[kDeepest] = {kNoNodes};
};

}  // namespace

void check_node_count(const ZipArchive& zip, const std::string& entry) {
  NodeCounter counter;
  zip.skim(entry, [&](std::string_view piece) { counter.read(piece); });
}

}  // namespace symtrace
