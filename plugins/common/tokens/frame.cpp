#include "frame.hpp"

namespace trainyard::tokens {
namespace {

std::vector<Frame::Part> read_template(Json processor, const char* key, int texts) {
  std::vector<Frame::Part> parts;
  for (const Json piece : processor[key].get_array()) {
    if (Json text; piece["Sequence"].get(text) == simdjson::SUCCESS) {
      parts.push_back({0, entry<std::int64_t>(text, "type_id", 0),
                       text_entry(text, "id") == "B" ? texts - 1 : 0});
      continue;
    }
    const Json token = piece["SpecialToken"];
    for (const Json id : processor["special_tokens"][text_entry(token, "id")]["ids"].get_array())
      parts.push_back({id.get_int64(), entry<std::int64_t>(token, "type_id", 0)});
  }
  return parts;
}

}  // namespace

Frame Frame::read(Json root) {
  Frame frame;
  for_each_component(root, "post_processor", "processors", [&](const std::string& type, Json own) {
    if (type == "TemplateProcessing") {
      frame.single = read_template(own, "single", 1);
      if (own["pair"].error() == simdjson::SUCCESS) frame.pair = read_template(own, "pair", 2);
    } else if (type == "BertProcessing" || type == "RobertaProcessing") {
      const std::int64_t first = own["cls"].at(1).get_int64(), last = own["sep"].at(1).get_int64();
      frame.single = frame.pair = {{first}, {.text = 0}, {last}};
      const std::int64_t segment = type == "BertProcessing" ? 1 : 0;
      if (segment == 0) frame.pair.push_back({last});
      frame.pair.insert(frame.pair.end(), {{0, segment, 1}, {last, segment}});
    } else if (type != "ByteLevel") {  // That one only moves offsets.
      refuse("post_processor", type);
    }
  });
  return frame;
}

}  // namespace trainyard::tokens
