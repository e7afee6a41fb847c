// The values of a Jinja template. They behave as Python's do, and text remembers its sources.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <trainyard/error.hpp>
#include <variant>
#include <vector>

namespace trainyard::jinja {

/// Says where a byte came from. The template's own text has kOwn; the caller chooses the others.
using Mark = char32_t;
constexpr Mark kOwn = 0;
/// Added to the mark of each byte that a {% generation %} block writes.
constexpr Mark kGenerated = 1U << 30;

/// The template uses a part of Jinja that this engine lacks.
struct Unsupported : Error {
  using Error::Error;
};

/// Counts this thread's work against the limit of the Budget that exists, and throws beyond it.
/// A unit is about the time that copying one byte takes.
void spend(std::size_t units);

class Budget {
 public:
  explicit Budget(std::size_t units);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();
};

/// UTF-8, with a mark for each byte.
struct String {
  std::string bytes;
  std::u32string marks;
  /// After the filter `safe`, `+` escapes its other operand as HTML.
  bool is_markup = false;

  String() = default;
  String(std::string_view text, Mark mark = kOwn) { add(text, mark); }
  String(const char* text) : String(std::string_view(text)) {}

  String& add(std::string_view text, Mark mark);
  String& add(const String& more, std::size_t begin = 0, std::size_t end = std::string::npos);
  String part(std::size_t begin, std::size_t end = std::string::npos) const;
  /// Calls `visit(code point, begin, end)` for each character.
  void each(const std::function<void(std::int32_t, std::size_t, std::size_t)>& visit) const;
};

class Object;
using Objects = std::vector<Object>;
using Entries = std::vector<std::pair<Object, Object>>;
struct Arguments;
using Function = std::function<Object(const Arguments&)>;

enum class Type : std::uint8_t {
  undefined,
  none,
  boolean,
  integer,
  number,
  string,
  list,
  tuple,
  generator,  // What `map` and `select` give. It is true even when it is empty.
  dict,
  attributes,  // A namespace, or `loop`.
  function,
};

class Object {
 public:
  Object() = default;
  Object(bool value) : type_(Type::boolean), held_(std::int64_t{value}) {}
  Object(std::int64_t value) : type_(Type::integer), held_(value) {}
  Object(double value) : type_(Type::number), held_(value) {}
  Object(String value);
  Object(const char* value) : Object(String(value)) {}
  Object(Objects items, Type type = Type::list);
  Object(Entries entries, Type type = Type::dict);
  static Object function(Function body);
  static Object none();
  /// `name` is for the error that using it gives.
  static Object undefined(std::string_view name);

  Type type() const { return type_; }
  bool is(Type type) const { return type_ == type; }
  bool is_whole() const { return is(Type::integer) || is(Type::boolean); }
  bool is_number() const { return is_whole() || is(Type::number); }
  bool is_sequence() const { return is(Type::list) || is(Type::tuple); }
  bool is_true() const;

  /// Each throws on another type.
  std::int64_t whole() const;
  double number() const;
  const String& string() const;
  const Objects& items() const;
  const Entries& entries() const;
  Object call(const Arguments& arguments) const;

  /// Null if a dict or namespace lacks the key.
  const Object* find(const Object& key) const;
  /// For a namespace.
  void set(const Object& key, Object value) const;
  /// What a `for` loop visits.
  Objects elements() const;

  bool operator==(const Object& other) const;
  bool operator<(const Object& other) const;
  /// Throws, saying that `wanted` was expected in its place.
  [[noreturn]] void mistaken_for(std::string_view wanted) const;

 private:
  template <class T>
  const T& held() const {
    return *std::get<std::shared_ptr<T>>(held_);
  }
  void contain(const Object& inner);

  Type type_ = Type::undefined;
  int depth_ = 0;
  std::variant<std::int64_t, double, std::shared_ptr<String>, std::shared_ptr<Objects>,
               std::shared_ptr<Entries>, std::shared_ptr<Function>>
      held_;
};

struct Arguments {
  Objects plain;
  std::vector<std::pair<std::string, Object>> named;

  /// Python's binding to these parameters. Those that are not given are undefined.
  Objects bind(const std::vector<std::string_view>& names) const;
};

/// Adds or replaces an entry.
void put(Entries& entries, const Object& key, Object value);

}  // namespace trainyard::jinja
