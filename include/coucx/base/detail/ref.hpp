#pragma once

#include <cstddef>
#include <utility>

namespace coucx::detail {

/// Base of objects shared within one thread, where an atomic count would be wasted.
class counted {
 public:
  counted() = default;
  counted(const counted&) = delete;
  counted& operator=(const counted&) = delete;

  void add_ref() noexcept { ++refs_; }
  void drop_ref() noexcept {
    if (--refs_ == 0) destroy();
  }

 protected:
  virtual ~counted() = default;
  virtual void destroy() noexcept {
    refs_ = 1;  // A destructor may pin its own object for a moment.
    delete this;
  }

 private:
  std::size_t refs_ = 0;
};

/// An owning pointer to a `counted` object. `T` may be incomplete where one is destroyed.
template <class T>
class ref {
 public:
  ref() = default;
  explicit ref(T* object) noexcept : object_(object) {
    if (object_ != nullptr) object_->add_ref();
  }
  ref(const ref& other) noexcept : ref(other.get()) {}
  ref(ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  ref& operator=(ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~ref() {
    if (object_ != nullptr) object_->drop_ref();
  }

  /// Takes over a count that the caller already holds.
  static ref adopt(T* object) noexcept {
    ref owner;
    owner.object_ = object;
    return owner;
  }
  /// Hands the count to the caller.
  T* release() noexcept { return static_cast<T*>(std::exchange(object_, nullptr)); }

  [[nodiscard]] T* get() const noexcept { return static_cast<T*>(object_); }
  T* operator->() const noexcept { return get(); }
  T& operator*() const noexcept { return *get(); }
  explicit operator bool() const noexcept { return object_ != nullptr; }

 private:
  counted* object_ = nullptr;
};

template <class T, class... Args>
ref<T> make_ref(Args&&... args) {
  return ref<T>(new T(std::forward<Args>(args)...));
}

/// The pointer inside a move-only handle: it calls `T::drop_handle()` when the handle lets go.
/// Operations and child objects hold plain refs, which keep the state but not the handle alive.
template <class T>
class handle_ref {
 public:
  handle_ref() = default;
  explicit handle_ref(ref<T> state) noexcept : state_(std::move(state)) {}
  handle_ref(handle_ref&&) noexcept = default;
  handle_ref& operator=(handle_ref&& other) noexcept {
    handle_ref previous(std::move(other));
    std::swap(state_, previous.state_);
    return *this;
  }
  ~handle_ref() {
    if (state_) state_->drop_handle();
  }

  [[nodiscard]] T* get() const noexcept { return state_.get(); }
  T* operator->() const noexcept { return get(); }
  explicit operator bool() const noexcept { return static_cast<bool>(state_); }

 private:
  ref<T> state_;
};

}  // namespace coucx::detail
