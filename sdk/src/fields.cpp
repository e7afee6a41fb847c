#include "trainyard/fields.hpp"

#include <algorithm>
#include <variant>

#include "trainyard/error.hpp"
#include "trainyard/image.hpp"

namespace trainyard {

struct Field::Impl {
  std::variant<at::Tensor, std::string, std::vector<Field>, std::shared_ptr<Queryable>> data;
};

Field::Field(at::Tensor tensor) {
  if (!tensor.defined()) throw Error("a field cannot hold an undefined tensor; leave it out");
  impl_ = std::make_shared<Impl>(Impl{std::move(tensor)});
}
Field::Field(std::string text) : impl_(std::make_shared<Impl>(Impl{std::move(text)})) {}
Field::Field(std::vector<Field> list) : impl_(std::make_shared<Impl>(Impl{std::move(list)})) {}
Field::Field(std::shared_ptr<Queryable> object) {
  if (!object) throw Error("a field cannot hold a null object; leave it out");
  impl_ = std::make_shared<Impl>(Impl{std::move(object)});
}

bool Field::is_tensor() const { return impl_->data.index() == 0; }
bool Field::is_text() const { return impl_->data.index() == 1; }
bool Field::is_list() const { return impl_->data.index() == 2; }
bool Field::is_object() const { return impl_->data.index() == 3; }

at::Tensor Field::tensor() const {
  if (is_tensor()) return std::get<0>(impl_->data);
  const Image* image = is_object() ? object().as<Image>() : nullptr;
  if (image == nullptr) throw Error("expected a tensor, got ", summary());
  const Image::Size size = image->size();
  return image->decode({0, 0, size.height, size.width}, size);
}

const std::string& Field::text() const {
  if (!is_text()) throw Error("expected text, got ", summary());
  return std::get<1>(impl_->data);
}

const std::vector<Field>& Field::list() const {
  if (!is_list()) throw Error("expected a list, got ", summary());
  return std::get<2>(impl_->data);
}

Queryable& Field::object() const {
  if (!is_object()) throw Error("expected an object, got ", summary());
  return *std::get<3>(impl_->data);
}

std::string Field::summary() const {
  if (is_tensor()) return c10::str(dtype_name(tensor().scalar_type()), " ", tensor().sizes());
  if (is_text()) return "text";
  if (is_list()) return c10::str("a list of ", list().size());
  if (const NestedFields* nested = object().as<NestedFields>())
    return "{" + nested->fields.summary() + "}";
  return object().as<Image>() != nullptr ? "an image" : "an object";
}

struct Fields::Impl {
  std::vector<Entry> entries;
};

Fields::Fields() = default;
Fields::Fields(std::initializer_list<Entry> entries)
    : impl_(std::make_unique<Impl>(Impl{entries})) {}
Fields::Fields(const Fields& other)
    : impl_(other.impl_ ? std::make_unique<Impl>(*other.impl_) : nullptr) {}
Fields::Fields(Fields&& other) noexcept = default;
Fields::~Fields() = default;

Fields& Fields::operator=(Fields other) noexcept {
  impl_.swap(other.impl_);
  return *this;
}

const Field* Fields::find(std::string_view name) const {
  const Entry* found = std::ranges::find(begin(), end(), name, &Entry::first);
  return found == end() ? nullptr : &found->second;
}

const Field& Fields::at(std::string_view name) const {
  const Field* field = find(name);
  if (field == nullptr) throw Error("there is no field '", name, "', only ", summary());
  return *field;
}

at::Tensor Fields::tensor(std::string_view name) const {
  const Field& field = at(name);
  if (field.is_text() || field.is_list()) {
    throw Error("'", name, "' should be a tensor, but is ", field.summary());
  }
  return field.tensor();
}

void Fields::set(std::string_view name, Field field) {
  if (!impl_) impl_ = std::make_unique<Impl>();
  const auto found = std::ranges::find(impl_->entries, name, &Entry::first);
  if (found == impl_->entries.end()) {
    impl_->entries.emplace_back(name, std::move(field));
  } else {
    found->second = std::move(field);
  }
}

std::size_t Fields::size() const { return impl_ ? impl_->entries.size() : 0; }
const Fields::Entry* Fields::begin() const { return impl_ ? impl_->entries.data() : nullptr; }
const Fields::Entry* Fields::end() const { return begin() + size(); }

std::string Fields::summary() const {
  std::string text;
  for (const auto& [name, field] : *this) {
    text += (text.empty() ? "" : ", ") + name + ": " + field.summary();
  }
  return text.empty() ? "nothing" : text;
}

std::string dtype_name(at::ScalarType dtype) {
  return std::string(c10::getDtypeNames(dtype).first);
}

}  // namespace trainyard
