#include "runtime/tasks/encoders/request.h"

#include "runtime/tasks/base/failure.h"

namespace symtrace::tasks {

std::vector<std::string> EncoderRequest::sentences(std::string_view usual_template) const {
  constexpr std::string_view kGap = "{}";
  const std::string_view form = label_template.value_or(usual_template);
  const size_t gap = form.find(kGap);
  if (gap == form.npos || gap != form.rfind(kGap)) {
    refuse("hypothesis_template: got '{}', expected a text with {} once, for the label", form,
           kGap);
  }
  std::vector<std::string> made;
  for (const std::string& label : labels) {
    made.push_back(std::string(form).replace(gap, kGap.size(), label));
  }
  return made;
}

}  // namespace symtrace::tasks
