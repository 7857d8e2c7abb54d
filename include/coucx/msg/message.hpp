#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "coucx/core/detail/wire/inbound.hpp"

namespace coucx {

/// A message from a channel or an RPC, read in place: a byte_range with no particular alignment.
///
/// Copies share the bytes, which stay valid for as long as one lives, even after the connection has gone.
/// A small message keeps its whole batch in memory, 60 KiB at most, but holds up nothing. One that was lent
/// keeps its buffer from the sender's pool.
/// It stays on the loop's thread.
/// @ingroup messaging
class message {
 public:
  /// No bytes.
  message() = default;
  /// Shares the bytes.
  message(const message&) = default;
  /// Leaves `other` empty.
  message(message&& other) noexcept
      : data_(other.data_), size_(std::exchange(other.size_, 0)), owner_(std::move(other.owner_)) {}
  /// Shares the bytes.
  message& operator=(const message&) = default;
  /// Leaves `other` empty.
  message& operator=(message&& other) noexcept {
    data_ = other.data_;
    size_ = std::exchange(other.size_, 0);
    owner_ = std::move(other.owner_);
    return *this;
  }
  ~message() = default;

  /// The first byte.
  [[nodiscard]] const std::byte* data() const noexcept { return data_; }
  /// The length in bytes.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  /// The first byte.
  [[nodiscard]] const std::byte* begin() const noexcept { return data_; }
  /// Past the last byte.
  [[nodiscard]] const std::byte* end() const noexcept { return data_ + size_; }
  /// The bytes as characters.
  [[nodiscard]] std::string_view text() const noexcept { return as_text({data_, size_}); }

  /// Copies the bytes into a `T`. Throws errc::malformed unless the sizes are equal.
  template <detail::plain_data T>
  [[nodiscard]] T as() const {
    return value_from<T>({data_, size_});
  }

  /// Takes a `T` off the front, such as a header. Throws errc::malformed if the message is too short.
  template <detail::plain_data T>
  [[gnu::always_inline]] T pop_front() {
    const T value = value_from<T>({data_, std::min(size_, sizeof(T))});
    data_ += sizeof(T);
    size_ -= sizeof(T);
    return value;
  }

  /// @cond
  message(const std::byte* data, std::size_t size, detail::ref<detail::inbound> owner) noexcept
      : data_(data), size_(size), owner_(std::move(owner)) {}
  /// @endcond

 private:
  const std::byte* data_ = nullptr;
  std::size_t size_ = 0;
  detail::ref<detail::inbound> owner_;
};

}  // namespace coucx
