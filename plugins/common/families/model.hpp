// The base of the models that load published families, and are exported as them.
#pragma once

#include <trainyard/layers/network.hpp>

#include "tensor_map.hpp"

namespace trainyard::families {

/// Declares the option `family`.
template <class Options>
void offer_family(Spec<Options>& spec) {
  spec.option("family", &Options::family,
              "The published architecture that it has, from the table of supported models. By "
              "default the config beside its `weights` says which.")
      .incidental()
      .since("0.2");
}

/// Reads a model's source. A config key that is not understood is an error, except in the families
/// that release 0.1 loaded, or with `is_released`, where it gets a warning.
struct Reading {
  Reading() = default;
  Reading(const Kind& kind, const Value& given, ModelSource& source, bool is_released = false);

  /// None without a config and without the option `family`.
  std::optional<Family> family;
  Value options = Value::table();
  /// If the weights are a run's, which is not so in those families: that run's pipeline, and the
  /// model's table in it. The options are then that model's, except for `classes`.
  Value pipeline;
  Value trained;
};

class Model : public layers::Network, public Importer, public Exporter {
 public:
  void* query(std::string_view name) override;
  Import import_from(const Names& names, const Value& config) override;
  void export_to(Folder& folder, const Request& request) override;

 protected:
  Model(const Kind& kind, const std::string& family, Context& context, layers::Renaming renaming,
        std::optional<layers::Lora> lora = {});

  /// The tensors that the rules of `family` are written for, with adapters merged.
  virtual NamedTensors tensors_for(const Family& /*family*/) { return published_tensors(); }
  /// Adds the files beside the config, or adds to the config.
  virtual void add_files(Folder& /*folder*/, const Request& /*request*/, const Family& /*family*/,
                         Value& /*config*/) {}

  const Family& family() const { return family_; }
  /// Its weights and statistics, for their names and the shapes that files give them.
  NamedTensors unpacked_layout();

  /// Those that a subclass's `export_to` writes.
  Names further_formats_;
  /// Globs of the heads' tensors. A source need not have them, and may have some that are not
  /// needed.
  Value heads_;
  /// The tensors that may have more rows than in a source.
  Names growing_;
  /// Further names under which a file may hold a tensor, each with the model's name for it.
  std::map<std::string, std::string> tied_;

 private:
  const Kind& kind_;
  Family family_;
};

/// A side file of JSON, or none if there is no such file.
Value read_json(ModelSource& source, const std::string& name);
std::string json_text(const Value& value);

}  // namespace trainyard::families
