#include "../../common/tokens/chat.hpp"
#include "targets.hpp"

namespace trainyard {
namespace {

using tokens::Message;

class Tokenize final : public Transform {
 public:
  struct Options : TargetOptions {
    bool eos = true;
  };

  static void describe(Spec<Options>& spec) {
    spec.doc("Turns a text into tokens, all of which are to be learnt.");
    spec.input("text", "Text.");
    TargetOptions::describe(spec);
    spec.option("eos", &Options::eos,
                "End it with the tokenizer's end-of-text token, if it has one.");
  }

  Tokenize(const Options& options, Context& context)
      : tokenizer_(options, context),
        targets_(options, context),
        eos_(options.eos ? tokenizer_.id_of(tokenizer_.eos()) : std::nullopt) {}

  Fields apply(const Fields& in, Random& /*random*/) const override {
    tokens::Encoding row{tokenizer_.encode_document(in.at("text").text())};
    if (eos_ && (row.ids.empty() || row.ids.back() != *eos_)) row.ids.push_back(*eos_);
    row.targets.resize(row.ids.size(), true);
    return targets_.fields_of(row, in);
  }

 private:
  tokens::Tokenizer tokenizer_;
  Targets targets_;
  std::optional<std::int64_t> eos_;
};

// ShareGPT's spellings too.
Message message_in(const Field& field) {
  static const std::map<std::string, Message::Role> roles{{"system", Message::Role::system},
                                                          {"user", Message::Role::user},
                                                          {"human", Message::Role::user},
                                                          {"assistant", Message::Role::assistant},
                                                          {"gpt", Message::Role::assistant}};
  const Record* record = field.is_object() ? field.object().as<Record>() : nullptr;
  const auto text = [&](const char* key, const char* other) {
    const Field* value =
        record == nullptr ? nullptr
                          : record->fields.find(record->fields.find(key) != nullptr ? key : other);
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

class Conversation final : public Transform {
 public:
  struct Options : TargetOptions {
    tokens::ChatTemplate format;
  };

  static void describe(Spec<Options>& spec) {
    spec.doc("Turns a conversation into tokens, of which only the answers are to be learnt.");
    spec.optional_input("messages",
                        "A list of objects with role and content, or with from and value.");
    spec.optional_input("prompt", "In place of `messages`: the user's text.");
    spec.optional_input("completion", "With `prompt`: the answer.");
    spec.optional_input("system", "The system message, unless `messages` starts with one.");
    TargetOptions::describe(spec);
    spec.option("template", &Options::format,
                "How messages are spelt; configs/templates has the usual ones.")
        .required();
  }

  Conversation(const Options& options, Context& context)
      : tokenizer_(options, context),
        chat_(options.format, tokenizer_),
        targets_(options, context) {}

  Fields apply(const Fields& in, Random& /*random*/) const override {
    return targets_.fields_of(tokenizer_.encode(chat_.render(messages_in(in))), in);
  }

 private:
  static std::vector<Message> messages_in(const Fields& in) {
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

  tokens::Tokenizer tokenizer_;
  tokens::Chat chat_;
  Targets targets_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(transform, tokenize, trainyard::Tokenize)
TRAINYARD_EXPORT(transform, conversation, trainyard::Conversation)
