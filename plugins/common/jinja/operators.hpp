// What Jinja's operators do.
#pragma once

#include "object.hpp"

namespace trainyard::jinja {

/// Any binary operator but `and` and `or`.
Object combine(std::string_view name, const Object& left, const Object& right);

/// owner[key]. It is undefined if there is no such item.
Object item_of(const Object& owner, const Object& key);
/// owner.name, which is a method if there is one, and otherwise the item.
Object attribute_of(const Object& owner, const Object& name);
Object slice_of(const Object& owner, const Object& start, const Object& stop, const Object& step);
/// A dict's pairs of key and value.
Objects pairs_of(const Object& dict);

}  // namespace trainyard::jinja
