// A conversation, read from a row in any of the forms that people keep them in.
#pragma once

#include <trainyard/trainyard.hpp>

namespace trainyard::chat {

using Names = std::vector<std::string>;

struct Message {
  /// system, developer, user, assistant or tool.
  std::string role;
  std::string content;
  std::string reasoning;
  /// A list in OpenAI's form, but with each call's arguments as a table.
  Value tool_calls;
  /// The message's other keys, which a template may read.
  Value others;
  bool is_learnt = true;
  /// The model wrote it, so the special tokens that it spells are meant.
  bool is_trusted = false;
};

struct Dialogue {
  std::vector<Message> messages;
  /// A list in OpenAI's form, or none.
  Value tools;
  /// What the row holds beside these, each as a warning would name it.
  Names lost;
};

/// `row` has the columns. Messages from a list come last, one for one. With `side`, which is
/// "chosen" or "rejected", it reads that answer of a pair, and nothing before it is learnt.
Dialogue read_dialogue(const Fields& row, const std::string& side = "");

/// From a list of functions, with or without OpenAI's wrapping, or from its JSON.
Value read_tools(const Value& given);

/// Without the white space around it.
std::string trimmed(const std::string& text);

}  // namespace trainyard::chat
