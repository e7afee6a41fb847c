// The numbers of fields are those of TensorBoard's event.proto, summary.proto and tensor.proto.
#include <trainyard/layers/sheet.hpp>

#include "../../common/records/framing.hpp"
#include "../../common/records/protobuf.hpp"
#include "../history.hpp"
#include "../matrix.hpp"

namespace trainyard {
namespace {

namespace fs = std::filesystem;
using protobuf::Writer;

constexpr std::string_view kPrefix = "events.out.tfevents.";

double now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// TensorBoard shows text as Markdown, in which an indented block stays as it is.
void put_text(Writer& entry, const std::string& text) {
  constexpr int kStringType = 7;
  std::string block = "    ";
  for (const char c : text) (block += c) += c == '\n' || c == '\r' ? "    " : "";
  entry.message(8, Writer().integer(1, kStringType).text(8, block));
  entry.message(9, Writer().message(1, Writer().text(1, "text")));
}

void put_image(Writer& entry, const std::string& png) {
  const auto side = [&](std::size_t at) {
    std::uint32_t value = 0;
    for (const char byte : png.substr(std::min(at, png.size()), 4))
      value = value << 8 | static_cast<std::uint8_t>(byte);
    return value;
  };
  entry.message(4, Writer().integer(1, side(20)).integer(2, side(16)).integer(3, 3).text(4, png));
}

void put_histogram(Writer& entry, const Value::List& edges, const Value::List& counts) {
  Writer histogram;
  std::array<double, 3> sums{};
  for (std::size_t i = 0; i < counts.size(); ++i) {
    const double middle = (edges.at(i).as_number() + edges.at(i + 1).as_number()) / 2;
    for (int power = 0; power < 3; ++power)
      sums.at(power) += counts[i].as_number() * std::pow(middle, power);
    histogram.real(6, edges[i + 1].as_number()).real(7, counts[i].as_number());
  }
  entry.message(5, histogram.real(1, edges.front().as_number())
                       .real(2, edges.back().as_number())
                       .real(3, sums[0])
                       .real(4, sums[1])
                       .real(5, sums[2]));
}

// From white to blue, by each cell's share of its row.
std::string heat_map(const Value::List& rows) {
  std::vector<double> counts;
  for (const Value& row : rows) {
    for (const Value& count : row.items()) counts.push_back(count.as_number());
  }
  const at::Tensor cells = at::tensor(counts).view({std::ssize(rows), -1});
  const at::Tensor shares = cells / cells.sum(1, true).clamp_min(1);
  const at::Tensor colours = 255 - shares * at::tensor({255, 141, 77}).view({3, 1, 1});
  const std::int64_t side = std::max<std::int64_t>(2, 384 / std::ssize(rows));
  return layers::encode_png(
      colours.round().to(at::kByte).repeat_interleave(side, 1).repeat_interleave(side, 2));
}

class TensorBoard final : public Logger {
 public:
  struct Options {};

  static void describe(Spec<Options>& spec) {
    spec.doc(
        "Writes numbers, histograms, confusion matrices, images, text and the pipeline to "
        "tensorboard/ in the run folder.");
  }

  // A resume may have cut records back, so each start writes one file that holds all of them anew.
  void start(const Value& run) override {
    if (!is_first_rank(run)) return;
    folder_ = run["folder"].as_text();
    const fs::path own = folder_ / "tensorboard";
    fs::create_directories(own);
    for (const auto& old : fs::directory_iterator(own)) {
      if (old.path().filename().string().starts_with(kPrefix)) fs::remove(old);
    }
    file_.restart(own / c10::str(kPrefix, std::to_string(now()), ".trainyard"));
    file_.add(records::framed(Writer().real(1, now()).text(3, "brain.Event:2").bytes()));
    // The start of a session at step 0 makes a running TensorBoard forget the old file.
    file_.add(records::framed(Writer().real(1, now()).message(7, Writer().integer(1, 1)).bytes()));
    log(Value::table({{"step", 0}, {"pipeline", to_json(run["pipeline"], 2)}}));
    replay(folder_, run["history"].as_integer(),
           [&](const Value& record) { return log(record), true; });
  }

  void log(const Value& record) override {
    if (folder_.empty()) return;
    Writer summary;
    for (const auto& [key, value] : record.entries()) {
      Writer entry;
      if (value.is_number() && key != "step") {
        entry.real(2, static_cast<float>(value.as_number()));
      } else if (value.is_text()) {
        put_text(entry, value.as_text());
      } else if (value["image"].is_text() && exists(folder_ / value["image"].as_text())) {
        put_image(entry, read_bytes(folder_ / value["image"].as_text(), SIZE_MAX));
      } else if (!value["counts"].items().empty()) {
        put_histogram(entry, value["edges"].items(), value["counts"].items());
      } else if (is_matrix(value)) {
        put_image(entry, heat_map(value["matrix"].items()));
        Writer counts;
        put_text(counts, matrix_as_text(value));
        summary.message(1, counts.text(1, key + "/counts"));
      } else {
        continue;
      }
      summary.message(1, entry.text(1, key));
    }
    file_.add(records::framed(Writer()
                                  .real(1, now())
                                  .integer(2, record["step"].as_integer())
                                  .message(5, summary)
                                  .bytes()));
  }

 private:
  fs::path folder_;
  GrowingFile file_;
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(logger, tensorboard, trainyard::TensorBoard)
