// One target for each parser; $FUZZ_TARGET names it. Any input may be refused, but only with an
// Error, which is a message that was written for users. With $FUZZ_STRICT, none may be.
#include <sys/mman.h>
#include <unistd.h>

#include "common/arrays/npy.hpp"
#include "common/chat/chat.hpp"
#include "common/formulas/formulas.hpp"
#include "common/pictures/picture.hpp"
#include "common/tables/columns.hpp"
#include "common/tokens/tokenizer.hpp"
#include "config/document.hpp"
#include "config/interpolation.hpp"
#include "config/reader.hpp"
#include "datasets/idx/idx_file.hpp"
#include "datasets/tfrecord/example.hpp"
#include "datasets/webdataset/tar.hpp"
#include "registry/registry.hpp"
#include "trainyard/literals.hpp"

namespace trainyard {
namespace {

struct NoHost final : Context {
  const std::string& name() const override { return own_name; }
  at::Device device() const override { return at::kCPU; }
  std::int64_t seed() const override { return 0; }
  void log(Severity /*severity*/, const std::string& /*message*/) const override {}
  std::unique_ptr<Stage> create(Kind /*kind*/, const Value& /*table*/) override { std::abort(); }
  const Dataset& dataset(const std::string& /*name*/) override { std::abort(); }
  std::vector<Random> sample_randoms() const override { std::abort(); }
  Block declare_block(const Tensors& /*parameters*/) override { std::abort(); }
  Tensors block(Block /*block*/, const Tensors& /*inputs*/,
                std::function<Tensors(const Tensors&)> /*body*/) override {
    std::abort();
  }

  std::string own_name = "fuzz";
};

NoHost context;
std::map<std::string, const Checkpointer*> formats;

std::filesystem::path as_file(std::string_view bytes) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes.data(), bytes.size(), 0) != std::ssize(bytes))
    std::abort();
  return c10::str("/proc/self/fd/", file);
}

void read_tensors(const std::string& format, std::string_view bytes) {
  const auto reader = formats.at(format)->open(as_file(bytes));
  for (const TensorInfo& info : reader->list()) {
    double elements = 1;
    for (const std::int64_t side : info.shape) elements *= static_cast<double>(side);
    // The host reads only tensors of a shape that a model has.
    if (elements < 1e6 && reader->read(info.name).sizes() != at::IntArrayRef(info.shape))
      std::abort();
  }
}

void read_parts(std::string_view bytes, shards::Samples (*scan)(const InputFile&)) {
  const InputFile file(as_file(bytes));
  for (const auto& sample : scan(file)) {
    for (const shards::Part& part : sample) file.read(part.offset, part.size);
  }
}

// Checksums would keep a fuzzer out of the messages, so the first byte chooses what the rest is.
void read_tfrecord(std::string_view bytes) {
  if (bytes.starts_with('R')) return read_parts(bytes.substr(1), tfrecord::scan_records);
  for (const auto& entry : tfrecord::parse_example(bytes.substr(bytes.empty() ? 0 : 1))) {
    for (const std::string_view text : entry.second.strings) tfrecord::parse_tensor(text);
  }
}

// A text, a zero, and a tokenizer.json.
void tokenize(std::string_view bytes) {
  const std::size_t end = bytes.find('\0');
  const tokens::Tokenizer tokenizer({as_file(bytes.substr(end + 1)), {"<added>"}}, context);
  tokenizer.decode(tokenizer.encode_document(bytes.substr(0, end)), true);
}

// A small budget keeps a runaway loop from taking the fuzzer's time.
void render_jinja(std::string_view bytes) {
  static const Value messages =
      parse_json(R"([{"role": "user", "content": "Hi é"}, {"role": "assistant", "n": 1.5}])");
  jinja::Template(bytes).render({{"messages", chat::object_of(messages)}}, {.budget = 1 << 20});
}

// A row as JSON, by a template that leaves its answers to be found.
void render_row(std::string_view bytes) {
  static const tokens::Tokenizer tokenizer({"builtin:bytes"}, context);
  static const chat::Chat chat(
      {.template_file =
           as_file("{% for m in messages %}{{ m.role }}:{{ m.content | trim }}</s>{% endfor %}")},
      "builtin:bytes", tokenizer, context);
  const Value row = parse_json(bytes);
  Fields fields;
  for (const auto& [name, value] : row.entries())
    fields.set(name, value.is_text() ? Field(value.as_text())
                                     : exact_object({}, [own = value] { return own; }));
  chat::Names lost;
  tokenizer.encode(chat.render(chat::read_dialogue(fields), lost));
}

// A pipeline, a zero, and an overlay.
void interpolate(std::string_view bytes) {
  host::Faults faults;
  const std::size_t end = bytes.find('\0');
  Value tree = host::parse_toml({"base", std::string(bytes.substr(0, end))}, faults);
  host::merge(tree, host::parse_toml({"overlay", std::string(bytes.substr(end + 1))}, faults),
              faults);
  host::Interpolator(
      tree, [](const host::Names&, const Value&) { return std::nullopt; }, faults)
      .expand(tree)
      .str();
  faults.raise();
}

// As `check` reads it. Running it would test ATen, and could ask for any amount of memory.
void compile_formula(std::string_view bytes) {
  const formulas::Program program({{"result", {"value", std::string(bytes)}}});
}

const std::map<std::string, void (*)(std::string_view)> kTargets{
    {"conversation", render_row},
    {"csv",
     [](std::string_view bytes) {
       tables::Columns columns(
           tables::read_table(
               {as_file(bytes)},
               {.optional = {"path"}, .also = [](const std::string&) { return true; }}, {}),
           {});
       for (const tables::Cells& cells : columns.table.columns) columns.categories(cells);
     }},
    {"exif",
     [](std::string_view bytes) {
       if (const int turn = pictures::exif_orientation(bytes); turn < 1 || turn > 8) std::abort();
     }},
    {"formula", compile_formula},
    {"idx", [](std::string_view bytes) { idx::read_file(as_file(bytes)); }},
    {"interpolation", interpolate},
    {"jinja", render_jinja},
    {"npy", [](std::string_view bytes) { npy::decode(bytes); }},
    {"pickle", [](std::string_view bytes) { read_tensors("pytorch", bytes); }},
    {"picture",
     [](std::string_view bytes) {
       pictures::read_sample(as_file(bytes), {.max_pixels = 1 << 16}).tensor("image");
     }},
    {"safetensors", [](std::string_view bytes) { read_tensors("safetensors", bytes); }},
    {"tar", [](std::string_view bytes) { read_parts(bytes, webdataset::scan_tar); }},
    {"tfrecord", read_tfrecord},
    {"tokenizer", tokenize},
};

}  // namespace
}  // namespace trainyard

extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*words*/) {
  using namespace trainyard;
  static host::Registry registry({});
  for (const char* name : {"pytorch", "safetensors"})
    formats[name] = static_cast<Checkpointer*>(
        registry.get(Kind::checkpointer, name).entry->create(Value::table(), context));
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const auto target = trainyard::kTargets.at(std::getenv("FUZZ_TARGET"));
  static const bool strict = std::getenv("FUZZ_STRICT") != nullptr;
  try {
    target({data, size});
  } catch (const trainyard::Error&) {
    if (strict) throw;
  } catch (const trainyard::host::UsageError&) {
    if (strict) throw;
  }
  return 0;
}
