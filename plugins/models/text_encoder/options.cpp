#include "options.hpp"

#include "../../common/tokens/published.hpp"

namespace trainyard::text_encoder {
namespace {

using O = Options;

void describe_backbone(Spec<Options>& spec) {
  families::offer_family(spec);
  spec.option("vocab_size", &O::vocab_size, "The number of tokens.").fact("vocab_size").at_least(1);
  tokens::offer_added_tokens(spec);
  spec.option("width", &O::width, "The number of channels in each token's embedding.").at_least(1);
  spec.option("depth", &O::depth, "The number of layers.").at_least(1);
  spec.option("heads", &O::heads, "The number of attention heads in each layer.").at_least(1);
  spec.option("mlp_width", &O::mlp_width, "The MLPs' hidden width. By default 4 times `width`.")
      .at_least(1);
  spec.option("activation", &O::activation, "The MLPs' activation.").one_of(layers::activations());
  spec.option(
          "norms", &O::norms,
          "Layer norms follow the embeddings and each sum, as in BERT; or they come before each "
          "branch and at the end, as in CLIP.")
      .one_of({"after_sum", "before"});
  spec.option("norm_eps", &O::norm_eps, "The epsilon of the norms.").above(0);
  spec.option("max_positions", &O::max_positions, "The rows of the table of positions.")
      .at_least(1);
  spec.option("first_position", &O::first_position, "The row that a text's first token takes.")
      .at_least(0);
  spec.option("segments", &O::segments, "The number of token types, or 0.").at_least(0);
  spec.option("pad_id", &O::pad_id, "The padding token.").at_least(0);
  spec.option("causal", &O::causal, "A token sees only those before it, as in CLIP.");
  spec.option("fills_rows", &O::fills_rows,
              "Fills each row up to `max_positions` with padding tokens, which are seen like any "
              "others. SigLIP was trained so.");
  spec.option("dropout", &O::dropout,
              "The dropout rate of the embeddings and each branch's output.")
      .at_least(0)
      .below(1);
  spec.option("attention_dropout", &O::attention_dropout,
              "The dropout rate of the attention weights.")
      .at_least(0)
      .below(1);
  spec.option("init_std", &O::init_std, "The standard deviation of the initial weights.").above(0);
  layers::Lora::offer(spec);
  spec.check([](const O& o) {
    if (o.width % o.heads != 0)
      throw OptionError("heads", "the width ", o.width, " is no multiple of ", o.heads,
                        "; change one");
    if (o.first_position >= o.max_positions)
      throw OptionError("first_position", "it must be below max_positions (", o.max_positions, ")");
    if (o.pad_id >= o.vocab_size || (o.fills_rows && !o.pad_id))
      throw OptionError("pad_id", "expected an id below vocab_size (", o.vocab_size, ")");
  });
}

void describe_heads(Spec<Options>& spec) {
  spec.option(
          "head", &O::head,
          "A classifier of whole texts, or of each token. By default the source's, if it has one.")
      .one_of({"none", "sequence", "token"});
  spec.option("classes", &O::classes, "The number of logits. Unless `head` is given, the source's.")
      .fact("classes")
      .at_least(0);
  spec.option("class_names", &O::class_names,
              "Their names in an export, if the training set gives none. Unless `head` is given, "
              "the source's.")
      .incidental();
  spec.option(
          "head_config", &O::head_config,
          "Further keys for an export's config, which tell other libraries how to read the logits.")
      .incidental();
  spec.option("head_layer", &O::head_layer,
              "What the first token passes on its way to the classifier of texts: the pooler, or a "
              "matrix of the head's own with this activation.")
      .one_of({"pooler", "tanh", "relu"});
  spec.option("head_dropout", &O::head_dropout,
              "The classifier's dropout rate. By default `dropout`.")
      .at_least(0)
      .below(1);
  spec.option("pooler", &O::pooler,
              "Keeps BERT's pooler, a matrix and tanh, even if nothing reads it.");
  spec.option("pooling", &O::pooling,
              "How `embedding` comes from the tokens. By default as the source's files of "
              "sentence-transformers say. \"end\" takes the first token with `end_id`.")
      .one_of({"mean", "first", "last", "max", "mean_sqrt_len", "weighted_mean", "pooler", "end"});
  spec.option("end_id", &O::end_id, "For that pooling. By default the row's highest id.")
      .at_least(0);
  spec.option("projection", &O::projection, "A matrix takes `embedding` to this width.")
      .at_least(1);
  spec.option("projection_bias", &O::projection_bias, "Whether that matrix has a bias.");
  spec.option("normalize", &O::normalize, "Scales each `embedding` to a length of 1.");
  spec.option(
          "contrast", &O::contrast,
          "Adds the learned `scale` of CLIP's softmax loss, or the `scale` and `bias` of SigLIP's "
          "sigmoid loss.")
      .one_of({"none", "softmax", "sigmoid"});
  spec.check([](const O& o) {
    if (o.head != "none" && o.classes == 0)
      throw OptionError("classes", "the head needs at least one");
    if (!o.class_names.empty() && std::ssize(o.class_names) != o.classes)
      throw OptionError("class_names", "there are ", o.class_names.size(), " for ", o.classes,
                        " classes");
  });
}

void complete(Value& options) {
  if (options["mlp_width"].is_none()) options.set("mlp_width", 4 * options["width"].as_integer());
}

}  // namespace

void describe(Spec<Options>& spec) {
  spec.doc(
      "A text encoder of any supported family, such as BERT, with an optional classifier. It "
      "learns "
      "its family from the config beside its `weights`.");
  spec.promise(Promise::capturable);
  spec.input("ids", "int64 [N, T], as the transform `encode` makes them.");
  spec.input("mask", "[N, T], false on padding, as the collator `pad` makes it.");
  spec.optional_input("segments",
                      "int64 [N, T]: the token types of a pair of texts. By default 0.");
  spec.output("hidden", "[N, T, width], with zeros on the padding.");
  spec.output("embedding", "[N, width], or [N, projection]: one vector for each text.");
  spec.output("logits",
              "[N, classes]; or for tokens [N, classes, T], as the losses and metrics take them.");
  spec.output("scale", "With `contrast`: the scalar that multiplies cosine similarities.");
  spec.output("bias", "With the sigmoid `contrast`: the scalar that is then added.");
  describe_backbone(spec);
  describe_heads(spec);
  spec.example(
      "options = { vocab_size = 9, width = 8, depth = 2, heads = 2, head = 'sequence', classes = 3 "
      "}\n"
      "inputs = { ids = [[1, 2, 3], [8, 4, 0]], mask = [[1, 1, 1], [1, 1, 0]] }");
}

const families::Kind& kind() {
  static const families::Kind kind{
      "text_encoder",
      [] { return families::schema_of(describe); },
      nullptr,
      complete,
      {"family", "added_tokens", "lora", "init_std", "dropout", "head_dropout", "pooler", "pooling",
       "normalize", "contrast", "class_names", "head_config"}};
  return kind;
}

}  // namespace trainyard::text_encoder
