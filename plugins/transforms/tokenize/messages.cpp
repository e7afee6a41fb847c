#include "messages.hpp"

namespace trainyard {
namespace {

using tokens::Message;

// ShareGPT's spellings too.
Message message_in(const Field& field) {
  static const std::map<std::string, Message::Role> roles{{"system", Message::Role::system},
                                                          {"user", Message::Role::user},
                                                          {"human", Message::Role::user},
                                                          {"assistant", Message::Role::assistant},
                                                          {"gpt", Message::Role::assistant}};
  const NestedFields* nested = field.is_object() ? field.object().as<NestedFields>() : nullptr;
  const auto text = [&](const char* key, const char* other) {
    const Field* value =
        nested == nullptr ? nullptr
                          : nested->fields.find(nested->fields.find(key) != nullptr ? key : other);
    if (value == nullptr || !value->is_text())
      throw Error("expected an object with text in 'role' and 'content', got ", field.summary());
    return value->text();
  };
  std::string role = text("role", "from");
  for (char& c : role) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (!roles.contains(role))
    throw Error("its role is '", role, "', and not system, user or assistant");
  return {roles.at(role), text("content", "value")};
}

}  // namespace

std::vector<Message> messages_in(const Fields& in) {
  std::vector<Message> messages;
  if (const Field* list = in.find("messages")) {
    if (!list->is_list()) throw Error("'messages' should be a list, but is ", list->summary());
    for (const Field& field : list->list()) {
      try {
        messages.push_back(message_in(field));
      } catch (const Error& error) {
        throw Error("message ", messages.size() + 1, ": ", error.what());
      }
    }
  } else if (in.find("prompt") != nullptr && in.find("completion") != nullptr) {
    messages = {{Message::Role::user, in.at("prompt").text()},
                {Message::Role::assistant, in.at("completion").text()}};
  } else {
    throw Error(
        R"(it has no 'messages', nor 'prompt' and 'completion'; name its columns, as in: in = { messages = "conversations" })");
  }
  const Field* system = in.find("system");
  if (system != nullptr && !system->text().empty() &&
      (messages.empty() || messages.front().role != Message::Role::system)) {
    messages.insert(messages.begin(), {Message::Role::system, system->text()});
  }
  return messages;
}

std::int64_t special_id(const tokens::Tokenizer& tokenizer, const char* option,
                        const std::string& token) {
  const std::vector<std::int64_t> ids =
      tokenizer.encode(tokens::Text().add(token, tokens::kTrusted)).ids;
  if (ids.size() == 1 && tokenizer.find_special(token)) return ids.front();
  throw OptionError(option, "the tokenizer has no special token ", token,
                    "; name it in `added_tokens`, and let the model's vocabulary grow");
}

}  // namespace trainyard
