// Turns a conversation into text, by a template from the pipeline.
#pragma once

#include "tokenizer.hpp"

namespace trainyard::tokens {

/// Each text may hold {bos} and {eos}.
struct ChatTemplate {
  std::string start;
  std::string system = "{content}";
  std::string default_system;
  std::string user;
  std::string assistant;
  std::vector<std::string> tokens;
  bool trim = false;

  static void describe(Spec<ChatTemplate>& spec);
};

/// Without the white space around it.
std::string trimmed(const std::string& text);

struct Message {
  enum class Role : std::uint8_t { system, user, assistant };
  Role role;
  std::string content;
};

/// The messages' own text is never trusted.
class Chat {
 public:
  /// Throws OptionError if the tokenizer lacks a token that the template needs.
  Chat(ChatTemplate format, const Tokenizer& tokenizer);

  /// The targets are each answer, and what follows it up to and including the token that ends it.
  Text render(const std::vector<Message>& messages) const;
  /// The same, and then the start of an answer.
  Text render_prompt(const std::vector<Message>& messages) const;
  /// The token that ends an answer, if one does.
  std::optional<std::int64_t> stop() const;

 private:
  ChatTemplate format_;
  const Tokenizer& tokenizer_;
  std::string before_answer_;
  std::string answer_end_;
  std::string after_answer_;
};

}  // namespace trainyard::tokens
