#pragma once

namespace trainyard::host {

/// Makes CPU tensors reuse each other's memory. Every step frees and allocates the same blocks:
/// given back to the system each would be page-faulted in again, and kept in malloc's heap they
/// fragment it to twice the size.
void use_caching_allocator();

}  // namespace trainyard::host
