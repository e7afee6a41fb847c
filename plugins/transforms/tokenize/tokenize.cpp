#include "messages.hpp"

namespace trainyard {
namespace {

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

class Conversation final : public Transform {
 public:
  using Options = ChatOptions;

  static void describe(Spec<Options>& spec) {
    spec.doc("Turns a conversation into tokens, of which only the answers are to be learnt.");
    Options::describe(spec);
    spec.example(
        R"(options = { tokenizer = "builtin:bytes", template = { user = "{content}:", assistant = "{content}{eos}" } }
inputs = { prompt = "Hi", completion = "Hello" })");
  }

  Conversation(const Options& options, Context& context)
      : tokenizer_(options, context),
        chat_(options.format, tokenizer_),
        targets_(options, context) {}

  Fields apply(const Fields& in, Random& /*random*/) const override {
    return targets_.fields_of(tokenizer_.encode(chat_.render(messages_in(in))), in);
  }

 private:
  tokens::Tokenizer tokenizer_;
  tokens::Chat chat_;
  Targets targets_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(transform, tokenize, trainyard::Tokenize)
TRAINYARD_EXPORT(transform, conversation, trainyard::Conversation)
