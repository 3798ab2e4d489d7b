// Debian's package of Gloo leaves out the header of this name, which the TCP transport's headers include.
//
// Only the library uses these pointers. The classes that hold them just need to get their right sizes.

#pragma once

#include <memory>

namespace gloo {

template <typename T>
class NonOwningPtr {
  std::shared_ptr<T> pointer_;
};

template <typename T>
class ShareableNonOwningPtr {
  std::shared_ptr<T> pointer_;
};

template <typename T>
class WeakNonOwningPtr {
 public:
  WeakNonOwningPtr() = default;
  explicit WeakNonOwningPtr(const ShareableNonOwningPtr<T>&);

 private:
  std::weak_ptr<T> pointer_;
};

}  // namespace gloo
