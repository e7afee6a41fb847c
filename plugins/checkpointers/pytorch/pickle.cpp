// The opcodes are those that Python's pickletools documents.
#include "pickle.hpp"

#include <trainyard/error.hpp>

namespace trainyard::pickle {
namespace {

using Type = Object::Type;

// A model of 100,000 tensors takes about a fifth of this.
constexpr std::size_t kMaxMemory = 1 << 30;

[[noreturn]] void damaged() { throw Error("its pickle is truncated or damaged; fetch it again"); }

}  // namespace

void Reader::spend(std::size_t bytes) {
  if (bytes > kMaxMemory || (spent_ += bytes) > kMaxMemory)
    throw Error("its pickle would take more than ", kMaxMemory >> 20,
                " MiB; save only the state_dict");
}

std::string Reader::bytes(std::uint64_t count) {
  spend(count);
  std::string text;
  while (text.size() < count) {  // Memory grows with what is really there.
    const std::size_t done = text.size();
    text.resize(std::min<std::uint64_t>(count, done + (1 << 20)));
    if (!in_->read(&text[done], static_cast<std::streamsize>(text.size() - done))) damaged();
  }
  return text;
}

std::uint64_t Reader::number(int width) {
  std::uint64_t value = 0;
  if (!in_->read(reinterpret_cast<char*>(&value), width)) damaged();
  return value;
}

std::string Reader::line() {
  std::string text;
  for (std::string next; (next = bytes(1)) != "\n";) text += next;
  return text;
}

Object& Reader::push(Object object) {
  spend(sizeof object + object.text.size() + object.items.size() * sizeof(void*));
  return *stack_.emplace_back(&objects_.emplace_back(std::move(object)));
}

Object& Reader::top() {
  if (stack_.empty()) damaged();
  return *stack_.back();
}

Object& Reader::pop() { return *pop_last(1).front(); }

std::vector<Object*> Reader::pop_last(std::size_t count) {
  if (count > stack_.size()) damaged();
  std::vector<Object*> last(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
  stack_.resize(stack_.size() - count);
  return last;
}

std::vector<Object*> Reader::pop_marked() {
  if (marks_.empty()) damaged();
  const std::size_t mark = marks_.back();
  marks_.pop_back();
  return pop_last(stack_.size() - mark);
}

void Reader::set_entries(const std::vector<Object*>& pairs) {
  if (pairs.size() % 2 != 0) damaged();
  for (std::size_t i = 0; i < pairs.size(); i += 2)
    top().entries.emplace_back(pairs[i], pairs[i + 1]);
}

void Reader::call(const Object& callable, std::vector<Object*> arguments) {
  push({.type = Type::call,
        .text = callable.type == Type::global ? callable.text : "",
        .items = std::move(arguments)});
}

void Reader::execute(int opcode) {
  const auto integer = [&](std::int64_t value) { push({.type = Type::integer, .integer = value}); };
  const auto text = [&](int width) { push({.type = Type::text, .text = bytes(number(width))}); };
  const auto sequence = [&](std::vector<Object*> items) {
    push({.type = Type::sequence, .items = std::move(items)});
  };
  const auto append = [&](const std::vector<Object*>& items) {
    top().items.insert(top().items.end(), items.begin(), items.end());
  };
  const auto remember = [&](std::uint64_t key) { memo_[key] = &top(); };
  const auto recall = [&](std::uint64_t key) {
    if (!memo_.contains(key)) damaged();
    stack_.push_back(memo_[key]);
  };
  const auto opaque = [&](std::uint64_t size) {
    bytes(size);
    push({});
  };
  const auto long_integer = [&](std::uint64_t size) {
    if (size > 8) return opaque(size);
    const auto unused = static_cast<int>(64 - 8 * size);
    integer(size == 0
                ? 0
                : static_cast<std::int64_t>(number(static_cast<int>(size)) << unused) >> unused);
  };

  // clang-format off
  switch (opcode) {
    case 0x80: number(1); return;                                     // PROTO
    case 0x95: number(8); return;                                     // FRAME
    case '(': marks_.push_back(stack_.size()); return;                // MARK
    case '0': case 'b': pop(); return;                                // POP, BUILD
    case '1': pop_marked(); return;                                   // POP_MARK
    case '2': stack_.push_back(&top()); return;                       // DUP
    case 'N': return opaque(0);                                       // NONE
    case 'G': return opaque(8);                                       // BINFLOAT
    case 0x88: case 0x89: return integer(opcode == 0x88 ? 1 : 0);     // NEWTRUE, NEWFALSE
    case 'K': case 'M': return integer(static_cast<std::int64_t>(number(opcode == 'K' ? 1 : 2)));
    case 'J': return long_integer(4);                                 // BININT
    case 0x8a: return long_integer(number(1));                        // LONG1
    case 0x8b: return long_integer(number(4));                        // LONG4
    case 'C': case 'U': case 0x8c: return text(1);                    // Bytes and strings.
    case 'B': case 'T': case 'X': return text(4);
    case 0x8d: case 0x8e: case 0x96: return text(8);
    case ')': case ']': case 0x8f: return sequence({});               // Empty tuple, list, set.
    case 0x85: case 0x86: case 0x87: return sequence(pop_last(opcode - 0x84));  // TUPLE1 to 3
    case 't': case 'l': case 0x91: return sequence(pop_marked());     // TUPLE, LIST, FROZENSET
    case 'a': return append(pop_last(1));                             // APPEND
    case 'e': case 0x90: return append(pop_marked());                 // APPENDS, ADDITEMS
    case '}': push({.type = Type::dictionary}); return;               // EMPTY_DICT
    case 's': return set_entries(pop_last(2));                        // SETITEM
    case 'u': return set_entries(pop_marked());                       // SETITEMS
    case 'q': case 'r': return remember(number(opcode == 'q' ? 1 : 4));  // BINPUT
    case 'h': case 'j': return recall(number(opcode == 'h' ? 1 : 4));    // BINGET
    case 0x94: return remember(memo_.size());                         // MEMOIZE
    default: break;
  }
  // clang-format on
  if (opcode == 'c') {  // GLOBAL
    const std::string module = line();
    push({.type = Type::global, .text = module + "." + line()});
  } else if (opcode == 0x93) {  // STACK_GLOBAL
    const std::vector<Object*> names = pop_last(2);
    push({.type = Type::global, .text = names[0]->text + "." + names[1]->text});
  } else if (opcode == 'R' || opcode == 0x81 || opcode == 0x92) {  // REDUCE, NEWOBJ, NEWOBJ_EX
    const std::vector<Object*> parts = pop_last(opcode == 0x92 ? 3 : 2);
    call(*parts[0], parts[1]->items);
  } else if (opcode == 'Q') {  // BINPERSID
    persistent_.push_back(&push({.type = Type::persistent, .items = pop().items}));
  } else {
    throw Error("its pickle has the opcode ", opcode, ": it is damaged, or older than protocol 2");
  }
}

const Object& Reader::read(std::istream& in) {
  in_ = &in;
  memo_.clear();
  for (int opcode = 0; (opcode = static_cast<int>(number(1))) != '.';) {
    spend(2 * sizeof(void*));
    execute(opcode);
  }
  return pop();
}

}  // namespace trainyard::pickle
