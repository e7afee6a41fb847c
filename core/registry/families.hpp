// Finds and reads the descriptions of model families. Only plugins know what they mean.
#pragma once

#include "config/faults.hpp"
#include "trainyard/published.hpp"

namespace trainyard::host {

class FamilyFiles final : public Families {
 public:
  /// Adds FOLDER/families to the places to look in. Of two files with one name, the first counts.
  void search(const fs::path& folder) { folders_.push_back(folder / "families"); }
  const Value& descriptions() override;

 private:
  std::vector<fs::path> folders_;
  Value descriptions_;
};

}  // namespace trainyard::host
