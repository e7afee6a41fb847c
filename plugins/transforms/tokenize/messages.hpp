// Conversations as datasets give them.
#pragma once

#include "../../common/tokens/chat.hpp"
#include "targets.hpp"

namespace trainyard {

struct ChatOptions : TargetOptions {
  tokens::ChatTemplate format;

  template <class Options>
  static void describe(Spec<Options>& spec) {
    spec.optional_input("messages",
                        "A list of objects with role and content, or with from and value.");
    spec.optional_input("prompt", "In place of `messages`: the user's text.");
    spec.optional_input("completion", "With `prompt`: the answer.");
    spec.optional_input("system", "The system message, unless `messages` starts with one.");
    TargetOptions::describe(spec);
    describe_template(spec, &Options::format);
  }

  template <class Options, class Member>
  static void describe_template(Spec<Options>& spec, Member member) {
    spec.option("template", member, "How messages are spelt; configs/templates has the usual ones.")
        .required();
  }
};

/// Those of the list `messages` come last, one for one.
std::vector<tokens::Message> messages_in(const Fields& in);

/// The id of a special token. Throws OptionError if there is none.
std::int64_t special_id(const tokens::Tokenizer& tokenizer, const char* option,
                        const std::string& token);

}  // namespace trainyard
