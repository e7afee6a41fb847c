#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/scalar.h>
#include <arrow/table.h>
#include <arrow/util/float16.h>
#include <arrow/util/utf8.h>

#include <trainyard/activity.hpp>

#include "../rows.hpp"
#include "row_groups.hpp"

namespace trainyard {
namespace {

template <class Scalar>
const auto& value_of(const arrow::Scalar& scalar) {
  return static_cast<const Scalar&>(scalar).value;
}

std::optional<Field> field_of(const arrow::Scalar& scalar);

std::optional<Field> field_at(const arrow::Array& array, std::int64_t row) {
  return field_of(*array.GetScalar(row).ValueOrDie());
}

Field bytes_field(const arrow::Scalar& scalar, bool is_text) {
  const std::string_view bytes = static_cast<const arrow::BaseBinaryScalar&>(scalar).view();
  if (is_text && !arrow::util::ValidateUTF8(bytes)) throw Error("its text is not valid UTF-8");
  if (is_text) return std::string(bytes);
  return bytes_tensor(bytes);
}

// With all the digits of its doubles. A struct's nulls stand for keys that only other rows have.
Value exact_value(const arrow::Scalar& scalar) {
  if (!scalar.is_valid) return {};
  if (scalar.type->id() == arrow::Type::DOUBLE) return value_of<arrow::DoubleScalar>(scalar);
  if (const auto* list = dynamic_cast<const arrow::BaseListScalar*>(&scalar)) {
    Value::List items;
    for (std::int64_t i = 0; i < list->value->length(); ++i)
      items.push_back(exact_value(*list->value->GetScalar(i).ValueOrDie()));
    return Value::list(std::move(items));
  }
  if (scalar.type->id() != arrow::Type::STRUCT)
    return trainyard::value_of(field_of(scalar).value_or(std::string()));
  Value table = Value::table();
  for (int i = 0; i < scalar.type->num_fields(); ++i) {
    if (const auto& item = value_of<arrow::StructScalar>(scalar)[i]; item->is_valid)
      table.set(scalar.type->field(i)->name(), exact_value(*item));
  }
  return table;
}

// Null gives nothing. Whole numbers become int64, others float32, and dates and the like text.
std::optional<Field> field_of(const arrow::Scalar& scalar) {
  using Type = arrow::Type;
  if (!scalar.is_valid) return std::nullopt;
  const auto whole = [](auto number) {
    return Field(at::scalar_tensor(static_cast<std::int64_t>(number), at::kLong));
  };
  const auto real = [](double number) { return Field(at::scalar_tensor(number, at::kFloat)); };
  switch (const Type::type type = scalar.type->id(); type) {
    case Type::BOOL:
      return Field(at::scalar_tensor(value_of<arrow::BooleanScalar>(scalar), at::kBool));
    case Type::INT8:
      return whole(value_of<arrow::Int8Scalar>(scalar));
    case Type::INT16:
      return whole(value_of<arrow::Int16Scalar>(scalar));
    case Type::INT32:
      return whole(value_of<arrow::Int32Scalar>(scalar));
    case Type::INT64:
      return whole(value_of<arrow::Int64Scalar>(scalar));
    case Type::UINT8:
      return whole(value_of<arrow::UInt8Scalar>(scalar));
    case Type::UINT16:
      return whole(value_of<arrow::UInt16Scalar>(scalar));
    case Type::UINT32:
      return whole(value_of<arrow::UInt32Scalar>(scalar));
    case Type::UINT64:
      return whole(value_of<arrow::UInt64Scalar>(scalar));
    case Type::HALF_FLOAT:
      return real(
          arrow::util::Float16::FromBits(value_of<arrow::HalfFloatScalar>(scalar)).ToDouble());
    case Type::FLOAT:
      return real(value_of<arrow::FloatScalar>(scalar));
    case Type::DOUBLE:
      return real(value_of<arrow::DoubleScalar>(scalar));
    case Type::STRING:
    case Type::LARGE_STRING:
    case Type::STRING_VIEW:
      return bytes_field(scalar, true);
    case Type::BINARY:
    case Type::LARGE_BINARY:
    case Type::BINARY_VIEW:
    case Type::FIXED_SIZE_BINARY:
      return bytes_field(scalar, false);
    case Type::DICTIONARY:
      return field_of(
          *static_cast<const arrow::DictionaryScalar&>(scalar).GetEncodedValue().ValueOrDie());
    case Type::EXTENSION:
      return field_of(*value_of<arrow::ExtensionScalar>(scalar));
    case Type::LIST:
    case Type::LARGE_LIST:
    case Type::FIXED_SIZE_LIST:
    case Type::MAP: {
      const arrow::Array& array = *value_of<arrow::BaseListScalar>(scalar);
      std::vector<Field> items;
      items.reserve(array.length());
      for (std::int64_t i = 0; i < array.length(); ++i)
        items.push_back(field_at(array, i).value_or(Field(std::vector<Field>())));
      return list_field(std::move(items));
    }
    case Type::STRUCT: {
      Fields fields;
      for (int i = 0; i < scalar.type->num_fields(); ++i) {
        if (const auto field = field_of(*value_of<arrow::StructScalar>(scalar)[i]))
          fields.set(scalar.type->field(i)->name(), *field);
      }
      return exact_object(
          std::move(fields),
          [whole = arrow::StructScalar(value_of<arrow::StructScalar>(scalar), scalar.type)] {
            return exact_value(whole);
          });
    }
    default:
      return Field(scalar.ToString());
  }
}

class Parquet final : public Dataset {
 public:
  struct Options : RowOptions {
    std::int64_t memory_mb = 2048;
    bool spill = true;
  };

  static void describe(Spec<Options>& spec) {
    spec.doc("Parquet files. Each column becomes a field, nested ones included.");
    RowOptions::describe(spec);
    spec.option("memory_mb", &Options::memory_mb,
                "How much of the decoded row groups each rank keeps in memory.")
        .at_least(0)
        .at_most(1e9);
    spec.option("spill", &Options::spill,
                "Keep the rest in the cache on disk. False decodes them again, which suits only "
                "shuffle = \"blocks\".");
  }

  Parquet(Options options, Context& context)
      : options_(std::move(options)),
        files_(list_files(options_.files, {".parquet", ".pq"})),
        groups_(files_, policy()) {
    options_.track(context, files_, [this] { return image_files(); });
    arrow::util::InitializeUTF8();
    for (const RowGroups::Group& group : groups_.groups())
      starts_.push_back(starts_.back() + group.rows);
  }

  std::int64_t size() const override { return starts_.back(); }
  std::string fingerprint() const override { return groups_.fingerprint(); }

  std::vector<std::int64_t> shuffle_blocks() const override {
    std::vector<std::int64_t> sizes;
    for (const RowGroups::Group& group : groups_.groups()) sizes.push_back(group.rows);
    return sizes;
  }

  Fields get(std::int64_t index, Random& /*random*/) const override {
    const std::size_t number = std::ranges::upper_bound(starts_, index) - starts_.begin() - 1;
    const RowGroups::Group& group = groups_.groups()[number];
    const std::int64_t row = index - starts_[number];
    const std::string place = c10::str(group.file.string(), " row ", group.first_row + row + 1);
    Fields fields;
    try {
      const std::shared_ptr<arrow::Table> table = groups_.read(number);
      for (int i = 0; i < table->num_columns(); ++i) {
        if (const auto field = field_of(*table->column(i)->GetScalar(row).ValueOrDie()))
          fields.set(table->field(i)->name(), *field);
      }
    } catch (const MachineError&) {
      throw;
    } catch (const std::exception& error) {
      throw Error(place, ": ", error.what());
    }
    return options_.sample_of(std::move(fields), group.file, place);
  }

 private:
  RowGroups::Policy policy() const {
    std::vector<std::string> required = options_.columns.value_or(std::vector<std::string>());
    required.insert(required.end(), options_.images.begin(), options_.images.end());
    return {[this](std::string_view column) { return options_.wants(column); }, required,
            options_.memory_mb << 20, options_.spill};
  }

  std::vector<std::string> image_files() const {
    std::vector<std::string> paths;
    Activity activity("finding the images that rows name", std::ssize(groups_.groups()));
    for (const RowGroups::Group& group : groups_.groups()) {
      activity.advance();
      for (const std::string& column : options_.images) {
        const std::shared_ptr<arrow::Table> table = RowGroups::paths_in(group, column);
        for (std::int64_t row = 0; table && row < table->num_rows(); ++row) {
          if (const auto field = field_of(*table->column(0)->GetScalar(row).ValueOrDie()))
            options_.add_image_files(*field, group.file, paths);
        }
      }
    }
    return paths;
  }

  Options options_;
  std::vector<std::filesystem::path> files_;
  mutable RowGroups groups_;
  std::vector<std::int64_t> starts_{0};
};

}  // namespace
}  // namespace trainyard

TRAINYARD_EXPORT(dataset, parquet, trainyard::Parquet)
