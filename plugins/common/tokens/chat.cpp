#include "chat.hpp"

namespace trainyard::tokens {
namespace {

constexpr std::string_view kContent = "{content}";
constexpr std::string_view kSystem = "{system}";

// Adds `format`, with the two placeholders filled in.
void fill(Text& text, std::string_view format, const std::string& content,
          const Text& system = {}) {
  while (true) {
    const std::size_t at = std::min(format.find(kContent), format.find(kSystem));
    text.add(format.substr(0, at), kTrusted);
    if (at == std::string_view::npos) return;
    const bool is_content = format.substr(at).starts_with(kContent);
    is_content ? text.add(content, 0) : text.add(system.view());
    format.remove_prefix(at + (is_content ? kContent : kSystem).size());
  }
}

}  // namespace

std::string trimmed(const std::string& text) {
  constexpr const char* kSpace = " \t\n\r\f\v";
  const std::size_t end = text.find_last_not_of(kSpace) + 1;
  return text.substr(0, end).erase(0, text.find_first_not_of(kSpace));
}

void ChatTemplate::describe(Spec<ChatTemplate>& spec) {
  using T = ChatTemplate;
  spec.option("start", &T::start, "Comes before everything.");
  spec.option("system", &T::system, "A system message, around {content}.");
  spec.option("default_system", &T::default_system,
              "The content of one for conversations without.");
  spec.option("user", &T::user,
              "A user's message. If it holds {system}, the system message goes there.")
      .required();
  spec.option("assistant", &T::assistant, "An answer.").required();
  spec.option("tokens", &T::tokens, "Parts of these texts that must be special tokens.");
  spec.option("trim", &T::trim, "Drop the white space around each message.");
}

Chat::Chat(ChatTemplate format, const Tokenizer& tokenizer)
    : format_(std::move(format)), tokenizer_(tokenizer) {
  for (std::string* text : {&format_.start, &format_.system, &format_.user, &format_.assistant}) {
    if (text != &format_.start && text->find(kContent) == std::string::npos)
      throw OptionError("template", Value(*text).str(), " lacks {content}");
    for (const auto& [name, token] :
         {std::pair("{bos}", tokenizer.bos()), {"{eos}", tokenizer.eos()}}) {
      for (std::size_t at = 0; (at = text->find(name, at)) != std::string::npos;
           at += token.size()) {
        if (token.empty())
          throw OptionError("template", "the tokenizer names no token for ", name,
                            "; spell it out in the template");
        text->replace(at, std::strlen(name), token);
      }
    }
  }
  for (const std::string& token : format_.tokens) {
    if (tokenizer.encode(Text().add(token, kTrusted)).ids.size() == 1) continue;
    throw OptionError("template", "the tokenizer has no token ", token,
                      "; use the model's own template, or name it in `added_tokens` and let the "
                      "model's vocabulary grow");
  }
  const std::size_t at = format_.assistant.find(kContent);
  before_answer_ = format_.assistant.substr(0, at);
  const std::string after = format_.assistant.substr(at + kContent.size());
  const auto ending = tokenizer.find_special(after);
  answer_end_ = after.substr(0, ending ? ending->second : after.size());
  after_answer_ = after.substr(answer_end_.size());
}

Text Chat::render(const std::vector<Message>& messages) const {
  Text text;
  text.add(format_.start, kTrusted);
  Text waiting;  // A system message, for the next user's.
  Text& system = format_.user.find(kSystem) != std::string::npos ? waiting : text;
  if (!format_.default_system.empty() &&
      (messages.empty() || messages.front().role != Message::Role::system))
    fill(system, format_.system, format_.default_system);
  for (const auto& [role, given] : messages) {
    const std::string content = format_.trim ? trimmed(given) : given;
    if (role == Message::Role::system) fill(system, format_.system, content);
    if (role == Message::Role::user) fill(text, format_.user, content, std::exchange(waiting, {}));
    if (role != Message::Role::assistant) continue;
    if (!waiting.bytes.empty())
      throw Error("this template needs a user's message after a system message");
    text.add(before_answer_, kTrusted)
        .add(content, kTarget)
        .add(answer_end_, kTrusted | kTarget)
        .add(after_answer_, kTrusted);
  }
  return text;
}

// A space before the answer is part of its first token.
Text Chat::render_prompt(const std::vector<Message>& messages) const {
  return render(messages).add(before_answer_.substr(0, before_answer_.find_last_not_of(' ') + 1),
                              kTrusted);
}

std::optional<std::int64_t> Chat::stop() const {
  const auto ending = tokenizer_.find_special(answer_end_);
  return ending ? tokenizer_.id_of(answer_end_.substr(ending->first)) : std::nullopt;
}

}  // namespace trainyard::tokens
