#include "masks.hpp"

#include "../../common/pictures/picture.hpp"
#include "../../files.hpp"

namespace trainyard {
namespace {

at::Tensor color_of(const Value& mark) {
  const std::int64_t bits = mark.is_text() ? std::stoll(mark.as_text().substr(1), nullptr, 16)
                                           : mark.as_integer() * 0x010101;
  return at::tensor({bits >> 16, bits >> 8 & 255, bits & 255}, at::kLong).to(at::kByte);
}

}  // namespace

at::Tensor likeliest_classes(const at::Tensor& logits, const Fields& sample) {
  if (sample.find("size") == nullptr) return logits.argmax(0);
  const at::Tensor size = sample.tensor("size");
  const std::array sides{size[0].item<std::int64_t>(), size[1].item<std::int64_t>()};
  // A class at a time, since all of them in a photo's size can take gigabytes.
  const at::Tensor best = at::full(sides, -INFINITY, at::kFloat),
                   classes = at::zeros(sides, at::kLong);
  for (std::int64_t i = 0; i < logits.size(0); ++i) {
    const at::Tensor own =
        at::upsample_bilinear2d(logits[i].unsqueeze(0).unsqueeze(0), sides, false).view(sides);
    classes.masked_fill_(own > best, i);
    best.clamp_min_(own);
  }
  return classes;
}

MaskFiles::MaskFiles(std::filesystem::path folder, const Value& legend)
    : folder_(std::move(folder)) {
  const Value::List& values = legend["values"].items();
  if (values.empty()) return;
  const bool is_colored = std::ranges::any_of(values, &Value::is_text);
  Tensors colors;
  for (const Value& color : is_colored ? values : legend["colours"].items())
    colors.push_back(color_of(color));
  if (!colors.empty() && colors.size() <= 256) colors_ = at::stack(colors);
  if (is_colored) return;
  std::vector<std::int64_t> numbers;
  for (const Value& value : values) numbers.push_back(value.as_integer());
  values_ = at::tensor(numbers, at::kLong);
  if (colors_.defined())
    colors_ =
        at::zeros({std::ranges::max(numbers) + 1, 3}, at::kByte).index_copy_(0, values_, colors_);
}

std::string MaskFiles::write(const at::Tensor& classes, const Fields& sample) {
  const Field *name = sample.find("name"), *source = sample.find("path");
  const std::scoped_lock lock(mutex_);
  const std::filesystem::path own = name != nullptr ? std::filesystem::path(name->text())
                                    : source != nullptr
                                        ? std::filesystem::path(source->text()).filename()
                                        : std::filesystem::path(std::to_string(written_.size()));
  std::filesystem::path path = (folder_ / own).replace_extension(".png");
  for (int number = 2; !written_.insert(path).second; ++number)
    path.replace_filename(c10::str(own.stem().string(), "-", number, ".png"));
  write_whole_file(
      path, pictures::encode_mask(values_.defined() ? values_.take(classes) : classes, colors_));
  return path;
}

}  // namespace trainyard
