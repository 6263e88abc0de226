// Makes each of the tasks that read an input once. Each has a file of its name.
#pragma once

#include "runtime/tasks/folder/folder.h"

namespace symtrace::tasks {

std::shared_ptr<Task> open_embedding(const Folder& folder);
std::shared_ptr<Task> open_reranking(const Folder& folder);
std::shared_ptr<Task> open_text_classification(const Folder& folder);
std::shared_ptr<Task> open_token_classification(const Folder& folder);
std::shared_ptr<Task> open_masked_words(const Folder& folder);
std::shared_ptr<Task> open_image_classification(const Folder& folder);
std::shared_ptr<Task> open_image_features(const Folder& folder);
std::shared_ptr<Task> open_detection(const Folder& folder);
std::shared_ptr<Task> open_question_answering(const Folder& folder);
std::shared_ptr<Task> open_image_text(const Folder& folder);
std::shared_ptr<Task> open_depth(const Folder& folder);
std::shared_ptr<Task> open_segmentation(const Folder& folder);
std::shared_ptr<Task> open_ctc(const Folder& folder);

}  // namespace symtrace::tasks
