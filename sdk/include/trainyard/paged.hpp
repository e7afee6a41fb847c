// Arrays that may be larger than memory. Their bytes lie in a file and are mapped, and a thread
// hands the pages back to the system whenever a few megabytes of them have been touched. So go
// through such an array in order as through any other, and use `peek` to read it at random.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "trainyard/abi.hpp"

namespace trainyard {

/// A megabyte or more comes from a nameless file in the cache's folder, if that has room. Anything
/// else is ordinary memory. Any thread.
TRAINYARD_API void* allocate_paged(std::size_t bytes);
TRAINYARD_API void free_paged(void* start);

template <class T>
struct PagedAllocator {
  using value_type = T;

  PagedAllocator() = default;
  template <class Other>
  explicit PagedAllocator(const PagedAllocator<Other>& /*other*/) {}

  T* allocate(std::size_t count) { return static_cast<T*>(allocate_paged(count * sizeof(T))); }
  void deallocate(T* start, std::size_t /*count*/) { free_paged(start); }
  bool operator==(const PagedAllocator&) const = default;
};

template <class T>
using PagedVector = std::vector<T, PagedAllocator<T>>;
using PagedString = std::basic_string<char, std::char_traits<char>, PagedAllocator<char>>;

/// A local file that does not change while this exists, such as an entry of the cache.
class TRAINYARD_API PagedFile {
 public:
  explicit PagedFile(const std::filesystem::path& path);
  PagedFile(const PagedFile&) = delete;
  PagedFile& operator=(const PagedFile&) = delete;
  ~PagedFile();

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

/// memcpy that touches no page of a paged array. Any thread.
TRAINYARD_API void peek_bytes(void* to, const void* from, std::size_t bytes);

template <class T>
T peek(const T& element) {
  T copy{};
  peek_bytes(&copy, &element, sizeof copy);
  return copy;
}

inline std::string peek_text(std::string_view text) {
  std::string copy(text.size(), '\0');
  peek_bytes(copy.data(), text.data(), text.size());
  return copy;
}

}  // namespace trainyard
