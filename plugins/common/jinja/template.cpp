#include "template.hpp"

#include <c10/util/ScopeExit.h>

#include <array>

#include "filters.hpp"
#include "operators.hpp"
#include "spelling.hpp"

namespace trainyard::jinja {
namespace {

using Kind = Node::Kind;

constexpr int kMaxDepth = 600;
constexpr std::int64_t kMaxRange = 100'000;  // As in Jinja's sandbox.

struct Scope {
  std::shared_ptr<Scope> outer;
  Variables variables;
};

Object range(const Arguments& given) {
  const Objects a = given.bind({"start", "stop", "step"});
  const bool has_start = given.plain.size() > 1;
  const std::int64_t stop = a[has_start ? 1 : 0].whole();
  const std::int64_t step = given.plain.size() > 2 ? a[2].whole() : 1;
  Objects all;
  for (Object at = has_start ? a[0] : std::int64_t{0};
       step > 0 ? at.whole() < stop : at.whole() > stop; at = combine("+", at, step)) {
    if (std::ssize(all) == kMaxRange) throw Error("a range has more than ", kMaxRange, " items");
    all.push_back(at);
  }
  return all;
}

Object table_of(const Arguments& given, Type type) {
  const Object made(given.plain.empty() ? Entries() : given.plain[0].entries());
  Entries entries = made.entries();
  for (const auto& [name, value] : given.named) put(entries, String(name), value);
  return {std::move(entries), type};
}

Variables globals(const std::tm& now) {
  return {
      {"range", Object::function(range)},
      {"dict", Object::function([](const auto& given) { return table_of(given, Type::dict); })},
      {"namespace",
       Object::function([](const auto& given) { return table_of(given, Type::attributes); })},
      {"raise_exception", Object::function([](const Arguments& given) -> Object {
         throw Error("it says: ", spell(given.bind({"message"})[0]).bytes);
       })},
      {"strftime_now", Object::function([now](const Arguments& given) -> Object {
         std::array<char, 256> text{};
         const std::string format = given.bind({"format"})[0].string().bytes;
         return String(std::string_view(
             text.data(), std::strftime(text.data(), text.size(), format.c_str(), &now)));
       })},
  };
}

Object loop_state(const Objects& items, std::int64_t at) {
  static const std::array<Object, 9> names{"index0",   "first",     "last",     "index",   "length",
                                           "revindex", "revindex0", "previtem", "nextitem"};
  const std::int64_t size = std::ssize(items);
  const std::array<Object, 9> values{at,
                                     at == 0,
                                     at + 1 == size,
                                     at + 1,
                                     size,
                                     size - at,
                                     size - at - 1,
                                     at > 0 ? items[at - 1] : Object(),
                                     at + 1 < size ? items[at + 1] : Object()};
  Entries entries;
  for (std::size_t i = 0; i < names.size(); ++i) entries.emplace_back(names[i], values[i]);
  return {std::move(entries), Type::attributes};
}

class Renderer {
 public:
  explicit Renderer(Variables variables)
      : scope_(std::make_shared<Scope>(nullptr, std::move(variables))) {}

  String text_of(const Node& block) {
    String out;
    run(block, out);
    if (jump_ != nullptr) throw Error("{% ", jump_->name, " %} stands outside a loop");
    return out;
  }
  int line() const { return line_; }

 private:
  [[nodiscard]] auto enter(const Node& node) {
    spend(48);
    if (node.line > 0) line_ = node.line;
    if (++depth_ > kMaxDepth) throw Error("its macros call each other too deeply");
    return c10::make_scope_exit([this] { --depth_; });
  }

  [[nodiscard]] auto open_scope(std::shared_ptr<Scope> outer) {
    return c10::make_scope_exit(
        [this, before = std::exchange(scope_, std::make_shared<Scope>(std::move(outer)))] {
          scope_ = before;
        });
  }

  void run(const Node& node, String& out) {
    const auto leave = enter(node);
    switch (node.kind) {
      case Kind::block:
        for (auto part = node.parts.begin(); part != node.parts.end() && jump_ == nullptr; ++part)
          run(*part, out);
        return;
      case Kind::scope: {
        const auto close = open_scope(scope_);
        return run(node.parts[0], out);
      }
      case Kind::choice:
        return run(node.parts[value_of(node.parts[0]).is_true() ? 1 : 2], out);
      case Kind::loop:
        return run_loop(node, out);
      case Kind::assignment:
        return assign(node.parts[0], value_of(node.parts[1]));
      case Kind::macro:
        return define(node);
      case Kind::generation: {
        const std::size_t begin = out.marks.size();
        run(node.parts[0], out);
        for (std::size_t at = begin; at < out.marks.size(); ++at) out.marks[at] |= kGenerated;
        return;
      }
      case Kind::jump:
        jump_ = &node;
        return;
      default:
        const Object value = value_of(node);
        value.is(Type::string) ? out.add(value.string()) : out.add(spell(value));
    }
  }

  void run_loop(const Node& node, String& out) {
    Objects items = value_of(node.parts[1]).elements();
    if (node.parts[2].kind != Kind::absent) {
      std::erase_if(items, [&](const Object& item) {
        const auto close = open_scope(scope_);
        assign(node.parts[0], item);
        return !value_of(node.parts[2]).is_true();
      });
    }
    for (std::int64_t at = 0; at < std::ssize(items); ++at) {
      const auto close = open_scope(scope_);
      scope_->variables["loop"] = loop_state(items, at);
      assign(node.parts[0], items[at]);
      run(node.parts[3], out);
      if (const Node* jump = std::exchange(jump_, nullptr);
          jump != nullptr && jump->name == "break")
        break;
    }
    if (items.empty()) run(node.parts[4], out);
  }

  void assign(const Node& target, const Object& value) {
    if (target.kind == Kind::variable) {
      scope_->variables[target.name] = value;
    } else if (target.kind == Kind::attribute) {
      value_of(target.parts[0]).set(target.value, value);
    } else if (target.kind == Kind::list) {
      const Objects items = value.elements();
      if (items.size() != target.parts.size())
        throw Error("it unpacks ", items.size(), " values into ", target.parts.size(), " names");
      for (std::size_t i = 0; i < items.size(); ++i) assign(target.parts[i], items[i]);
    } else {
      throw Error("only a name or a namespace's attribute can be set");
    }
  }

  void define(const Node& macro) {
    std::vector<std::string_view> names;
    for (std::size_t i = 1; i < macro.parts.size(); ++i) names.emplace_back(macro.parts[i].name);
    scope_->variables[macro.name] = Object::function(
        [this, &macro, names, home = std::weak_ptr(scope_)](const Arguments& given) -> Object {
          const Objects values = given.bind(names);
          const auto close = open_scope(home.lock());
          for (std::size_t i = 0; i < names.size(); ++i) {
            const Node& parameter = macro.parts[i + 1];
            const bool is_given = i < given.plain.size() || !values[i].is(Type::undefined);
            scope_->variables[parameter.name] = is_given ? values[i] : value_of(parameter.parts[0]);
          }
          return text_of(macro.parts[0]);
        });
  }

  Object look_up(const std::string& name) const {
    for (const Scope* scope = scope_.get(); scope != nullptr; scope = scope->outer.get()) {
      if (const auto found = scope->variables.find(name); found != scope->variables.end())
        return found->second;
    }
    return Object::undefined(name);
  }

  Arguments arguments_of(const Node& node, std::size_t first = 1) {
    Arguments all;
    for (std::size_t i = first; i < node.parts.size(); ++i) {
      const Node& part = node.parts[i];
      if (part.kind == Kind::keyword && part.name.empty()) {
        const Object dict = value_of(part.parts[0]);
        for (const auto& [name, value] : dict.entries())
          all.named.emplace_back(spell(name).bytes, value);
      } else if (part.kind == Kind::keyword) {
        all.named.emplace_back(part.name, value_of(part.parts[0]));
      } else {
        all.plain.push_back(value_of(part));
      }
    }
    return all;
  }

  Object value_of(const Node& node) {
    const auto leave = enter(node);
    switch (node.kind) {
      case Kind::variable:
        return look_up(node.name);
      case Kind::list:
        return {arguments_of(node, 0).plain, node.value.type()};
      case Kind::dict: {
        const Objects both = arguments_of(node, 0).plain;
        Entries entries;
        for (std::size_t i = 0; i < both.size(); i += 2) put(entries, both[i], both[i + 1]);
        return entries;
      }
      case Kind::captured:
        return text_of(node.parts[0]);
      default:
        return node.parts.empty() ? node.value : applied(node, value_of(node.parts[0]));
    }
  }

  // The expressions that start by working out their first part.
  Object applied(const Node& node, const Object& first) {
    switch (node.kind) {
      case Kind::attribute:
        return attribute_of(first, node.value);
      case Kind::item:
        return item_of(first, value_of(node.parts[1]));
      case Kind::slice: {
        const Objects bounds = arguments_of(node).plain;
        return slice_of(first, bounds[0], bounds[1], bounds[2]);
      }
      case Kind::call:
        if (const Node& called = node.parts[0]; first.is(Type::undefined)) {
          const bool is_method = called.kind == Kind::attribute;
          throw Unsupported(is_method ? "the method '" : "the function '",
                            is_method ? called.value.string().bytes : called.name,
                            "' is not supported");
        }
        return first.call(arguments_of(node));
      case Kind::filter:
        return apply_filter(node.name, first, arguments_of(node));
      case Kind::test:
        return passes_test(node.name, first, arguments_of(node));
      case Kind::negation:
        return !first.is_true();
      case Kind::choice:
        return value_of(node.parts[first.is_true() ? 1 : 2]);
      default:
        if (node.name != "and" && node.name != "or")
          return combine(node.name, first, value_of(node.parts[1]));
        return first.is_true() == (node.name == "or") ? first : value_of(node.parts[1]);
    }
  }

  std::shared_ptr<Scope> scope_;
  const Node* jump_ = nullptr;
  int line_ = 1;
  int depth_ = 0;
};

}  // namespace

String Template::render(Variables variables, const Settings& settings) const {
  variables.merge(globals(settings.now));
  Renderer renderer(std::move(variables));
  try {
    const Budget budget(settings.budget);
    return renderer.text_of(root_);
  } catch (const Unsupported& error) {
    throw Unsupported("line ", renderer.line(), ": ", error.what());
  } catch (const Error& error) {
    throw Error("line ", renderer.line(), ": ", error.what());
  }
}

}  // namespace trainyard::jinja
