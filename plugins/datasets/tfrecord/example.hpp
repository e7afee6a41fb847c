// TensorFlow's messages Example and TensorProto. Each function throws Error on a malformed one.
#pragma once

#include "../../common/shards/shards.hpp"

namespace trainyard::tfrecord {

/// Numbers, as int64 or float32 [count]; or else strings of bytes.
struct Feature {
  at::Tensor numbers;
  std::vector<std::string_view> strings;
};

std::map<std::string, Feature> parse_example(std::string_view message);
/// What tf.io.serialize_tensor wrote.
at::Tensor parse_tensor(std::string_view message);

/// One part for each record, with its header and checksums.
shards::Samples scan_records(const InputFile& file);

}  // namespace trainyard::tfrecord
