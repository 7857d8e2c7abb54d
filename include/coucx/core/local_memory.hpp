#pragma once

#include <memory>
#include <span>
#include <vector>

#include "coucx/core/context.hpp"
#include "coucx/core/detail/memory/region.hpp"

namespace coucx {

namespace detail {
/// Bytes that can only be read, and that do not go with the expression that names them.
template <class T>
concept constant_bytes = std::convertible_to<T, const_buffer> && !std::convertible_to<T, mutable_buffer> &&
                         (std::ranges::borrowed_range<T> || is_buffer<std::remove_cvref_t<T>>);
}  // namespace detail

/// What a peer needs to reach a region. A plain value: copy it, and send it by any means.
/// @ingroup memory
class memory_descriptor {
 public:
  /// Describes no memory.
  memory_descriptor() = default;

  /// Reads what serialise() wrote. Throws errc::malformed if it is damaged, and errc::incompatible if
  /// another protocol version wrote it.
  [[nodiscard]] static memory_descriptor parse(const_buffer bytes);

  /// Describes a plain UCP peer's region by its address, its length and what `ucp_rkey_pack` gave.
  /// The key cannot be checked, and UCX crashes on a damaged one.
  [[nodiscard]] static memory_descriptor from_native(std::uint64_t address, std::size_t size,
                                                     const_buffer rkey, access rights = access::read_write);

  /// The descriptor with a version, a length and a checksum.
  [[nodiscard]] std::vector<std::byte> serialise() const;

  /// The region's address in its owner, for a plain UCP peer.
  [[nodiscard]] std::uint64_t remote_address() const noexcept { return extent_.address; }
  /// The packed remote key, for a plain UCP peer of a worker with many peers.
  [[nodiscard]] std::span<const std::byte> native_bytes() const noexcept;
  /// The region's length in bytes.
  [[nodiscard]] std::size_t size() const noexcept { return extent_.size; }
  /// What peers may do.
  [[nodiscard]] access rights() const noexcept { return extent_.rights; }

 private:
  friend class local_memory;
  friend class remote_memory;

  [[nodiscard]] const detail::native_keys* keys_for(detail::context_kind kind) const noexcept;

  detail::extent extent_;
  detail::segment_name segment_;  // Its key is the region's even without a segment; zero for a plain peer.
  std::uint64_t live_cell_ = 0;   // For heap memory; see liveness_board.
  std::vector<detail::native_keys> keys_;
};

/// Memory registered with a context, for peers to reach by RMA and for faster transfers.
///
/// It converts to a buffer that carries the registration. A network card pins the memory when it is first
/// used there, or when it is described. Destroying it releases the region: no access of a peer's changes it
/// from then on, and coucx peers get errc::region_released. Over RDMA, one that races the release may end its
/// connection instead.
/// @ingroup memory
class local_memory {
 public:
  /// No memory.
  local_memory() = default;

  /// Registers `bytes`, which must outlive this object.
  local_memory(const context& ucx, mutable_buffer bytes, access rights = access::read_write);
  /// Registers constant `bytes`, which may be a read-only mapping and must outlive this object. Throws
  /// errc::invalid_argument if `rights` allow writing. Nothing may be written through data(), bytes() or
  /// buffer().
  template <detail::constant_bytes Bytes>
  local_memory(const context& ucx, Bytes&& bytes, access rights = access::read) : local_memory(ucx, rights) {
    take_constant(std::forward<Bytes>(bytes));
  }

  /// Allocates and registers `size` bytes. Host memory is zeroed and page-aligned, and peers on this
  /// host map it directly, which makes their RMA as fast as `memcpy`. It takes one file descriptor.
  [[nodiscard]] static local_memory allocate(const context& ucx, std::size_t size,
                                             access rights = access::read_write,
                                             memory_type type = memory_type::host);

  /// The first byte.
  [[nodiscard]] std::byte* data() const noexcept { return buffer().data(); }
  /// The length in bytes.
  [[nodiscard]] std::size_t size() const noexcept { return buffer().size(); }
  /// Where the memory lives.
  [[nodiscard]] memory_type type() const noexcept { return buffer().type(); }
  /// The memory as a span.
  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return {data(), size()}; }
  /// The memory with its registration.
  [[nodiscard]] mutable_buffer buffer() const noexcept { return region_ ? region_->bytes : mutable_buffer(); }
  /// Same as buffer(), but throws errc::access_denied for constant bytes.
  operator mutable_buffer() const {
    if (region_ && region_->is_constant)
      detail::raise(errc::access_denied, "writing to a constant local_memory");
    return buffer();
  }
  /// Same as buffer(), read-only.
  operator const_buffer() const noexcept { return buffer(); }

  /// What to send to peers that may access the region. If they will come through an explicit worker, make
  /// that first.
  [[nodiscard]] memory_descriptor descriptor() const;

  /// UCX's handle, for context::native_handle(); null when there is no memory.
  [[nodiscard]] ucp_mem_h native_handle() const noexcept;

 private:
  struct release {
    void operator()(detail::region* owned) const noexcept;
  };
  local_memory(const context& ucx, access rights);
  void take(mutable_buffer bytes);
  void take_constant(const_buffer bytes);
  [[nodiscard]] detail::extent extent() const noexcept;

  std::unique_ptr<detail::region, release> region_;
};

}  // namespace coucx
