// Loggers, checkpointers, communicators and stores.
#include <fcntl.h>

#include <trainyard/layers/sheet.hpp>
#include <trainyard/mesh.hpp>
#include <trainyard/store.hpp>

#include "tools/kit/trial.hpp"

namespace trainyard::cli::kit {
namespace {

NamedTensors read_all(const Checkpointer& format, const fs::path& file) {
  const std::unique_ptr<TensorReader> reader = format.open(file);
  NamedTensors tensors;
  for (const TensorInfo& info : reader->list()) {
    const at::Tensor tensor = tensors.emplace_back(info.name, reader->read(info.name)).second;
    require(tensor.scalar_type() == info.dtype && tensor.sizes() == info.shape &&
                tensor.is_contiguous(),
            "'", info.name, "' is not what `list` says");
  }
  std::ranges::sort(tensors, {}, &NamedTensors::value_type::first);
  return tensors;
}

bool refuses(const Checkpointer& format, const fs::path& file) {
  try {
    read_all(format, file);
  } catch (const std::exception&) {
    return true;
  }
  return false;
}

}  // namespace

void check_logger(Trial& trial) {
  const fs::path folder = Trial::scratch();
  make_folder(folder / "media");
  replace_file(folder / "media/a.png", layers::encode_png(at::zeros({3, 4, 4}, at::kByte)));
  const File metrics(folder / "metrics.jsonl", O_WRONLY | O_CREAT | O_TRUNC);
  for (const std::int64_t start : {0, 1}) {
    trial.check(start == 0 ? "records" : "resume");
    const Staged<Logger> staged = trial.create<Logger>();
    Logger& logger = staged.unguarded();
    logger.start(
        Value::table({{"name", "kit"},
                      {"folder", folder.string()},
                      {"step", start},
                      {"steps", 2},
                      {"steps_per_epoch", 1},
                      {"rank", 0},
                      {"ranks", 1},
                      {"history", fs::file_size(folder / "metrics.jsonl")},
                      {"pipeline", Value::table({{"run", Value::table({{"seed", 0}})}})}}));
    logger.progress(Value::table({{"step", start},
                                  {"epoch", 0.5},
                                  {"lr", 0.1},
                                  {"samples_per_second", 1.0},
                                  {"seconds_left", 1.0}}));
    const Value record =
        Value::table({{"step", start + 1},
                      {"epoch", 1.0},
                      {"lr", 0.1},
                      {"train/loss", 0.5},
                      {"grad_norm", NAN},
                      {"skipped_updates", 0},
                      {"time/data", 0.1},
                      {"time/step", 0.1},
                      {"time/samples_per_second", 1.0},
                      {"text/0", "=\"a\",\n<b>"},
                      {"image/a", Value::table({{"image", "media/a.png"}})},
                      {"array/a", Value::table({{"file", "media/a.png"}})},
                      {"val/classes/matrix",
                       parse_json(R"({"labels": ["a", "<b>"], "matrix": [[3, 1], [0, 0]]})")},
                      {"weights/a", Value::table({{"edges", Value::list({0.0, 1.0, 2.0})},
                                                  {"counts", Value::list({3, 4})}})}});
    metrics.write(to_json(record) + "\n");
    logger.log(record);
    logger.finish(Value::table({{"outcome", "finished"}}));
  }
}

void check_checkpointer(Trial& trial) {
  const Staged<Checkpointer> staged = trial.create<Checkpointer>();
  const Checkpointer& format = staged.unguarded();
  const fs::path file = Trial::scratch() / ("tensors" + format.suffix());
  if (format.suffix().empty()) {
    trial.check("reading");
    require(trial.example()["file"].is_text(),
            "it only reads, so the example needs file = \"PATH\"");
    const fs::path given = absolute_path(trial.example()["file"].as_text());
    require(format.can_open(given) && !read_all(format, given).empty(),
            "it cannot open the example's file, or finds no tensor in it");
    if (fs::is_directory(given)) return;
    replace_file(file, read_bytes(given, SIZE_MAX));
  } else {
    trial.check("round trip");
    const at::Tensor values = Random().normal({40, 3});
    const NamedTensors tensors{{"a.bfloat16", values.to(at::kBFloat16)},
                               {"a.bool", values > 0},
                               {"a.double", values.to(at::kDouble)},
                               {"a.empty", at::zeros({0, 3})},
                               {"a.half", values.to(at::kHalf)},
                               {"a.scalar", at::scalar_tensor(7, at::kLong)},
                               {"b.weight", values}};
    std::vector<TensorInfo> infos;
    for (const auto& [name, tensor] : tensors)
      infos.push_back({name, tensor.scalar_type(), tensor.sizes().vec()});
    const std::unique_ptr<TensorWriter> writer = format.create(file, infos);
    for (const auto& [name, tensor] : tensors) writer->write(name, tensor);
    writer->close();
    require(format.can_open(file), "`can_open` does not know its own file");
    require(digest_of(read_all(format, file)) == digest_of(tensors),
            "what it read differs from what it wrote, in names, types, shapes or bytes");
  }
  trial.check("damaged files");
  for (const std::uintmax_t size : {fs::file_size(file) - 50, std::uintmax_t{3}}) {
    fs::resize_file(file, std::min(size, fs::file_size(file) - 1));
    format.can_open(file);
    require(refuses(format, file),
            "it read a truncated file without a word; throw an Error that names it");
  }
}

void check_communicator(Trial& trial) {
  trial.check("collectives on one rank");
  const Staged<Communicator> staged = trial.create<Communicator>();
  Communicator& ranks = staged.unguarded();
  require(ranks.rank() == 0 && ranks.size() == 1, "a process on its own must be rank 0 of 1");
  for (const auto collective : {&Communicator::all_reduce, &Communicator::reduce_scatter,
                                &Communicator::all_gather, &Communicator::broadcast}) {
    for (const at::ScalarType dtype : {at::kFloat, at::kDouble, at::kLong}) {
      const at::Tensor values = at::arange(5, dtype).unsqueeze(0);
      const at::Tensor rows = values.clone();
      require((ranks.*collective)(rows)->wait(std::chrono::seconds(30)),
              "a collective did not end");
      require(rows.equal(values),
              "a collective changed its tensor, although there is no other rank");
    }
  }
  if (auto* subgroups = ranks.as<Subgroups>()) {
    trial.check("subgroups");
    const std::unique_ptr<Communicator> part = subgroups->subgroup(0);
    require(part && part->rank() == 0 && part->size() == 1, "its only subgroup must have one rank");
    part->close();
  }
  ranks.close();
}

void check_store(Trial& trial) {
  trial.check("round trip");
  require(trial.example()["folder"].is_text(),
          "the example needs folder = \"ADDRESS\", below which the kit may write");
  const Staged<Store> staged = trial.create<Store>();
  const Store& store = staged.unguarded();
  const std::string folder = trial.example()["folder"].as_text() + "/kit-" + random_word();
  const std::string address = folder + "/a/b.txt";
  require(!store.find(address) && store.list(folder).empty(), "it finds a file that is not there");
  std::string version;
  for (const char* text : {"0123456789", "9876543210"}) {
    replace_file(Trial::scratch() / "file", text);
    store.write(address, Trial::scratch() / "file");
    const std::optional<StoredFile> file = store.find(address);
    if (!file || file->size != 10) throw Error("`find` does not give what `write` wrote");
    require(file->version != std::exchange(version, file->version),
            "a file's version stays when its contents change");
    std::string bytes(3, ' ');
    store.read(*file, 4, bytes);
    require(bytes == std::string(text).substr(4, 3), "`read` gives other bytes than were written");
  }
  const std::vector<StoredFile> files = store.list(folder);
  require(files.size() == 1 && files.front().address == address,
          "`list` must give the whole address of each file below the folder");
  for (int times = 0; times < 2; ++times) store.remove(address);
  require(!store.find(address), "the file is still there after `remove`");
}

}  // namespace trainyard::cli::kit
