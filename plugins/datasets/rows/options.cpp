#include "options.hpp"

namespace trainyard::rows {
namespace {

using O = Options;

void describe_inputs(Spec<O>& spec) {
  spec.option("texts", &O::texts,
              "Fields of text, each with its column, as in { text = \"review\" }.");
  spec.option("pair", &O::pair,
              "Two columns of texts that belong together, which become the fields `first` and "
              "`second`. With [], it finds them itself. New data needs only one.");
  spec.option(
          "features", &O::features,
          "The columns that make up the field `features`, or \"*\" for all that have no other use.")
      .min_length(1);
  spec.option("ignore", &O::ignore, "Columns that \"*\" leaves out.");
  spec.option("categorical", &O::categorical,
              "Features that are categories although they look like numbers, such as postcodes.");
  spec.option("max_categories", &O::max_categories,
              "A feature with more categories keeps only this many of the commonest.")
      .at_least(1);
  spec.option(
      "columns", &O::columns,
      "Columns that become fields of their own names, without any scaling. Without `texts`, "
      "`pair`, `features` and `target`, they are by default those that the pipeline uses.");
  spec.check([](const O& o) {
    if (o.pair && !o.pair->empty() && o.pair->size() != 2)
      throw OptionError("pair", "name two columns, or none to have them found");
  });
}

void describe_target(Spec<O>& spec) {
  spec.option("target", &O::target,
              "The column to predict, which becomes `label`. Several columns of yes or no are "
              "several labels.");
  spec.option("task", &O::task,
              "With auto, words and up to 20 distinct whole numbers are classes, and other numbers "
              "are values to predict.")
      .one_of({"auto", "classification", "regression"});
  spec.option(
      "separator", &O::separator,
      "What divides several labels in one cell. By default it is the bar, semicolon or comma "
      "that the cells show. With \"\", each cell is one class.");
  ClassOptions::describe(spec);
}

}  // namespace

void describe(Spec<Options>& spec) {
  spec.doc(
      "The rows of CSV, TSV, JSON, JSON Lines or Parquet files, with one type for each column. It "
      "prepares texts, features and a target for a model.");
  spec.promise(Promise::reads_stores);
  spec.any_output();
  spec.output("features",
              "float32 [features]: numbers with a mean of 0 and a deviation of 1 over the training "
              "rows, and a 0 or 1 for each category.");
  spec.output("label",
              "int64 for a class, float32 [classes] for several labels, and float32 for a value.");
  spec.output("scaled_label", "For a value: float32, with a mean of 0 and a deviation of 1.");
  spec.output("exact_label", "For a value: the same as `label`, in float64.");
  spec.output("pair_keys", "With `pair`: int64 [2], which are equal for equal texts.");
  spec.output("place", "Text: the file and line.");
  spec.option("files", &O::files,
              "Files, folders of them, or patterns. They may be compressed with gzip or zstd.")
      .required()
      .min_length(1);
  PartOptions::describe(spec);
  describe_inputs(spec);
  describe_target(spec);
  tables::Dialect::describe(spec);
  tables::Spelling::describe(spec);
}

}  // namespace trainyard::rows
